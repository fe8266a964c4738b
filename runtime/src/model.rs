//! Getting one answer from a model: retries, then the backup model.

use std::sync::Arc;
use std::time::Duration;

use ambit_models::{Failure, Message, Model, Request};
use ambit_service::records::StopReason;
use ambit_service::runs::{Called, Ending, Entry, Lease, Purpose, Standing, TextFilter};

use crate::turn::{Flow, Halt, last_reply};

const ATTEMPTS_PER_MODEL: u32 = 3;
const FIRST_PAUSE_MILLIS: u64 = 250;
/// A provider that asks for more patience than this counts as down.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Caller {
    pub model: Arc<Model>,
    is_backup: bool,
    failures: u32,
}

struct Unfiltered;

impl TextFilter for Unfiltered {
    fn push(&mut self, piece: &str, out: &mut String) {
        out.push_str(piece);
    }

    fn finish(&mut self, _: &mut String) {}
}

impl Caller {
    /// Once the backup has answered, it answers the rest of the run.
    pub async fn new(lease: &Lease, standing: &Standing) -> Flow<Self> {
        let backup = standing.document.backup_model.as_ref();
        let is_backup = last_reply(lease.entries()).is_some_and(|step| Some(&step.model) == backup);
        let (model, is_backup) = match standing.model(is_backup).await? {
            Err(_) if backup.is_some() => (standing.model(true).await?, true),
            model => (model, is_backup),
        };
        Ok(Self { model: model.map_err(|why| Halt::failed(StopReason::ModelError, why))?, is_backup, failures: 0 })
    }

    /// Gives whether the model replied. If it did not, try again: the model may be another by then.
    pub async fn attempt(
        &mut self,
        lease: &mut Lease,
        standing: &Standing,
        request: &Request,
        kind: (Purpose, bool),
        filter: &mut dyn TextFilter,
    ) -> Flow<bool> {
        match lease.call_model(standing, (&self.model, request), kind, filter).await? {
            Called::Replied => Ok(true),
            Called::Cancelled => Err(Halt::End(Ending::Cancelled)),
            Called::OverLimit(why) => Err(Halt::failed(StopReason::SpendLimit, why)),
            Called::Failed(failure) => Box::pin(self.recover(lease, standing, failure)).await.map(|()| false),
        }
    }

    async fn recover(&mut self, lease: &mut Lease, standing: &Standing, failure: Failure) -> Flow<()> {
        self.failures += 1;
        let usual =
            Duration::from_millis((FIRST_PAUSE_MILLIS << (self.failures - 1)) + fastrand::u64(..FIRST_PAUSE_MILLIS));
        let pause = match &failure {
            Failure::Refused { retryable, retry_after, .. } => retryable.then(|| retry_after.unwrap_or(usual)),
            Failure::CutOff(_) => Some(usual),
        };
        if let Some(pause) = pause.filter(|pause| *pause <= LONGEST_PAUSE && self.failures < ATTEMPTS_PER_MODEL) {
            lease.flush().await?;
            let cancelled = tokio::time::timeout(pause, lease.cancellation().cancelled()).await.is_ok();
            return if cancelled { Err(Halt::End(Ending::Cancelled)) } else { Ok(()) };
        }
        let has_backup = !self.is_backup && standing.document.backup_model.is_some();
        match if has_backup { standing.model(true).await?.ok() } else { None } {
            Some(model) => *self = Self { model, is_backup: true, failures: 0 },
            None => {
                return Err(Halt::failed(StopReason::ModelError, format!("The model gave no whole reply: {failure}.")));
            }
        }
        Ok(())
    }
}

/// Asks the run's model something on the side, and gives its answer.
pub(crate) async fn ask_aside(
    lease: &mut Lease,
    standing: &Standing,
    purpose: Purpose,
    (system, messages): (String, Vec<Message>),
    max_output_tokens: u32,
) -> Flow<String> {
    let request = Request { system, messages, tools: Arc::default(), max_output_tokens, temperature: None };
    let mut caller = Caller::new(lease, standing).await?;
    while !caller.attempt(lease, standing, &request, (purpose, true), &mut Unfiltered).await? {}
    Ok(match lease.entries().last().map(|entry| &**entry) {
        Some(Entry::Step(step)) => step.text.clone(),
        _ => String::new(),
    })
}
