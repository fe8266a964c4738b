//! What is known of how agents behave, and of what they could do.

use crate::table;

table! {
    /// A conversation to try, and what must hold of it.
    scenario "scenario" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub name: String,
        /// `Script`.
        pub script: String,
    }
}

table! {
    /// One try of an agent's scenarios on one revision.
    evaluation "evaluation" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub version_id: String,
        pub revision: i32,
        /// `Source`.
        pub principal: String,
        /// A hash of the scenarios as they were.
        pub scenarios: String,
        pub total: i32,
        pub passed: i32,
        pub failed: i32,
        pub cost: Money,
        pub created_at: Time,
        pub ended_at: Option<Time>,
    }
}

table! {
    /// One scenario in one evaluation.
    trial "trial" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub evaluation_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub scenario_id: String,
        /// `Script`.
        pub script: String,
        /// `Trial`, without its words.
        pub result: Option<String>,
    }
}

table! {
    /// What was said in a trial. It is erased with the conversation.
    trial_words "trial_words" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub conversation_id: String,
        pub reply: Option<String>,
        pub verdict: Option<String>,
    }
}

table! {
    /// Each ceiling that a call has passed, under its hash.
    ceiling "ceiling" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        /// `Vec<Grant>`.
        pub grants: String,
    }
}

table! {
    /// One call that came to the gate. It holds no value of a record, and outlives its conversation and its agent.
    access "access" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub organization_id: String,
        pub agent_id: String,
        pub run_id: String,
        pub requester_id: String,
        pub approver_id: Option<String>,
        pub version_id: String,
        pub revision: i32,
        pub account_id: String,
        pub ceiling_id: String,
        pub tool: String,
        /// `ToolOutcome`.
        pub outcome: String,
        pub test: bool,
        /// `Vec<Use>`.
        pub uses: String,
        /// The names of the fields that it changed, as JSON.
        pub changed: String,
        pub created_at: Time,
    }
}

table! {
    /// A record that a call read or changed.
    touch "touch" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub record_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub access_id: String,
    }
}

table! {
    /// A query as it was written. It may quote what was said, so it goes with its conversation.
    gate_query "gate_query" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub agent_id: String,
        pub conversation_id: String,
        /// `Question`.
        pub question: String,
        pub allowed: bool,
    }
}

table! {
    /// How an agent or a user stood over a span of time.
    stance "stance" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub organization_id: String,
        pub subject_id: String,
        pub since: Time,
        pub until: Time,
        /// `AgentStance` or `UserStance`.
        pub state: String,
    }
}

table! {
    /// How often in a row people have approved a tool unchanged.
    streak "streak" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub agent_id: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub tool: String,
        pub count: i32,
    }
}

table! {
    /// Someone who may want to buy. It outlives its conversation and its agent.
    lead "lead" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub organization_id: String,
        pub agent_id: String,
        pub conversation_id: String,
        pub test: bool,
        /// `LeadDetails`.
        pub details: String,
        pub score: Option<i32>,
        pub created_at: Time,
    }
}
