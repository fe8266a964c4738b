//! Every tool call goes this one way: arguments, approval, dry run, the record of its intent, then its result.

mod approval;
mod builtin;
mod chores;
mod offers;
mod salesforce;
mod script;
mod work;

use std::time::Instant;

use ambit_service::Result;
use ambit_service::records::ApprovalStatus;
use ambit_service::runs::{Ending, Entry, Lease, Proposal, Standing, ToolCall, ToolOutcome};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
pub(crate) use offers::Kit;
pub(crate) use salesforce::brief as salesforce_brief;
use tracing::Instrument;
use work::{Done, Effect, Progress, Work};

use crate::history::cut;
use crate::safety::{self, TrustedLinks};
use crate::turn::{Flow, Halt, last_reply};

/// No result is stored or shown longer than this.
const LONGEST_RESULT: usize = 40_000;
const UNKNOWN_RESULT: &str = "The outcome is unknown: this may or may not have taken effect. Do not repeat it. \
    Tell the person, or check the records first.";

/// A call that has no result yet.
struct Open {
    call: ToolCall,
    /// Whether it has been started, and if so whether it acts.
    started: Option<bool>,
    approval_id: Option<String>,
}

impl Open {
    fn new(call: ToolCall) -> Self {
        Self { call, started: None, approval_id: None }
    }
}

enum Next {
    Finish(Done),
    Run(Work),
    Propose(Proposal, Effect),
    StillWaiting,
}

pub(crate) fn has_open_calls(lease: &Lease) -> bool {
    let is_finished = |id: &String| {
        lease.entries().iter().any(|entry| matches!(&**entry, Entry::ToolFinished(call) if call.id == *id))
    };
    let by_model = last_reply(lease.entries()).into_iter().flat_map(|step| &step.calls).map(|(id, _)| id);
    !by_model.chain(lease.entries().iter().filter_map(|entry| unprompted(entry)).map(|call| &call.id)).all(is_finished)
}

/// The call, where an entry is the first of one that no model made.
fn unprompted(entry: &Entry) -> Option<&ToolCall> {
    match entry {
        Entry::Called(call) => Some(call),
        Entry::ToolStarted { call, .. } => call.parent_id.is_some().then_some(call),
        _ => None,
    }
}

fn open_calls(lease: &Lease) -> Vec<Open> {
    let calls = last_reply(lease.entries()).into_iter().flat_map(|step| &step.calls);
    let mut open: Vec<Open> = calls.map(|(id, call)| Open::new(ToolCall::new(id, call))).collect();
    for entry in lease.entries() {
        if let Some(call) = unprompted(entry).filter(|call| open.iter().all(|known| known.call.id != call.id)) {
            open.push(Open::new(call.clone()));
        }
        match &**entry {
            Entry::ToolFinished(call) => open.retain(|open| open.call.id != call.id),
            Entry::ToolStarted { call, acts } => {
                open.iter_mut().filter(|open| open.call.id == call.id).for_each(|open| {
                    (open.started, open.call) = (Some(*acts), call.clone());
                })
            }
            Entry::ApprovalRequested { approval_id, call } => {
                open.iter_mut()
                    .filter(|open| open.call.id == call.id)
                    .for_each(|open| open.approval_id = Some(approval_id.clone()));
            }
            _ => {}
        }
    }
    open
}

/// Gives each call of a run that is ending a result.
pub(crate) async fn close_open_calls(lease: &mut Lease) -> Result<()> {
    for open in if has_open_calls(lease) { open_calls(lease) } else { Vec::new() } {
        if open.call.tool == crate::advisors::TOOL {
            Box::pin(lease.call_off(&open.call.id)).await?;
        }
        let done = match open.started {
            Some(true) => Done::new(ToolOutcome::Unknown, UNKNOWN_RESULT),
            _ => Done::new(ToolOutcome::Cancelled, "This call was cancelled, and did nothing."),
        };
        finish(lease, open, done, None);
    }
    Ok(())
}

/// Reads run together. Everything else runs one by one, since each may depend on the last.
pub(crate) async fn run_open_calls(
    lease: &mut Lease,
    standing: &Standing,
    links: &mut TrustedLinks,
    steps_left: usize,
) -> Flow<()> {
    let kit = Kit::new(standing, false).await?;
    let (mut reads, mut others) = (Vec::new(), Vec::new());
    for (at, mut open) in open_calls(lease).into_iter().enumerate() {
        if at >= steps_left && open.call.parent_id.is_none() && open.started.is_none() && open.approval_id.is_none() {
            finish(
                lease,
                open,
                Done::new(ToolOutcome::Cancelled, "This call did not run, since the agent has no steps left."),
                None,
            );
        } else if kit.offers.iter().any(|offer| offer.name == open.call.tool && offer.kind.effect() == Effect::Read) {
            match next(lease, (standing, &kit), links, &mut open).await? {
                Next::Run(work) => reads.push((open, work)),
                other => others.push((open, Some(other))),
            }
        } else {
            others.push((open, None));
        }
    }
    read_together(lease, standing, reads).await?;

    let (mut proposals, mut advisor_runs, mut waits) = (Vec::new(), Vec::new(), false);
    for (mut open, decided) in others {
        if lease.cancellation().is_cancelled() {
            return Err(Halt::End(Ending::Cancelled));
        }
        // An earlier call may have taken long, or left the conversation uncertain.
        let standing = &lease.standing().await?;
        let decided = match decided {
            Some(decided) => decided,
            None => Box::pin(next(lease, (standing, &Kit::new(standing, false).await?), links, &mut open)).await?,
        };
        match decided {
            Next::Finish(done) => conclude(lease, standing, open, done, None)?,
            Next::Propose(proposal, _) => proposals.push(proposal),
            Next::StillWaiting => waits = true,
            // What is left for a second advisor is known only when the first has ended.
            Next::Run(_) if open.call.tool == crate::advisors::TOOL && !advisor_runs.is_empty() => {}
            Next::Run(work) => {
                let began = Instant::now();
                start(lease, &mut open, work.acts());
                match Box::pin(work.perform(lease, standing, &open.call)).await? {
                    Progress::Done(done) => conclude(lease, standing, open, done, Some(began))?,
                    Progress::Waiting(run_id) => advisor_runs.push(run_id),
                }
            }
        }
    }
    if waits || !proposals.is_empty() || !advisor_runs.is_empty() {
        Err(Halt::Wait(proposals, advisor_runs))
    } else {
        Ok(())
    }
}

async fn read_together(lease: &mut Lease, standing: &Standing, reads: Vec<(Open, Work)>) -> Flow<()> {
    let (mut running, began, cancellation) = (FuturesUnordered::new(), Instant::now(), lease.cancellation().clone());
    for (mut open, work) in reads {
        start(lease, &mut open, false);
        running.push(async move { (work.read(standing).instrument(span_of(&open.call)).await, open) });
    }
    loop {
        // A read that needs no waiting shares its commit with the next step.
        let finished = match running.next().now_or_never() {
            Some(finished) => finished,
            None => {
                // The reads go on meanwhile. One of them may be in line for the writer that this commit needs.
                let mut early = Vec::new();
                let flushed = {
                    let mut flush = std::pin::pin!(lease.flush());
                    loop {
                        tokio::select! {
                            flushed = &mut flush => break flushed,
                            Some(finished) = running.next() => early.push(finished),
                        }
                    }
                };
                flushed?;
                let has_results = !early.is_empty();
                for (done, open) in early {
                    conclude(lease, standing, open, done?, Some(began))?;
                }
                if has_results {
                    continue;
                }
                cancellation.run_until_cancelled(running.next()).await.ok_or(Halt::End(Ending::Cancelled))?
            }
        };
        let Some((done, open)) = finished else { return Ok(()) };
        conclude(lease, standing, open, done?, Some(began))?;
    }
}

/// Decides what becomes of a call. An approved one is checked again, as things stand now.
async fn next(
    lease: &mut Lease,
    (standing, kit): (&Standing, &Kit),
    links: &mut TrustedLinks,
    open: &mut Open,
) -> Flow<Next> {
    if open.started == Some(true) {
        return Ok(Next::Finish(Done::new(ToolOutcome::Unknown, UNKNOWN_RESULT)));
    }
    let decision = match &open.approval_id {
        Some(id) => Some(Box::pin(lease.decision(id)).await?),
        None => None,
    };
    match &decision {
        Some(decision) if decision.status == ApprovalStatus::Pending => return Ok(Next::StillWaiting),
        Some(decision) if decision.status == ApprovalStatus::Rejected => {
            let reason = decision.reason.as_deref().unwrap_or_default();
            return Ok(Next::Finish(Done::new(
                ToolOutcome::Refused,
                format!("This call was not approved, and did nothing. {reason}").trim_end(),
            )));
        }
        Some(decision) => decision.corrected.iter().for_each(|arguments| open.call.arguments = arguments.clone()),
        None => {}
    }
    let mut work = match Work::prepare(standing, kit, links, &open.call).await? {
        Ok(work) => work,
        Err(done) => return Ok(Next::Finish(done)),
    };
    if let Some(decision) = decision {
        work.approve(&decision);
        return Ok(match approval::still_stands(&decision, work.edits()) {
            true => Next::Run(work),
            false => Next::Finish(Done::new(
                ToolOutcome::Refused,
                "A record changed after this call was proposed, so nothing was done. Read it again.",
            )),
        });
    }
    let mut proposal =
        if open.started.is_none() { approval::required(standing, &open.call, &work, false) } else { None };
    if proposal.is_some() && Box::pin(standing.has_earned(&open.call.tool)).await? {
        proposal = approval::required(standing, &open.call, &work, true);
    }
    if standing.conversation.context.dry_run {
        open.call.would_ask = Some(proposal.is_some());
        return Ok(if work.is_simulated() { Next::Finish(work.simulate(proposal.is_some())) } else { Next::Run(work) });
    }
    let effect = work.effect;
    Ok(proposal.map_or(Next::Run(work), |proposal| Next::Propose(proposal, effect)))
}

/// Only a call that was prepared gets one, so the name is an offered tool's and no text of a model's.
fn span_of(call: &ToolCall) -> tracing::Span {
    tracing::info_span!(
        target: "ambit_trace", "execute_tool", otel.name = format!("execute_tool {}", call.tool), gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = call.tool, gen_ai.tool.call.id = call.id,
    )
}

fn start(lease: &mut Lease, open: &mut Open, acts: bool) {
    if open.started.replace(acts).is_none() {
        lease.record(Entry::ToolStarted { call: open.call.clone(), acts });
    }
}

/// Finishes a call whose result may hold text from outside.
fn conclude(lease: &mut Lease, standing: &Standing, open: Open, mut done: Done, began: Option<Instant>) -> Result<()> {
    if let Some(evidence) = done.evidence.take() {
        lease.note_access(standing, &open.call, done.outcome, *evidence)?;
    }
    let (text, is_suspect) = safety::for_model(standing, &cut(&done.text, LONGEST_RESULT as u64));
    if is_suspect {
        lease.record(Entry::Flag(format!("{} in the result of {}", safety::INJECTION_FLAG, open.call.tool)));
    }
    done.text = text;
    finish(lease, open, done, began);
    Ok(())
}

fn finish(lease: &mut Lease, mut open: Open, done: Done, began: Option<Instant>) {
    start(lease, &mut open, false);
    let Done { outcome, text, sources, is_input, .. } = done;
    metrics::counter!("ambit_tool_calls_total", "outcome" => format!("{outcome:?}").to_lowercase()).increment(1);
    let millis = began.map(|began| began.elapsed().as_millis() as u64);
    lease.record(Entry::ToolFinished(ToolCall {
        outcome: Some(outcome),
        result: Some(text),
        millis,
        sources,
        is_input,
        ..open.call
    }));
}
