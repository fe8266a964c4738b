//! What tools keep: files, secrets and accounts elsewhere.

use crate::table;

table! {
    /// A file that came with a message, or that the agent made.
    conversation_file "conversation_file" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub conversation_id: String,
        pub run_id: String,
        pub kind: ConversationFileKind,
        pub name: String,
        pub size: i64,
        pub blob: Option<String>,
        pub draft_text: Option<String>,
        pub created_at: Time,
    }
}

table! {
    /// A version's secret, or one that a person gave in a conversation.
    secret "secret" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub conversation_id: Option<String>,
        pub name: String,
        pub sealed: String,
    }
}

table! {
    /// An agent's account at an OAuth 2 service.
    service_link "service_link" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        /// `ServiceSettings`.
        pub settings: String,
        /// `ServiceSecrets`, encrypted.
        pub sealed: String,
        pub status: AccountStatus,
        pub refreshing_since: Option<Time>,
    }
}
