//! One run. What to do next is always read from its log, so a run that is taken over goes on where it was.

use std::sync::Arc;

use ambit_service::records::{StopReason, Time};
use ambit_service::runs::{Ending, Entry, Lease, Proposal, Purpose, Standing, Step};
use ambit_service::{Error, Result};

use crate::history::History;
use crate::model::Caller;
use crate::prompt::Prompt;
use crate::safety::{self, LinkGuard, TrustedLinks};
use crate::{outputs, tools};
use ambit_service::document::Tool;
use tracing::Instrument;

/// Far above what approvals and restarts account for. It ends a run that keeps making its worker fail.
const MOST_TAKEOVERS: i32 = 200;

/// Why the loop stops.
pub(crate) enum Halt {
    End(Ending),
    Wait(Vec<Proposal>, Vec<String>),
    Error(Error),
}

pub(crate) type Flow<T> = std::result::Result<T, Halt>;

impl Halt {
    pub fn failed(reason: StopReason, message: impl Into<String>) -> Self {
        Self::End(Ending::Failed(reason, message.into()))
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::Rejected(_) => Self::failed(StopReason::Blocked, error.to_string()),
            other => Self::Error(other),
        }
    }
}

pub(crate) async fn take(mut lease: Lease) -> Result<()> {
    let run = lease.run();
    let span = tracing::info_span!(
        target: "ambit_trace", "invoke_agent", otel.name = format!("invoke_agent {}", run.agent_id), gen_ai.operation.name = "invoke_agent",
        gen_ai.provider.name = "ambit", gen_ai.agent.id = run.agent_id, gen_ai.conversation.id = run.conversation_id, ambit.run.id = run.id,
    );
    let Err(halt) = drive(&mut lease).instrument(span).await;
    match halt {
        Halt::End(ending) => {
            tools::close_open_calls(&mut lease).await?;
            Box::pin(lease.end(ending)).await
        }
        Halt::Wait(proposals, advisor_runs) => Box::pin(lease.wait(proposals, &advisor_runs)).await,
        Halt::Error(error) => Err(error),
    }
}

pub(crate) fn last_reply(entries: &[Arc<Entry>]) -> Option<&Step> {
    entries.iter().rev().find_map(|entry| match &**entry {
        Entry::Step(step) if step.is_reply() => Some(step),
        _ => None,
    })
}

async fn drive(lease: &mut Lease) -> Flow<std::convert::Infallible> {
    if lease.run().fence > MOST_TAKEOVERS {
        return Err(Halt::failed(StopReason::ModelError, "The run was interrupted too many times."));
    }
    let mut context: Option<(Prompt, History)> = None;
    loop {
        let (reply, first) = (last_reply(lease.entries()), lease.entries().first().map(|entry| &**entry));
        let (is_one_call, is_woken) =
            (matches!(first, Some(Entry::Called(_))), matches!(first, Some(Entry::Woken { .. })));
        if (is_one_call || lease.entries().iter().any(|entry| matches!(**entry, Entry::Quiet)))
            && !tools::has_open_calls(lease)
        {
            return Err(complete(&mut context, lease).await?);
        }
        if let Some(step) = reply.filter(|step| step.calls.is_empty() && (!step.held || step.text.is_empty())) {
            // Silence after a tool call can be the whole answer, such as an action for the page.
            let is_mute = step.text.trim().is_empty() && (step.truncated || (lease.run().steps <= 1 && !is_woken));
            return Err(match (is_mute, step.truncated) {
                (true, true) => Halt::failed(
                    StopReason::ModelError,
                    "The model used up its output tokens before it wrote anything.",
                ),
                (true, false) => Halt::failed(StopReason::ModelError, "The model's reply was empty."),
                (false, _) => complete(&mut context, lease).await?,
            });
        }
        if lease.cancellation().is_cancelled() {
            return Err(Halt::End(Ending::Cancelled));
        }
        let is_released = lease.entries().iter().any(|entry| matches!(**entry, Entry::Said(_)));
        let held_reply = reply.filter(|step| step.calls.is_empty()).map(|step| step.text.clone());
        let is_first = reply.is_none();
        let standing = lease.standing().await?;
        if let Some(text) = held_reply {
            if !is_released {
                Box::pin(safety::release(lease, &standing, text)).await?;
            }
            return Err(complete(&mut context, lease).await?);
        }
        let steps_left = steps_left(lease, &standing).await?;
        if tools::has_open_calls(lease) {
            let mut links = match !is_one_call
                && (standing.has(Tool::WebTools)
                    || standing.has(Tool::FileGeneration)
                    || !standing.document.actions.is_empty())
            {
                true => trusted_links(&mut context, lease, &standing).await?,
                false => TrustedLinks::none(),
            };
            Box::pin(tools::run_open_calls(lease, &standing, &mut links, steps_left)).await?;
            continue;
        }
        if is_first && lease.is_handed_over() {
            // It is screened all the same, since the agent reads it once the team hands the conversation back.
            safety::admit(lease, &standing).await?;
            lease.record(Entry::Quiet);
            continue;
        }
        if steps_left == 0 {
            if standing.has(Tool::Handover)
                && standing.conversation.context.consultation.is_none()
                && !standing.conversation.context.dry_run
            {
                Box::pin(lease.hand_to_team("The agent used all of its steps.")).await?;
                lease.record(Entry::Said("I could not finish this, so I have passed it to the team.".into()));
            }
            return Err(Halt::failed(StopReason::StepLimit, "The agent used all of its steps."));
        }
        if is_first {
            safety::admit(lease, &standing).await?;
        }
        let (prompt, history) = prepared(&mut context, lease, &standing).await?;
        let mut caller = Caller::new(lease, &standing).await?;
        loop {
            let request = history.request(lease, &standing, prompt, &caller.model).await?;
            let mut guard = LinkGuard::new(history.trusted_links(lease, &standing, prompt));
            let held = standing.documents().iter().any(|document| document.safety.outgoing.is_some());
            if caller.attempt(lease, &standing, &request, (Purpose::Reply, held), &mut guard).await? {
                break;
            }
        }
    }
}

async fn complete(context: &mut Option<(Prompt, History)>, lease: &mut Lease) -> Flow<Halt> {
    if !outputs::wanted(lease).is_empty() {
        let fill = async {
            let standing = lease.standing().await?;
            let links = trusted_links(context, lease, &standing).await?;
            outputs::fill(lease, &standing, links).await
        };
        Box::pin(fill).await?;
    }
    Ok(Halt::End(Ending::Completed))
}

async fn trusted_links(
    context: &mut Option<(Prompt, History)>,
    lease: &mut Lease,
    standing: &Standing,
) -> Flow<TrustedLinks> {
    let (prompt, history) = prepared(context, lease, standing).await?;
    Ok(history.trusted_links(lease, standing, prompt))
}

/// Some providers refuse earlier reasoning once the instructions or the tools differ, so they are made once.
async fn prepared<'a>(
    context: &'a mut Option<(Prompt, History)>,
    lease: &mut Lease,
    standing: &Standing,
) -> Flow<&'a (Prompt, History)> {
    Ok(match context {
        Some(context) => context,
        None => context.insert(Box::pin(Prompt::with_history(lease, standing)).await?),
    })
}

/// Ends the run if its conversation is past its time.
async fn steps_left(lease: &mut Lease, standing: &Standing) -> Flow<usize> {
    let document = &standing.document;
    let deadline = document
        .conversation_max_minutes
        .map(|minutes| standing.conversation.row.created_at.plus_seconds(i64::from(minutes) * 60));
    if deadline.is_some_and(|deadline| deadline < Time::now()) {
        return Err(Halt::failed(StopReason::TimeLimit, "The conversation is past its time limit."));
    }
    let mut left = i64::from(document.max_steps - lease.run().steps);
    if let Some(most) = document.conversation_max_steps {
        left = left.min(i64::from(most) - lease.conversation_totals().await?.1);
    }
    Ok(usize::try_from(left).unwrap_or(0))
}
