//! Runs that start with nobody watching. Each has an idempotency key, so it starts once on any number of servers.

mod alarms;
mod timing;
mod triggers;

pub use alarms::Schedule;
use ambit_entity::AgentStatus;
pub use timing::Timing;
pub use triggers::{Delivery, NewTrigger, Trigger, TriggerSettings};

use crate::access::{Chat, Permit, Source};
use crate::runs::{Asking, Entry, Run};
use crate::{FaultCode, Result, Service, digest};

impl Service {
    async fn waking_permit(&self, source: &Source, agent_id: &str) -> Result<Permit<Chat>> {
        self.store.catch_up().await?;
        let permit = self.permit::<Chat>(&self.resolve(source).await?, agent_id).await?;
        let is_stopped = matches!(permit.agent().status, AgentStatus::Paused | AgentStatus::Archived);
        FaultCode::Conflict.unless(!is_stopped, "", "This agent is paused.").map(|()| permit)
    }

    async fn wake(
        &self,
        permit: &Permit<Chat>,
        conversation_id: Option<&str>,
        entry: Entry,
        key: &[&str],
    ) -> Result<Run> {
        self.start_run(
            permit,
            conversation_id,
            Asking { idempotency: Some((digest(key), String::new())), ..entry.into() },
        )
        .await
    }
}
