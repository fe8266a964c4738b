//! Agents, their versions and who shares them.

use crate::table;

table! {
    folder "folder" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub organization_id: String,
        pub name: String,
        pub sort_name: String,
    }
}

table! {
    agent "agent" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub organization_id: String,
        pub owner_user_id: Option<String>,
        pub name: String,
        pub sort_name: String,
        pub slug: String,
        pub description: Option<String>,
        /// Name, slug and description in lower case.
        pub search_text: String,
        pub status: AgentStatus,
        pub folder_id: Option<String>,
        pub memory: MemoryMode,
        pub memory_locked: bool,
        pub continuity_hours: Option<i32>,
        pub monthly_limit_usd: Option<i32>,
        pub public: bool,
        /// `VisitorRules`.
        pub visitors: String,
        pub deployed_version_id: Option<String>,
        pub latest_version_id: String,
        pub last_version_number: i32,
        pub created_at: Time,
        pub updated_at: Time,
    }
}

table! {
    version "version" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub number: i32,
        pub status: VersionStatus,
        pub revision: i32,
        /// The same for two versions that hold the same files.
        pub files_hash: i64,
        /// Counts the agent's deployments, so that their order is exact.
        pub deployment: Option<i32>,
        pub deployed_at: Option<Time>,
        pub deployed_by: Option<String>,
        pub submitted_by: Option<String>,
        pub created_at: Time,
    }
}

table! {
    /// Never changed once written.
    revision "revision" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub version_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub number: i32,
        pub agent_id: String,
        /// `Document`.
        pub document: String,
        pub author_id: Option<String>,
        pub created_at: Time,
    }
}

table! {
    share "share" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub grantee_kind: GranteeKind,
        /// Empty for everyone.
        pub grantee_id: String,
        pub role: ShareRole,
        pub host: bool,
        /// It names the owner, and cannot be revoked.
        pub owning: bool,
        pub created_at: Time,
    }
}

table! {
    note "note" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub scope: String,
        pub text: String,
        pub conversation_id: Option<String>,
        pub author_id: Option<String>,
        pub created_at: Time,
    }
}

impl agent::Model {
    /// The deployed version, or else the latest.
    pub fn current_version_id(&self) -> &String {
        self.deployed_version_id.as_ref().unwrap_or(&self.latest_version_id)
    }
}
