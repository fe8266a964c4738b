//! A call whose arguments have been read, and carrying it out.

use ambit_salesforce::write::Edit;
use ambit_service::document::{ActionProperty, Advisor, HttpMethod, McpServer, PropertyType, Risk, Tool, misfit};
use ambit_service::evidence::Evidence;
use ambit_service::outside::{Exchange, Sent};
use ambit_service::runs::{Consulted, Decision, Entry, Lease, Source, Standing, ToolCall, ToolOutcome};
use ambit_service::{Error, FaultCode, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tracing::Instrument;

use super::builtin::Builtin;
use super::chores::{self, Given};
use super::offers::{Kind, Kit, advisors};
use super::salesforce::OrgTask;
use super::{UNKNOWN_RESULT, script, span_of};
use crate::safety::TrustedLinks;
use crate::turn::Flow;

const PASSAGES: usize = 5;
const MEMORIES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Read,
    /// It changes something in Ambit or on the host's page, and can safely be done again.
    Inside,
    Outside,
}

pub(super) struct Work {
    pub effect: Effect,
    pub risk: Risk,
    /// Its grant lets it go ahead with nobody's approval.
    pub is_unattended: bool,
    is_corrected: bool,
    task: Task,
}

enum Task {
    Knowledge(String),
    MemorySearch(String),
    MemorySave(String),
    Consult(Advisor, String),
    Action(String),
    Org(Box<OrgTask>),
    Builtin(Builtin, Given),
    Request(Box<Exchange>),
    Mcp(Box<McpServer>, String, Map<String, Value>),
}

pub(super) struct Done {
    pub outcome: ToolOutcome,
    pub text: String,
    pub sources: Vec<Source>,
    pub is_input: bool,
    /// What a script gets in place of the text.
    pub data: Option<Box<Value>>,
    pub evidence: Option<Box<Evidence>>,
}

pub(super) enum Progress {
    Done(Done),
    /// For this run of an advisor.
    Waiting(String),
}

/// The error is a result for the model to read.
pub(super) type Mendable<T> = std::result::Result<T, Done>;

impl Done {
    pub fn new(outcome: ToolOutcome, text: impl Into<String>) -> Self {
        Self { outcome, text: text.into(), sources: Vec::new(), is_input: false, data: None, evidence: None }
    }

    /// What the service turned down is a result for the model.
    fn or_refused(result: Result<Self>) -> Result<Self> {
        result.or_else(|error| match &error {
            Error::Rejected(faults) => {
                let is_refusal =
                    faults.iter().any(|fault| matches!(fault.code, FaultCode::Forbidden | FaultCode::LimitReached));
                let lines = faults.iter().map(|fault| {
                    format!(
                        "{}{}",
                        fault.field.iter().map(|path| path.join(".") + ": ").collect::<String>(),
                        fault.message
                    )
                });
                Ok(Self::new(
                    if is_refusal { ToolOutcome::Refused } else { ToolOutcome::Failed },
                    lines.collect::<Vec<_>>().join("\n"),
                ))
            }
            _ => Err(error),
        })
    }

    fn of_sent<T>(sent: Sent<T>, effect: Effect, read: impl FnOnce(T) -> Self) -> Self {
        match sent {
            Sent::Answered(answer) => read(answer),
            Sent::Unknown if effect == Effect::Read => mistake("No answer came.".into()),
            Sent::Unknown => Self::new(ToolOutcome::Unknown, UNKNOWN_RESULT),
        }
    }
}

pub(super) struct Arguments<'a>(pub &'a Map<String, Value>);

impl Arguments<'_> {
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Mendable<T> {
        T::deserialize(self.0.get(name).unwrap_or(&Value::Null))
            .map_err(|_| mistake(format!("The argument `{name}` is missing, or has the wrong type.")))
    }

    /// Exactly the declared properties, each of its type.
    pub fn check(&self, properties: &[ActionProperty]) -> Mendable<()> {
        if let Some(name) = self.0.keys().find(|name| properties.iter().all(|property| property.name != **name)) {
            return Err(mistake(format!("This tool has no argument `{name}`.")));
        }
        properties.iter().try_for_each(|property| {
            let fits = match (self.0.get(&property.name).filter(|value| !value.is_null()), property.kind) {
                (None, _) => !property.required,
                (Some(value), PropertyType::String) => value.is_string(),
                (Some(value), PropertyType::Integer) => value.is_i64() || value.is_u64(),
                (Some(value), PropertyType::Number) => value.is_number(),
                (Some(value), PropertyType::Boolean) => value.is_boolean(),
                (Some(value), PropertyType::Array) => value.is_array(),
            };
            if fits {
                Ok(())
            } else {
                Err(mistake(format!("The argument `{}` needs a value of type {:?}.", property.name, property.kind)))
            }
        })
    }
}

fn mistake(message: String) -> Done {
    Done::new(ToolOutcome::Failed, message)
}

impl Work {
    /// Changes nothing. For a change to records, it plans the change.
    pub async fn prepare(
        standing: &Standing,
        kit: &Kit,
        links: &mut TrustedLinks,
        call: &ToolCall,
    ) -> Result<Mendable<Self>> {
        let is_within_reach =
            |kind: &Kind| call.parent_id.is_some() || !matches!(kind, Kind::Builtin(tool) if tool.is_for_scripts());
        let Some(offer) = kit.offers.iter().find(|offer| offer.name == call.tool && is_within_reach(&offer.kind))
        else {
            let names: Vec<&str> = kit
                .offers
                .iter()
                .filter(|offer| offer.is_listed && offer.name != "reply_withhold")
                .map(|offer| offer.name.as_str())
                .collect();
            let outcome = if Tool::is_function(&call.tool) { ToolOutcome::Refused } else { ToolOutcome::Failed };
            return Ok(Err(Done::new(
                outcome,
                format!("This agent has no tool named {:.80}. Its tools: {}.", call.tool, names.join(", ")),
            )));
        };
        let Some(arguments) = call.arguments.as_object().map(Arguments) else {
            return Ok(Err(mistake("The arguments are not a JSON object. Call the tool again.".into())));
        };
        let (mut is_unattended, mut effect) = (false, offer.kind.effect());
        let fitting = |schema: &Value| {
            misfit(schema, &call.arguments)
                .map_or(Ok(arguments.0.clone()), |why| Err(mistake(format!("The arguments do not fit: {why}."))))
        };
        let composed = || {
            Err(Done::new(
                ToolOutcome::Refused,
                "Only a web address that appeared whole in this conversation may be used.",
            ))
        };
        let task = match &offer.kind {
            // A page may open an address that an action hands it, so the rule for a reply's links holds here too.
            Kind::Action(_)
                if !arguments.0.values().filter_map(Value::as_str).all(|text| links.allows_all_in(text)) =>
            {
                composed()
            }
            // A document's links are live.
            Kind::Builtin(Builtin::FileCreate)
                if call.parent_id.is_none()
                    && !links.allows_all_in(call.arguments["text"].as_str().unwrap_or_default()) =>
            {
                composed()
            }
            Kind::Builtin(Builtin::WebRead) if !links.allows(call.arguments["url"].as_str().unwrap_or_default()) => {
                composed()
            }
            Kind::Builtin(Builtin::WebRequest) => Box::pin(script_request(standing, call)).await?.map(|exchange| {
                effect = if exchange.method == HttpMethod::Get { Effect::Read } else { effect };
                Task::Request(Box::new(exchange))
            }),
            Kind::Builtin(tool) => Ok(Task::Builtin(*tool, Given(call.arguments.clone()))),
            Kind::Http(tool) => fitting(&tool.parameters)
                .and_then(|given| Exchange::of_tool(tool, given).map_err(mistake))
                .map(|exchange| Task::Request(Box::new(exchange))),
            Kind::Mcp(server, operation) => fitting(&operation.parameters)
                .map(|given| Task::Mcp(Box::new(server.clone()), operation.name.clone(), given)),
            Kind::Knowledge => arguments.get("query").map(Task::Knowledge),
            Kind::MemorySearch => arguments.get("query").map(Task::MemorySearch),
            Kind::MemorySave => arguments.get("note").map(Task::MemorySave),
            Kind::Action(action) => arguments.check(&action.properties).map(|()| Task::Action(action.name.clone())),
            Kind::Consult => arguments.get::<String>("advisor").and_then(|id| {
                let advisor = advisors(standing).into_iter().find(|advisor| advisor.agent_id == id);
                let advisor = advisor
                    .ok_or_else(|| Done::new(ToolOutcome::Refused, "This is not one of the agent's advisors."))?;
                Ok(Task::Consult(advisor.clone(), arguments.get("question")?))
            }),
            kind => match kit.connector.clone().unwrap_or_else(|| Err(String::new())) {
                Ok(connector) => {
                    Box::pin(OrgTask::prepare(standing, connector, kind, arguments, call.parent_id.is_some()))
                        .await?
                        .map(|(task, unattended)| {
                            is_unattended = unattended;
                            Task::Org(Box::new(task))
                        })
                }
                Err(why) => Err(Done::new(ToolOutcome::Refused, why)),
            },
        };
        let risk = match (&offer.kind, &task) {
            (Kind::Delete | Kind::Automation(_), _) => Risk::High,
            (_, Ok(Task::Request(exchange))) if exchange.method == HttpMethod::Delete => Risk::High,
            (Kind::Mcp(_, operation), _) => operation.risk,
            _ if effect == Effect::Outside => Risk::Medium,
            _ => Risk::Low,
        };
        Ok(task.map(|task| Self { effect, risk, is_unattended, is_corrected: false, task }))
    }

    pub fn edits(&self) -> &[Edit] {
        if let Task::Org(task) = &self.task { task.edits() } else { &[] }
    }

    pub fn approve(&mut self, decision: &Decision) {
        self.is_corrected = decision.corrected.is_some();
        if let Task::Org(task) = &mut self.task {
            task.evidence.approver_id.clone_from(&decision.decided_by);
        }
    }

    /// Whether it must not be done again once it may have been done.
    pub fn acts(&self) -> bool {
        self.effect == Effect::Outside || matches!(self.task, Task::Builtin(Builtin::CodeRun | Builtin::AgentDraft, _))
    }

    /// An advisor really is asked in a dry run, and a script really runs. Their own changes are simulated.
    pub fn is_simulated(&self) -> bool {
        match &self.task {
            Task::Builtin(tool, _) => tool.is_simulated(),
            task => self.effect != Effect::Read && !matches!(task, Task::Consult(..)),
        }
    }

    pub fn simulate(&self, would_ask: bool) -> Done {
        let live = if would_ask { "would first wait for an approval" } else { "would go ahead with no approval" };
        let evidence = if let Task::Org(task) = &self.task { Some(Box::new(task.evidence.clone())) } else { None };
        Done {
            evidence,
            ..Done::new(
                ToolOutcome::Simulated,
                format!("This is a dry run, so nothing was changed. Go on as if it had worked. A live run {live}."),
            )
        }
    }

    /// Does the work of any call that writes nothing to its run.
    pub async fn read(&self, standing: &Standing) -> Result<Done> {
        match &self.task {
            Task::Knowledge(query) => search_knowledge(standing, query).await,
            Task::MemorySearch(query) => {
                let notes = Box::pin(standing.recall_notes(query, MEMORIES, false)).await?;
                let found: Vec<String> = notes
                    .iter()
                    .map(|note| format!("Note: {note}"))
                    .chain(Box::pin(standing.recall_messages(query, MEMORIES)).await?)
                    .collect();
                Ok(Done::new(
                    ToolOutcome::Ok,
                    if found.is_empty() { "Nothing matches.".into() } else { found.join("\n\n---\n\n") },
                ))
            }
            Task::Org(task) => Ok(Box::pin(task.read()).await),
            Task::Builtin(tool, given) => Done::or_refused(Box::pin(chores::read(*tool, given, standing)).await),
            Task::Request(exchange) => Done::or_refused(Box::pin(standing.exchange(exchange)).await.map(|sent| {
                Done::of_sent(sent, self.effect, |(status, text)| {
                    let outcome = if (200..300).contains(&status) { ToolOutcome::Ok } else { ToolOutcome::Failed };
                    Done {
                        data: Some(json!({"status": status, "text": text}).into()),
                        ..Done::new(outcome, format!("HTTP {status}\n{text}"))
                    }
                })
            })),
            Task::Mcp(server, name, arguments) => {
                Done::or_refused(Box::pin(standing.call_mcp(server, name, arguments.clone())).await.map(|sent| {
                    Done::of_sent(sent, self.effect, |(has_worked, text)| {
                        Done::new(if has_worked { ToolOutcome::Ok } else { ToolOutcome::Failed }, text)
                    })
                }))
            }
            _ => Ok(mistake("This tool does not read.".into())),
        }
    }

    /// The call's start has been recorded, and is committed before anything leaves Ambit.
    pub async fn perform(self, lease: &mut Lease, standing: &Standing, call: &ToolCall) -> Flow<Progress> {
        self.carry_out(lease, standing, call).instrument(span_of(call)).await
    }

    async fn carry_out(self, lease: &mut Lease, standing: &Standing, call: &ToolCall) -> Flow<Progress> {
        let mut done = match self.task {
            Task::MemorySave(note) => {
                Done::or_refused(standing.save_note(&note).await.map(|()| Done::new(ToolOutcome::Ok, "Saved.")))?
            }
            Task::Action(name) => {
                lease.record(Entry::Action { name, arguments: call.arguments.clone() });
                Done::new(ToolOutcome::Ok, "It was sent to the page.")
            }
            Task::Consult(Advisor { agent_id, instructions, .. }, question) => {
                match crate::advisors::consult(lease, standing, &call.id, &agent_id, instructions, question).await? {
                    Ok(Consulted::Waiting(run_id)) => return Ok(Progress::Waiting(run_id)),
                    Ok(Consulted::Ended(Ok(reply))) => Done::new(ToolOutcome::Ok, reply),
                    Ok(Consulted::Ended(Err(why))) => mistake(format!("The advisor gave no answer. {why}")),
                    Err(error) => Done::or_refused(Err(error))?,
                }
            }
            Task::Org(task) if self.effect == Effect::Outside => task.change(lease, standing, call).await?,
            Task::Builtin(Builtin::CodeRun, given) => Done::or_refused(match given.get("code") {
                Ok(code) => run_script(code, lease, standing, call).await?,
                Err(error) => Err(error),
            })?,
            Task::Builtin(tool, given) if self.effect != Effect::Read => {
                Done::or_refused(Box::pin(chores::perform(tool, &given, lease, standing, call)).await?)?
            }
            _ => {
                lease.flush().await?;
                self.read(standing).await?
            }
        };
        if self.is_corrected {
            done.text = format!("The approver changed the arguments to {}.\n{}", call.arguments, done.text);
        }
        Ok(Progress::Done(done))
    }
}

/// A script's calls come back here, so its future's type is named to end the circle.
fn run_script<'a>(
    code: String,
    lease: &'a mut Lease,
    standing: &'a Standing,
    call: &'a ToolCall,
) -> futures::future::BoxFuture<'a, Flow<Result<Done>>> {
    Box::pin(script::run(code, lease, standing, call))
}

async fn script_request(standing: &Standing, call: &ToolCall) -> Result<Mendable<Exchange>> {
    let mut arguments = call.arguments.clone();
    arguments["method"] = arguments["method"].as_str().map(str::to_uppercase).into();
    standing.secrets().await?.mask_all(&mut arguments, true);
    Ok(match serde_json::from_value::<Exchange>(arguments) {
        Ok(exchange) if standing.documents().iter().all(|document| document.allows_host(&exchange.url)) => Ok(exchange),
        Ok(_) => Err(Done::new(ToolOutcome::Refused, "The agent does not list this host.")),
        Err(_) => {
            Err(mistake("Give GET, POST, PUT, PATCH or DELETE, a whole address, and headers that are text.".into()))
        }
    })
}

/// With a lasting memory, earlier conversations are searched beside the files.
async fn search_knowledge(standing: &Standing, query: &str) -> Result<Done> {
    let (mut texts, mut sources) = (Vec::new(), Vec::new());
    for hit in standing.search_knowledge(query, PASSAGES).await? {
        // A section can be far longer than one reading, so only a page says enough.
        let part = (hit.file.passages > 1 && hit.passage.page.is_none()).then(|| format!("part {}", hit.part));
        let place =
            chores::place(&hit.passage).into_iter().chain(part).reduce(|place, part| format!("{place}, {part}"));
        texts.push(format!(
            "{}{}:\n{}",
            hit.file.name,
            place.map(|place| format!(", {place}")).unwrap_or_default(),
            hit.passage.text
        ));
        sources.push(Source {
            file_id: hit.file.id,
            file_name: hit.file.name,
            page: hit.passage.page,
            heading: hit.passage.heading,
        });
    }
    if standing.has_lasting_memory() {
        let earlier = Box::pin(standing.recall_messages(query, 3)).await?;
        // A model may have written these, so no address in them counts as input.
        texts.extend(earlier.into_iter().map(|text| format!("An earlier conversation. {}", chores::defanged(&text))));
    }
    let text = if texts.is_empty() { "No passage matches.".into() } else { texts.join("\n\n---\n\n") };
    Ok(Done { sources, is_input: true, ..Done::new(ToolOutcome::Ok, text) })
}
