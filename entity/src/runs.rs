//! Conversations, runs and what they cost.

use crate::table;

table! {
    conversation "conversation" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub starter_id: String,
        /// `ConversationContext`.
        pub context: String,
        pub memory_scope: Option<String>,
        pub continuity_key: Option<String>,
        pub last_position: i32,
        /// Runs before this position are covered by a summary.
        pub history_from: i32,
        /// A change of unknown outcome happened here.
        pub uncertain: bool,
        /// In a consultation, the run that asked.
        pub asker_run_id: Option<String>,
        pub handover: Option<HandoverStatus>,
        pub handover_reason: Option<String>,
        /// The task fields' values, as a JSON object.
        pub fields: Option<String>,
        pub created_at: Time,
        pub active_at: Time,
    }
}

table! {
    run "run" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub conversation_id: String,
        pub position: i32,
        pub agent_id: String,
        /// The organization whose ledger it is on.
        pub payer_id: String,
        /// The ids of all that it is billed to, with spaces between.
        pub billed: String,
        /// `Source`.
        pub principal: String,
        pub test: bool,
        pub dry_run: bool,
        pub version_id: String,
        pub revision: i32,
        pub status: RunStatus,
        /// Its status is not final. Only these rows are in the queue's index.
        pub open: bool,
        pub stop_reason: Option<StopReason>,
        pub error: Option<String>,
        /// Rises each time the run is taken, which voids earlier holders.
        pub fence: i32,
        pub lease_until: Time,
        pub cancel_requested: bool,
        pub reserved: Money,
        /// `Attempt`, while a model call is out.
        pub attempt: Option<String>,
        pub cost: Money,
        pub steps: i32,
        /// What the conversation's earlier runs came to, if a limit has asked. The next run adds on from here.
        pub earlier_cost: Option<Money>,
        pub earlier_steps: Option<i64>,
        pub refusals: i32,
        pub undone: bool,
        pub rating: Option<Rating>,
        pub comment: Option<String>,
        pub idempotency_key: Option<String>,
        pub input_hash: Option<String>,
        pub created_at: Time,
        pub ended_at: Option<Time>,
    }
}

table! {
    event "event" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub conversation_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub position: i32,
        #[sea_orm(primary_key, auto_increment = false)]
        pub seq: i32,
        pub is_message: bool,
        /// `Entry`.
        pub entry: String,
        pub created_at: Time,
    }
}

table! {
    approval "approval" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub run_id: String,
        pub agent_id: String,
        pub requester_id: String,
        pub status: ApprovalStatus,
        /// `Proposal`.
        pub proposal: String,
        pub corrected_arguments: Option<String>,
        pub reason: Option<String>,
        pub decided_by: Option<String>,
        pub expires_at: Time,
        pub created_at: Time,
    }
}

table! {
    /// Totals. A month's row has no version or model, and a day's row has both.
    ledger "ledger" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub scope_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub period: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub version_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub model: String,
        pub organization_id: String,
        pub cost: Money,
        pub calls: i64,
        pub input_tokens: i64,
        pub output_tokens: i64,
    }
}

impl conversation::Model {
    /// Whether people answer it, and its agent does not.
    pub fn is_with_the_team(&self) -> bool {
        matches!(self.handover, Some(crate::HandoverStatus::Waiting | crate::HandoverStatus::Answered))
    }
}
