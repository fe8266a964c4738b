//! The tools that are the same for every agent that has them: who gets each, and what the model is told.

use ambit_service::agents::Sketch;
use ambit_service::document::Tool;
use ambit_service::runs::Standing;
use serde_json::{Value, json};
use strum::VariantArray;

use super::offers::{Kind, Offers, list, object_of, text};
use super::work::Effect;

const CODE: &str = "Runs a Python script, and gives what it prints. It has no network and starts no process. It opens \
    knowledge files and the conversation's files by name. `import ambit` gives files(); query(soql), which returns a \
    list of dicts; and create(object, records), update(object, records), upsert(object, external_id, records) and \
    delete(object, ids). A change that needs approval is made after the script ends.";

#[derive(Clone, Copy, PartialEq, strum::VariantArray, strum::AsRefStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Builtin {
    KnowledgeRead,
    CodeRun,
    WebRequest,
    ModelAsk,
    SecretAsk,
    WebRead,
    WebSearch,
    FileCreate,
    DraftCreate,
    DraftRead,
    ImageRead,
    ScheduleCreate,
    ScheduleList,
    ScheduleCancel,
    FollowupSet,
    HeartbeatWait,
    ReplyWithhold,
    TaskRecord,
    TaskHandOver,
    LeadSave,
    ConnectionList,
    ConnectionDescribe,
    AgentDraft,
    ScenarioCreate,
}

use Builtin::*;

impl Builtin {
    pub(super) fn effect(self) -> Effect {
        match self {
            KnowledgeRead | WebRead | WebSearch | DraftRead | ConnectionList | ConnectionDescribe => Effect::Read,
            WebRequest => Effect::Outside,
            _ => Effect::Inside,
        }
    }

    /// Whether it leaves something behind outside its own conversation, which a dry run must not.
    pub(super) fn is_simulated(self) -> bool {
        matches!(
            self,
            WebRequest
                | ScheduleCreate
                | ScheduleCancel
                | FollowupSet
                | HeartbeatWait
                | TaskHandOver
                | LeadSave
                | AgentDraft
                | ScenarioCreate
        )
    }

    pub(super) fn is_for_scripts(self) -> bool {
        matches!(self, WebRequest | ModelAsk)
    }

    pub(super) fn offer_all(offers: &mut Offers, standing: &Standing, has_sandbox: bool, has_more_to_read: bool) {
        for &tool in Self::VARIANTS.iter().filter(|tool| tool.is_on(standing, has_sandbox, has_more_to_read)) {
            offers
                .add_described(!tool.is_for_scripts(), tool.as_ref(), Kind::Builtin(tool), || tool.describe(standing));
        }
    }

    fn is_on(self, standing: &Standing, has_sandbox: bool, has_more_to_read: bool) -> bool {
        let context = &standing.conversation.context;
        // An advisor has nobody to hand anything to, and a visitor may set nothing going that outlasts the visit.
        let with_person = |tool| context.consultation.is_none() && standing.document.has(tool) && standing.has(tool);
        let with_known_caller = |tool| !context.is_visitor && with_person(tool);
        match self {
            KnowledgeRead => has_more_to_read,
            CodeRun => has_sandbox,
            WebRequest => has_sandbox && !context.is_visitor,
            ModelAsk => has_sandbox && standing.has(Tool::AiCode),
            SecretAsk => with_known_caller(Tool::AskSecrets),
            WebRead => standing.has(Tool::WebTools),
            WebSearch => standing.can_search() && standing.has(Tool::WebTools),
            FileCreate => with_person(Tool::FileGeneration),
            DraftCreate | DraftRead => with_person(Tool::EditableDrafts),
            ImageRead => with_person(Tool::ImageReading),
            ScheduleCreate | ScheduleList | ScheduleCancel => with_known_caller(Tool::Scheduling),
            FollowupSet => with_known_caller(Tool::CheckBack),
            HeartbeatWait => with_known_caller(Tool::Heartbeat) && standing.has_person(),
            ReplyWithhold => true,
            TaskRecord => context.consultation.is_none() && !standing.document.task_fields.is_empty(),
            TaskHandOver => with_person(Tool::Handover),
            LeadSave => with_person(Tool::SaveLead),
            ConnectionList | ConnectionDescribe | AgentDraft | ScenarioCreate => {
                with_known_caller(Tool::Architect) && standing.builder().is_ok()
            }
        }
    }

    fn describe(self, standing: &Standing) -> (String, Value) {
        let typed = |name: &str, kind: &str, description: &str| {
            (name.to_owned(), json!({"type": kind, "description": description}))
        };
        let (document, name) = (&standing.document, || text("name", "The file's name."));
        let (description, properties) = match self {
            KnowledgeRead => (
                "Reads a file: around a page, a heading or a part that a search named, or else from its start.".into(),
                vec![name(), typed("page?", "integer", "A page."), text("heading?", "A heading."), typed("part?", "integer", "A part.")],
            ),
            CodeRun => (describe_code(standing), vec![text("code", "The script.")]),
            SecretAsk => (
                "Shows the person a box for a key or a password, which scripts then read from the environment. You are woken once it is given.".into(),
                vec![text("name", "The variable, in capitals."), text("description", "What it is, and why you need it.")],
            ),
            WebRead => ("Reads a web page whose address you were given, exactly as it was given.".into(), vec![text("url", "The address.")]),
            WebSearch => ("Searches the web. Put no private detail in the words.".into(), vec![text("query", "Words to find.")]),
            FileCreate => (
                "Makes a file for the person to download. .xlsx and .csv take rows. .docx and .pptx take text. .svg is a chart, and takes rows of a label and numbers.".into(),
                vec![
                    name(),
                    ("rows?".into(), json!({"type": "array", "items": {"type": "array", "items": {"anyOf": [{"type": "string"}, {"type": "number"}]}}, "description": "The first is the header."})),
                    text("text?", "Markdown, with --- between slides. For a chart, its title."),
                    ("chart?".into(), json!({"type": "string", "enum": ["bar", "line"]})),
                ],
            ),
            DraftCreate => ("Hands the person a text to edit, such as an e-mail, or a table as CSV.".into(), vec![name(), text("text", "The draft.")]),
            DraftRead => ("Reads a draft as the person has left it.".into(), vec![name()]),
            ImageRead => ("Looks at an attached picture.".into(), vec![name(), text("question", "What you need to know of it.")]),
            ScheduleCreate => (
                "Wakes you in this conversation later: once `at`, or by `cron` or `everyMinutes`, which need `runs` or `endsAt`.".into(),
                vec![
                    text("instructions", "What to do then."), text("at?", "A time in RFC 3339."), text("cron?", "Five fields."), text("timeZone?", "For cron, such as Europe/Berlin."),
                    typed("everyMinutes?", "integer", "At least 5."), typed("runs?", "integer", "How many times."), text("endsAt?", "A time in RFC 3339, within a year."),
                ],
            ),
            ScheduleList => ("Lists this conversation's schedules.".into(), Vec::new()),
            ScheduleCancel => ("Cancels a schedule.".into(), vec![text("id", "Its id.")]),
            FollowupSet => (
                "Wakes you once in this conversation, in place of any earlier follow-up.".into(),
                vec![typed("minutes", "integer", "From 1 to 43,200."), text("note", "What to check then.")],
            ),
            HeartbeatWait => (
                "Wakes you if the person stays quiet. With `hold`, you send no reply now, which leaves them room to go on.".into(),
                vec![typed("seconds?", "integer", "From 5 to 3,600. Omitted: your resting pace."), typed("hold?", "boolean", "Say nothing now.")],
            ),
            ReplyWithhold => ("Ends this turn in silence, when there is nothing worth saying.".into(), Vec::new()),
            TaskRecord => (
                "Records details of this task. Give only values that the person has given.".into(),
                document.task_fields.iter().map(|field| (format!("{}?", field.name), field.schema())).collect(),
            ),
            TaskHandOver => ("Hands the conversation to a person of the team, who answers from then on.".into(), vec![text("reason", "For the team: what is needed.")]),
            LeadSave => {
                let criteria: String = (1..).zip(&document.lead_criteria).map(|(number, criterion)| format!(" {number}: {criterion}")).collect();
                let details = ["company?", "email?", "phone?", "need?", "budget?", "timeline?"].map(|name| text(name, "As they gave it."));
                let met = (!criteria.is_empty()).then(|| list("criteriaMet", "integer", &format!("The numbers of those that they meet.{criteria}")));
                ("Saves the person as a lead, in place of what you saved before.".into(), [text("name", "Their name.")].into_iter().chain(details).chain(met).collect())
            }
            ConnectionList => ("Lists the Salesforce connections, with their ceilings.".into(), Vec::new()),
            ConnectionDescribe => (
                "Gives the fields of an object that a connection's ceiling allows. With no object, lists the objects.".into(),
                vec![text("connectionId", "The connection."), text("object?", "An object's API name.")],
            ),
            AgentDraft => return ("Makes a draft agent that belongs to the person, or changes one. Gives its problems.".into(), Sketch::schemas()[0].take()),
            ScenarioCreate => ("Adds a scenario to a draft agent.".into(), vec![text("agentId", "The agent."), ("scenario".into(), Sketch::schemas()[1].take())]),
            WebRequest | ModelAsk => Default::default(),
        };
        (description, object_of(properties))
    }
}

fn describe_code(standing: &Standing) -> String {
    let (document, is_known) = (&standing.document, !standing.conversation.context.is_visitor);
    let secrets: Vec<String> = document
        .secrets
        .iter()
        .filter(|secret| secret.enabled)
        .map(|secret| format!("{} ({})", secret.name, secret.description.as_deref().unwrap_or("a secret")))
        .collect();
    let parts = [
        (true, CODE.to_owned()),
        (standing.has(Tool::FileGeneration), "The person can download each file that it writes, and each that ambit.create_file(name, rows=, text=, chart=) makes. Use that for spreadsheets.".into()),
        (standing.has(Tool::AiCode), "ambit.ask(prompt) asks a model.".into()),
        (is_known && !document.allowed_hosts.is_empty(), format!("ambit.request(method, url, headers, body) reaches {}.", document.allowed_hosts.join(", "))),
        (is_known && !secrets.is_empty(), format!("Its environment has {}.", secrets.join(", "))),
        (!document.python_packages.is_empty(), format!("It can import {}.", document.python_packages.join(", "))),
    ];
    parts.into_iter().filter_map(|(holds, part)| holds.then_some(part)).collect::<Vec<_>>().join(" ")
}
