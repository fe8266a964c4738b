//! What starts work with nobody watching.

use crate::table;

table! {
    /// When to start a run with nobody watching.
    alarm "alarm" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub conversation_id: Option<String>,
        /// `Source`.
        pub principal: String,
        /// `Purpose`.
        pub purpose: String,
        /// `Timing`.
        pub timing: String,
        pub is_schedule: bool,
        pub runs_left: Option<i32>,
        pub next_at: Time,
        pub created_at: Time,
    }
}

table! {
    /// How another system wakes an agent.
    trigger "trigger" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        /// `Source`.
        pub principal: String,
        /// `TriggerSettings`.
        pub settings: String,
        pub key_hash: Option<String>,
        /// The signing secret, encrypted.
        pub sealed: Option<String>,
        /// The times of the last hour's events, as JSON.
        pub recent: String,
        pub revoked_at: Option<Time>,
        pub created_at: Time,
    }
}

table! {
    /// Where an organization is told of events.
    webhook "webhook" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub organization_id: String,
        pub agent_id: Option<String>,
        pub url: String,
        /// `Vec<WebhookEvent>`.
        pub events: String,
        pub sealed: String,
        pub last_error: Option<String>,
        pub created_at: Time,
    }
}

table! {
    /// Work that is tried until it is done.
    job "job" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        /// `Task`.
        pub task: String,
        pub due_at: Time,
        pub attempts: i32,
    }
}

table! {
    /// What all of a database's servers share: counters, and the keyring.
    setting "setting" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub number: i64,
        pub value: String,
    }
}
