//! The tools of a run, and how each is described to the model.

use std::cmp::Reverse;

use ambit_models::ToolSpec;
use ambit_salesforce::gate::Verb;
use ambit_service::document::{
    ActionProperty, CustomAction, HttpMethod, HttpTool, McpOperation, McpServer, PropertyType, Risk, SalesforceAction,
    Tool,
};
use ambit_service::runs::Standing;
use ambit_service::salesforce::Connector;
use ambit_service::{Error, Result};
use serde_json::{Value, json};

use super::builtin::Builtin;
use super::work::Effect;

pub(crate) struct Offer {
    pub name: String,
    pub kind: Kind,
    /// The model is not told of a tool that could only be refused, or that only scripts call.
    pub is_listed: bool,
    spec: Option<ToolSpec>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Knowledge,
    MemorySave,
    MemorySearch,
    Consult,
    Action(CustomAction),
    Query,
    Search,
    Describe,
    Dataset(String),
    Create,
    Update,
    Upsert,
    Delete,
    Automation(SalesforceAction),
    Builtin(Builtin),
    Http(HttpTool),
    Mcp(McpServer, McpOperation),
}

impl Kind {
    pub(super) fn effect(&self) -> Effect {
        match self {
            Self::Knowledge | Self::MemorySearch | Self::Query | Self::Search | Self::Describe | Self::Dataset(_) => {
                Effect::Read
            }
            Self::MemorySave | Self::Consult | Self::Action(_) => Effect::Inside,
            Self::Create | Self::Update | Self::Upsert | Self::Delete | Self::Automation(_) => Effect::Outside,
            Self::Builtin(tool) => tool.effect(),
            Self::Http(HttpTool { method: HttpMethod::Get, .. })
            | Self::Mcp(_, McpOperation { risk: Risk::Low, .. }) => Effect::Read,
            Self::Http(_) | Self::Mcp(..) => Effect::Outside,
        }
    }
}

/// What a run has to work with at one step.
pub(crate) struct Kit {
    /// `None` for an agent with no Salesforce tool. The error says why it cannot reach its org.
    pub(super) connector: Option<std::result::Result<Connector, String>>,
    pub(super) offers: Vec<Offer>,
}

impl Kit {
    pub async fn described(standing: &Standing) -> Result<Self> {
        Self::new(standing, true).await
    }

    pub(super) async fn new(standing: &Standing, describes: bool) -> Result<Self> {
        let (connector, mut offers) = (connector(standing).await?, Offers { all: Vec::new(), describes });
        add_own_tools(&mut offers, standing);
        let has_sandbox = standing.has(Tool::Code) && Box::pin(standing.has_sandbox()).await;
        // A tool that can add nothing costs tokens, and a small model picks it in place of the search.
        let has_more_to_read = standing.has(Tool::KnowledgeBase) && Box::pin(standing.has_more_to_read()).await?;
        Builtin::offer_all(&mut offers, standing, has_sandbox, has_more_to_read);
        add_outside_tools(&mut offers, standing);
        add_salesforce_tools(&mut offers, standing, connector.as_ref().and_then(|connector| connector.as_ref().ok()));
        Ok(Self { connector, offers: offers.all })
    }

    pub fn connector(&self) -> Option<&Connector> {
        self.connector.as_ref()?.as_ref().ok()
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        self.offers.iter().filter_map(|offer| offer.spec.clone()).collect()
    }
}

async fn connector(standing: &Standing) -> Result<Option<std::result::Result<Connector, String>>> {
    if !standing.has(Tool::SalesforceData) && !standing.has(Tool::SalesforceDescribe) {
        return Ok(None);
    }
    match Box::pin(standing.connector()).await {
        Err(error @ Error::Rejected(_)) => Ok(Some(Err(error.to_string()))),
        connector => Ok(Some(Ok(connector?))),
    }
}

pub(super) struct Offers {
    all: Vec<Offer>,
    describes: bool,
}

pub(super) type Properties = Vec<(String, Value)>;

/// Every property is required but those whose name ends in `?`.
pub(super) fn object_of(properties: Properties) -> Value {
    let required: Vec<&String> = properties.iter().map(|(name, _)| name).filter(|name| !name.ends_with('?')).collect();
    let described: Value =
        properties.iter().map(|(name, schema)| (name.trim_end_matches('?').to_owned(), schema.clone())).collect();
    json!({"type": "object", "properties": described, "required": required})
}

impl Offers {
    fn add(&mut self, is_listed: bool, name: &str, kind: Kind, description: &str, properties: Properties) {
        self.add_described(is_listed, name, kind, || (description.to_owned(), object_of(properties)));
    }

    pub fn add_described(
        &mut self,
        is_listed: bool,
        name: &str,
        kind: Kind,
        describe: impl FnOnce() -> (String, Value),
    ) {
        let spec = (is_listed && self.describes).then(describe).map(|(description, parameters)| ToolSpec {
            name: name.to_owned(),
            description,
            parameters,
        });
        self.all.push(Offer { name: name.to_owned(), kind, is_listed, spec });
    }
}

pub(super) fn text(name: &str, description: &str) -> (String, Value) {
    (name.to_owned(), json!({"type": "string", "description": description}))
}

pub(super) fn list(name: &str, items: &str, description: &str) -> (String, Value) {
    (name.to_owned(), json!({"type": "array", "items": {"type": items}, "description": description}))
}

fn declared(properties: &[ActionProperty]) -> Vec<(String, Value)> {
    let property = |property: &ActionProperty| {
        let mut schema = json!({ "type": format!("{:?}", property.kind).to_lowercase() });
        if property.kind == PropertyType::Array {
            schema["items"] = json!({ "type": "string" });
        }
        property.description.iter().for_each(|description| schema["description"] = description.as_str().into());
        (format!("{}{}", property.name, if property.required { "" } else { "?" }), schema)
    };
    properties.iter().map(property).collect()
}

fn add_own_tools(offers: &mut Offers, standing: &Standing) {
    let documents = standing.documents();
    if standing.has(Tool::KnowledgeBase) {
        let description = "Searches your files, and gives the best passages.";
        offers.add(
            true,
            "knowledge_search",
            Kind::Knowledge,
            description,
            vec![text("query", "Words that the passage would hold.")],
        );
    }
    if standing.has(Tool::MemoryStore) && standing.conversation.context.consultation.is_none() {
        offers.add(
            true,
            "memory_save",
            Kind::MemorySave,
            "Keeps a note for later.",
            vec![text("note", "One fact, in up to 500 characters.")],
        );
        offers.add(
            true,
            "memory_search",
            Kind::MemorySearch,
            "Searches your notes and earlier conversations.",
            vec![text("query", "Words to look for.")],
        );
    }
    let advisors = advisors(standing);
    if standing.has(Tool::ConsultAgent) && !advisors.is_empty() {
        let intro = "Asks another agent, which cannot see this conversation. The advisors:".to_owned();
        let description =
            advisors.iter().fold(intro, |all, advisor| format!("{all}\n- {}: {}", advisor.agent_id, advisor.when));
        let properties = vec![
            text("advisor", "The advisor's id."),
            text("question", "The question, with every detail that it needs."),
        ];
        offers.add(true, crate::advisors::TOOL, Kind::Consult, &description, properties);
    }
    let is_kept = |action: &&CustomAction| {
        documents.iter().all(|document| document.actions.iter().any(|other| other.enabled && other.name == action.name))
    };
    for action in standing
        .document
        .actions
        .iter()
        .filter(is_kept)
        .filter(|_| standing.conversation.context.consultation.is_none())
    {
        offers.add(
            true,
            &format!("action_{}", action.name),
            Kind::Action(action.clone()),
            &action.description,
            declared(&action.properties),
        );
    }
}

/// Only what the deployed revision has in just the same form, so that no run uses an address or a secret that was taken back.
fn add_outside_tools(offers: &mut Offers, standing: &Standing) {
    let (documents, is_visitor) = (standing.documents(), standing.conversation.context.is_visitor);
    for tool in standing.document.http_tools.iter().filter(|tool| tool.enabled && (tool.public || !is_visitor)) {
        if documents.iter().all(|document| document.http_tools.contains(tool)) {
            offers.add_described(true, &format!("http_{}", tool.name), Kind::Http(tool.clone()), || {
                (tool.description.clone(), tool.parameters.clone())
            });
        }
    }
    for server in standing.document.mcp_servers.iter().filter(|server| server.enabled && (server.public || !is_visitor))
    {
        for operation in
            server.operations.iter().filter(|_| documents.iter().all(|document| document.mcp_servers.contains(server)))
        {
            let kind = Kind::Mcp(
                McpServer {
                    operations: vec![operation.clone()],
                    name: server.name.clone(),
                    url: server.url.clone(),
                    headers: server.headers.clone(),
                    ..*server
                },
                operation.clone(),
            );
            offers.add_described(!standing.is_held(server, operation), &server.call_name(operation), kind, || {
                (operation.description.clone(), operation.parameters.clone())
            });
        }
    }
}

fn add_salesforce_tools(offers: &mut Offers, standing: &Standing, connector: Option<&Connector>) {
    if standing.has(Tool::SalesforceDescribe) {
        let description = "Gives an object's fields, picklist values, record types and validation rules. With no object, lists the objects.";
        offers.add(
            true,
            "salesforce_describe",
            Kind::Describe,
            description,
            vec![text("object?", "An object's API name.")],
        );
    }
    if standing.has(Tool::SalesforceData) {
        add_data_tools(offers, standing, connector);
    }
}

pub(super) fn advisors(standing: &Standing) -> Vec<&ambit_service::document::Advisor> {
    let is_kept = |id: &String| {
        standing
            .documents()
            .iter()
            .all(|document| document.advisors.iter().any(|other| other.enabled && other.agent_id == *id))
    };
    standing.document.advisors.iter().filter(|advisor| is_kept(&advisor.agent_id)).collect()
}

fn add_data_tools(offers: &mut Offers, standing: &Standing, connector: Option<&Connector>) {
    let can = |verb| connector.is_some_and(|connector| connector.has_verb(verb));
    let object = || text("object", "The object's API name.");
    let records = |description| list("records", "object", description);
    offers.add(
        true,
        "salesforce_query",
        Kind::Query,
        "Runs one SOQL query, and gives a table.",
        vec![text("soql", "The query.")],
    );
    let search = vec![text("text", "Words to find."), object(), list("fields?", "string", "Fields to show.")];
    offers.add(
        can(Verb::Read),
        "salesforce_search",
        Kind::Search,
        "Finds records that hold some words in any field.",
        search,
    );
    offers.add(
        can(Verb::Create),
        "salesforce_create",
        Kind::Create,
        "Creates records.",
        vec![object(), records("Each maps field names to values.")],
    );
    offers.add(
        can(Verb::Update),
        "salesforce_update",
        Kind::Update,
        "Changes records.",
        vec![object(), records("Each has its Id and the fields to change.")],
    );
    let upsert = vec![
        object(),
        text("externalId", "The external Id field to match by."),
        records("Each has that field and the fields to set."),
    ];
    offers.add(
        can(Verb::Create) && can(Verb::Update),
        "salesforce_upsert",
        Kind::Upsert,
        "Changes the records that match, and creates the rest.",
        upsert,
    );
    offers.add(
        can(Verb::Delete),
        "salesforce_delete",
        Kind::Delete,
        "Deletes records.",
        vec![object(), list("ids", "string", "Their Ids.")],
    );

    let context = &standing.conversation.context;
    let mut datasets: Vec<_> = standing
        .document
        .datasets
        .iter()
        .filter(|dataset| dataset.applies_in(&context.environment) && dataset.is_soql())
        .collect();
    datasets.sort_by_key(|dataset| Reverse(dataset.priority));
    for dataset in datasets {
        let words =
            dataset.description.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(5);
        let stem = format!("dataset_{:.48}", words.collect::<Vec<_>>().join("_").to_ascii_lowercase());
        let is_free = |name: &String| offers.all.iter().all(|offer| offer.name != *name);
        let name = [stem.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}_{number}")))
            .find(is_free)
            .unwrap_or(stem);
        offers.add(true, &name, Kind::Dataset(dataset.source.clone()), &dataset.description, Vec::new());
    }
    // A Flow is bounded by no grant, so no visitor gets one.
    let is_kept = |action: &&SalesforceAction| {
        standing
            .documents()
            .iter()
            .all(|document| document.salesforce_actions.iter().any(|other| other.path() == action.path()))
    };
    for action in standing.document.salesforce_actions.iter().filter(is_kept).filter(|_| !context.is_visitor) {
        let (name, is_listed) = (
            action.path().replace('/', "_").to_lowercase(),
            connector.is_some_and(|connector| connector.lists(action)),
        );
        offers.add(is_listed, &name, Kind::Automation(action.clone()), &action.description, declared(&action.inputs));
    }
}
