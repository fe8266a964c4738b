//! Running a script. Each thing that it asks for is a tool call like any other.

use std::time::Instant;

use ambit_sandbox::Event;
use ambit_service::document::Tool;
use ambit_service::outside::Secrets;
use ambit_service::runs::{Entry, Lease, Standing, ToolCall, ToolOutcome, check_depth};
use ambit_service::{Error, FaultCode, Result, new_id};
use serde_json::{Value, json};

use super::offers::Kit;
use super::work::{Done, Effect, Progress};
use super::{LONGEST_RESULT, Next, Open, conclude, next, start};
use crate::safety::TrustedLinks;
use crate::turn::Flow;

const CALLABLE: [&str; 8] = [
    "salesforce_query",
    "salesforce_create",
    "salesforce_update",
    "salesforce_upsert",
    "salesforce_delete",
    "web_request",
    "model_ask",
    "file_create",
];
const MOST_REQUESTS: usize = 200;
/// Of any call but one that makes a file.
const LARGEST_ARGUMENTS: usize = 1 << 20;

pub(super) async fn run(code: String, lease: &mut Lease, standing: &Standing, call: &ToolCall) -> Flow<Result<Done>> {
    lease.flush().await?;
    let (cancellation, secrets) = (lease.cancellation().clone(), standing.secrets().await?);
    let stopped = || Ok(Ok(Done::new(ToolOutcome::Cancelled, "The script was stopped.")));
    let mut session = match cancellation.run_until_cancelled(standing.start_script(code)).await {
        Some(Ok(session)) => session,
        Some(Err(error)) => return Ok(Err(error)),
        None => return stopped(),
    };
    let mut notes = Vec::new();
    for _ in 0..=MOST_REQUESTS {
        let Some(event) = cancellation.run_until_cancelled(session.next()).await else { return stopped() };
        match event {
            Event::Call { tool, mut arguments } => {
                secrets.mask_all(&mut arguments, false);
                let asked = ToolCall {
                    id: new_id("call"),
                    tool,
                    arguments,
                    parent_id: Some(call.id.clone()),
                    ..ToolCall::default()
                };
                session.answer(&answer(lease, asked).await?).await;
            }
            Event::Fetch(name) => match standing.open_file(&name).await {
                Ok(file) => session.send_file(file).await.map_err(Error::from)?,
                Err(error @ Error::Rejected(_)) => session.answer(&json!({ "error": error.to_string() })).await,
                Err(error) => return Err(error.into()),
            },
            Event::Made { name, bytes, .. } => match keep(lease, standing, &secrets, name.clone(), bytes).await {
                Ok(()) => notes.push(format!("The person can download {name}.")),
                Err(error @ Error::Rejected(_)) => notes.push(format!("{name:.200} was not kept. {error}")),
                Err(error) => return Err(error.into()),
            },
            Event::Ended { output, failure } => {
                let outcome = if failure.is_some() { ToolOutcome::Failed } else { ToolOutcome::Ok };
                let parts =
                    [both_ends(secrets.mask(output)), secrets.mask(notes.join("\n")), failure.unwrap_or_default()];
                let text = parts
                    .iter()
                    .map(|part| part.trim_end())
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>()
                    .join("\n");
                return Ok(Ok(Done::new(outcome, if text.is_empty() { "It printed nothing.".into() } else { text })));
            }
        }
    }
    Ok(Ok(Done::new(
        ToolOutcome::Failed,
        format!("The script made more than {MOST_REQUESTS} calls and files, and was stopped."),
    )))
}

/// An error's cause is at the end.
fn both_ends(output: String) -> String {
    let half = LONGEST_RESULT * 2 / 5;
    match output.len() > 2 * half {
        true => format!(
            "{}\n[The middle is cut.]\n{}",
            &output[..output.floor_char_boundary(half)],
            &output[output.ceil_char_boundary(output.len() - half)..]
        ),
        false => output,
    }
}

async fn keep(lease: &mut Lease, standing: &Standing, secrets: &Secrets, name: String, bytes: Vec<u8>) -> Result<()> {
    if !standing.has(Tool::FileGeneration) || standing.conversation.context.consultation.is_some() {
        return Err(FaultCode::Forbidden.because("This agent cannot hand over files."));
    }
    let bytes = standing.make_inert(&name, secrets.screen_file(&name, bytes).await?).await?;
    lease.add_file(&name, bytes).await
}

async fn answer(lease: &mut Lease, call: ToolCall) -> Flow<Value> {
    let is_small = call.tool == "file_create" || call.arguments.to_string().len() <= LARGEST_ARGUMENTS;
    if !CALLABLE.contains(&call.tool.as_str()) || !is_small || check_depth(&call.arguments, "").is_err() {
        return Ok(json!({ "error": "A script cannot make this call, or its arguments are too large." }));
    }
    let (standing, began, mut open) = (&lease.standing().await?, Instant::now(), Open::new(call));
    let decided =
        next(lease, (standing, &Kit::new(standing, false).await?), &mut TrustedLinks::none(), &mut open).await?;
    if open.call.tool == "file_create" {
        // The file itself is the record of its content.
        open.call.arguments = json!({ "name": open.call.arguments["name"] });
    }
    let mut done = match decided {
        Next::Finish(done) => done,
        Next::Propose(_, Effect::Outside) => {
            lease.record(Entry::Called(open.call));
            return Ok(json!({ "value": "This needs an approval, which is asked for once the script has ended." }));
        }
        Next::Propose(..) | Next::StillWaiting => Done::new(
            ToolOutcome::Refused,
            "This needs an approval, which a script cannot wait for. Call the tool yourself.",
        ),
        Next::Run(work) => {
            start(lease, &mut open, work.acts());
            let Progress::Done(done) = Box::pin(work.perform(lease, standing, &open.call)).await? else {
                return Ok(Value::Null);
            };
            done
        }
    };
    let answer = match (done.data.take(), done.outcome) {
        (Some(data), _) => json!({ "value": data }),
        (None, ToolOutcome::Ok | ToolOutcome::Simulated) => json!({ "value": done.text }),
        (None, _) => json!({ "error": done.text }),
    };
    // No model has read it, so no address in it counts as given.
    conclude(lease, standing, open, Done { is_input: false, ..done }, Some(began))?;
    lease.flush().await?;
    Ok(answer)
}
