//! Files and their passages.

use crate::table;

table! {
    /// One organization's copy of some bytes, whatever they are named.
    content "content" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub organization_id: String,
        pub sha256: String,
        pub format: String,
        pub size: i64,
        pub status: KnowledgeStatus,
        pub reason: Option<String>,
        /// Where its bytes are kept.
        pub blob: String,
        pub passages: i32,
        /// How many of them, from the first, have a vector of `embedded_by`.
        pub embedded: i32,
        pub embedded_by: String,
        /// Until then, another server is reading or embedding it.
        pub claimed_until: Time,
    }
}

table! {
    file "file" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub content_id: String,
        pub name: String,
        pub created_at: Time,
    }
}

table! {
    passage "passage" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub content_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub ordinal: i32,
        pub page: Option<i32>,
        pub heading: Option<String>,
        pub text: String,
    }
}

table! {
    /// A file's stay in a version, over a span of its revisions. It keeps the file alive only while it lasts.
    holding "holding" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub version_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub file_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub added_in: i32,
        /// The first revision without it, or the largest number while it lasts.
        pub removed_in: i32,
        pub agent_id: String,
        pub name: String,
        pub searchable: bool,
    }
}

table! {
    /// The vectors of some passages in a row.
    embedding "embedding" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub content_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub first: i32,
        pub count: i32,
        pub vectors: Vec<u8>,
    }
}
