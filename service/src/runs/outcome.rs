//! How a run came out, and waiting for that.

use std::sync::Arc;
use std::time::Duration;

use ambit_entity::{RunStatus, StopReason, run};
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::{Entry, Run, Sight, ToolCall, reply_in};
use crate::document::FieldType;
use crate::{Result, Service};

/// For a run on another server, in case word of its end is lost.
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub struct Outcome {
    pub run: Arc<run::Model>,
    pub reply: Option<String>,
    pub error: Option<String>,
    pub outputs: Vec<Output>,
    /// For a run that is one call of a tool, that call once it has ended.
    pub call: Option<ToolCall>,
    pub(crate) calls_back: bool,
}

/// Flat, since a Flow can branch only on a member whose type it knows.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    name: String,
    #[serde(rename = "type")]
    kind: FieldType,
    text_value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    number_value: Option<serde_json::Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    boolean_value: Option<bool>,
}

impl Run {
    /// A provider's own words are for those who may inspect the agent.
    pub fn error(&self) -> Option<&str> {
        match self.row.stop_reason? {
            StopReason::ModelError if !self.sight.sees_details() => Some("The model gave no whole reply."),
            _ => self.row.error.as_deref(),
        }
    }
}

impl Service {
    /// The run once it has ended, or else at the deadline. With `or_waits`, also once it waits for a person.
    pub async fn settled(&self, run: Run, deadline: Instant, or_waits: bool) -> Result<Run> {
        let signal = self.hub.signal(&run.row.conversation_id);
        let mut changes = signal.sender.subscribe();
        loop {
            let row = self.run_row(&run.row.id).await?;
            if !row.open || (or_waits && row.status == RunStatus::Waiting) || Instant::now() >= deadline {
                // The credential may have been revoked during the wait. One that has only expired was good when it asked.
                self.store.catch_up().await?;
                let (sight, asker) = (&run.sight, run.sight.permit.caller());
                let caller = self.resolve(&asker.source).await?.narrowed(
                    asker.conversation_id.clone(),
                    None,
                    asker.client.clone(),
                )?;
                let sight = match sight.is_own {
                    true => Arc::new(Sight {
                        permit: self.permit(&caller, &row.agent_id).await?,
                        conversation: sight.conversation.clone(),
                        ..**sight
                    }),
                    false => self.sight(&caller, &row.conversation_id).await?,
                };
                return Ok(Run::new(row, sight));
            }
            let _ = tokio::time::timeout_at(deadline.min(Instant::now() + LOOK_EVERY), changes.changed()).await;
        }
    }

    /// The agent's last message, once the run has completed or a safety check has answered for it.
    pub async fn reply<'a>(&self, run: &'a Run) -> Result<Option<&'a str>> {
        let log = self.entries(run).await?.iter().map(|(_, entry)| &**entry);
        Ok(reply_in(log.filter(|entry| run.row.status == RunStatus::Completed || matches!(entry, Entry::Said(_)))))
    }

    pub async fn outcome(&self, run: &Run) -> Result<Outcome> {
        let (reply, error) = (self.reply(run).await?.map(str::to_owned), run.error().map(str::to_owned));
        let mut outcome =
            Outcome { run: run.row.clone(), reply, error, outputs: Vec::new(), call: None, calls_back: false };
        let mut log = self.entries(run).await?.iter().map(|(_, entry)| &**entry);
        match log.next() {
            Some(Entry::Asked { outputs, callback_after, .. }) => {
                outcome.calls_back = callback_after.is_some();
                let values = log.find_map(|entry| if let Entry::Outputs(values) = entry { Some(values) } else { None });
                outcome.outputs.extend(outputs.iter().filter_map(|field| {
                    let value: &Value = values?.get(&field.name)?;
                    let text_value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    Some(Output {
                        name: field.name.clone(),
                        kind: field.kind,
                        text_value,
                        number_value: value.as_number().cloned(),
                        boolean_value: value.as_bool(),
                    })
                }));
            }
            Some(Entry::Called(_)) => {
                outcome.call =
                    log.find_map(|entry| if let Entry::ToolFinished(call) = entry { Some(call.clone()) } else { None })
            }
            _ => {}
        }
        Ok(outcome)
    }
}
