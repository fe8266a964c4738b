use std::sync::{Arc, LazyLock, RwLock};
use std::time::Duration;

use async_graphql::parser::types::{ServiceDocument, TypeKind, TypeSystemDefinition};
use eventsource_stream::Eventsource;
use futures::StreamExt;
use futures::stream::BoxStream;
use reqwest::multipart::{Form, Part};

use super::{Agent, Value, each, eventually, json, text, with};

pub const RUN: &str = "id status stopReason error reply costUsd flags sources { fileName page } steps { model purpose estimated error costUsd } \
    toolCalls { tool arguments outcome result wouldAsk } pendingApprovals { id risk changes { before after } }";
const EVENT: &str = "__typename cursor ... on TextDelta { text } ... on MessageAdded { message { author text } } \
    ... on ToolFinished { call { tool outcome result } } ... on ActionRequested { action arguments } ... on RunEnded { run { status } }";

pub static SCHEMA: LazyLock<ServiceDocument> =
    LazyLock::new(|| async_graphql::parser::parse_schema(ambit_graphql::schema_text()).unwrap());
static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).tls_certs_only([]).build().unwrap()
});

pub fn http() -> &'static reqwest::Client {
    &HTTP
}

pub fn fields_of(name: &str) -> &'static [async_graphql::Positioned<async_graphql::parser::types::FieldDefinition>] {
    let found = SCHEMA.definitions.iter().find_map(|definition| match definition {
        TypeSystemDefinition::Type(kind) if kind.node.name.node == name => Some(&kind.node.kind),
        _ => None,
    });
    if let Some(TypeKind::Object(object)) = found { &object.fields } else { &[] }
}

/// Writes the operation for one root field, with a variable for each argument that is given.
pub fn operation(field: &str, arguments: &Value, selection: &str) -> Value {
    let mut roots = ["Query", "Mutation", "Subscription"].into_iter();
    let found =
        roots.find_map(|root| Some((root, &fields_of(root).iter().find(|known| known.node.name.node == field)?.node)));
    let (root, definition) = found.unwrap_or_else(|| panic!("there is no root field {field}"));
    let kind = |name: &String| {
        definition.arguments.iter().find(|known| known.node.name.node == **name).unwrap().node.ty.to_string()
    };
    let list = |item: &dyn Fn(&String) -> String| {
        let items: Vec<String> = arguments.as_object().unwrap().keys().map(item).collect();
        if items.is_empty() { String::new() } else { format!("({})", items.join(", ")) }
    };
    let selection = if root == "Mutation" {
        format!("{selection} userErrors {{ code message field }}")
    } else {
        selection.to_owned()
    };
    let selection = if selection.is_empty() { selection } else { format!("{{ {selection} }}") };
    let (declared, passed) =
        (list(&|name| format!("${name}: {}", kind(name))), list(&|name| format!("{name}: ${name}")));
    json!({"query": format!("{}{declared} {{ it: {field}{passed} {selection} }}", root.to_lowercase()), "variables": arguments})
}

/// The code of a response's first error of either kind, or `OK`.
pub fn code_of(response: &Value) -> String {
    let code = response["errors"][0]["extensions"]["code"]
        .as_str()
        .or(response["data"]["it"]["userErrors"][0]["code"].as_str());
    code.unwrap_or("OK").to_owned()
}

#[derive(Clone)]
pub struct Client {
    url: Arc<RwLock<String>>,
    pub token: String,
}

pub struct Events(BoxStream<'static, Value>);

impl Client {
    pub fn new(url: Arc<RwLock<String>>, token: &str) -> Self {
        Self { url, token: token.to_owned() }
    }

    pub fn holding(&self, token: &Value) -> Self {
        Self::new(self.url.clone(), &text(token))
    }

    pub fn post(&self) -> reqwest::RequestBuilder {
        http().post(format!("{}/graphql", self.url.read().unwrap())).bearer_auth(&self.token)
    }

    pub fn request(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        http().request(method, format!("{}{path}", self.url.read().unwrap())).bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> reqwest::Response {
        self.request(reqwest::Method::GET, path).send().await.unwrap()
    }

    /// One tool call in a new conversation, as the run records it.
    pub async fn used(&self, agent: &Agent, tool: &str, arguments: Value) -> Value {
        self.ask(agent, &super::call(tool, arguments)).await["toolCalls"][0].take()
    }

    /// What has been said in a conversation.
    pub async fn transcript(&self, conversation: &str) -> Value {
        self.ok("conversation", json!({ "id": conversation }), "messages { nodes { author text } }").await["messages"]["nodes"].take()
    }

    pub async fn attempt(&self, field: &str, arguments: Value, selection: &str) -> reqwest::Result<Value> {
        self.post().json(&operation(field, &arguments, selection)).send().await?.json().await
    }

    pub async fn ok(&self, field: &str, arguments: Value, selection: &str) -> Value {
        let mut response = self.attempt(field, arguments, selection).await.unwrap();
        assert_eq!(code_of(&response), "OK", "{field}: {response}");
        response["data"]["it"].take()
    }

    pub async fn id(&self, field: &str, arguments: Value, selection: &str) -> String {
        text(&self.ok(field, arguments, selection).await[selection.split(' ').next().unwrap()]["id"])
    }

    pub async fn code(&self, field: &str, arguments: Value) -> String {
        code_of(&self.attempt(field, arguments, "__typename").await.unwrap())
    }

    /// The field path of each user error.
    pub async fn faults(&self, field: &str, arguments: Value) -> Vec<String> {
        let response = self.attempt(field, arguments, "").await.unwrap();
        response["data"]["it"]["userErrors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|error| each(&error["field"], "").replace(' ', "."))
            .collect()
    }

    pub async fn send_file(&self, operation: Value, path: &str, name: &str, bytes: &[u8]) -> Value {
        let form = Form::new()
            .text("operations", operation.to_string())
            .text("map", json!({"0": [format!("variables.{path}")]}).to_string());
        let form = form.part("0", Part::bytes(bytes.to_vec()).file_name(name.to_owned()));
        self.post().multipart(form).send().await.unwrap().json().await.unwrap()
    }

    /// Uploads a searchable file, and gives it once it has been read.
    pub async fn upload(&self, version: &str, name: &str, bytes: impl AsRef<[u8]>) -> Value {
        let arguments = json!({"versionId": version, "file": null, "searchable": true, "live": true});
        let response =
            self.send_file(operation("knowledgeFileUpload", &arguments, ""), "file", name, bytes.as_ref()).await;
        assert_eq!(code_of(&response), "OK", "{response}");
        let mut file = Value::Null;
        eventually("the file was read", async || {
            let files = self
                .ok("version", json!({ "id": version }), "knowledgeFiles { id name status reason downloadPath }")
                .await;
            file =
                files["knowledgeFiles"].as_array().unwrap().iter().find(|file| file["name"] == name).unwrap().clone();
            file["status"] != "INDEXING"
        })
        .await;
        file
    }

    pub async fn draft(&self, input: Value) -> Agent {
        let made = self
            .ok(
                "agentCreate",
                json!({"input": with(json!({"name": "Helper"}), input)}),
                "agent { id latestVersion { id } }",
            )
            .await;
        Agent { id: text(&made["agent"]["id"]), version: text(&made["agent"]["latestVersion"]["id"]) }
    }

    pub async fn agent(&self, patch: Value) -> Agent {
        self.agent_with(json!({}), patch).await
    }

    pub async fn agent_with(&self, input: Value, patch: Value) -> Agent {
        let agent = self.draft(input).await;
        self.edit(&agent, patch).await;
        self.ok("versionDeploy", json!({ "id": agent.version }), "").await;
        agent
    }

    pub async fn edit(&self, agent: &Agent, patch: Value) {
        self.ok("versionUpdate", json!({"id": agent.version, "patch": patch, "live": true}), "").await;
    }

    pub async fn problems(&self, agent: &Agent) -> String {
        each(&self.ok("version", json!({ "id": agent.version }), "problems { code }").await["problems"], "/code")
    }

    /// A new user of this caller's organization, and their id.
    pub async fn user(&self, role: &str) -> (Self, String) {
        let id = self.id("userCreate", json!({"input": {"name": role, "role": role}}), "user { id }").await;
        (self.key(json!({ "userId": id })).await, id)
    }

    pub async fn key(&self, input: Value) -> Self {
        self.holding(
            &self.ok("apiKeyCreate", json!({"input": with(json!({"label": "test"}), input)}), "secret").await["secret"],
        )
    }

    pub async fn share(&self, agent: &Agent, grantee: Value, role: &str) -> String {
        self.id("shareCreate", json!({"agentId": agent.id, "grantee": grantee, "role": role}), "share { id }").await
    }

    /// Opens an agent to the public, and gives a visitor.
    pub async fn open_to_visitors(&self, agent: &Agent, rules: Value) -> Self {
        self.ok("agentUpdate", json!({"id": agent.id, "patch": {"monthlyLimitUsd": 5}}), "").await;
        let opened = self
            .ok(
                "agentSetPublicAccess",
                json!({"id": agent.id, "public": true, "visitors": rules}),
                "agent { publicKey }",
            )
            .await;
        self.holding(&opened["agent"]["publicKey"])
    }

    pub async fn start(&self, agent: &Agent, more: Value) -> String {
        self.start_with_token(agent, more).await.0
    }

    pub async fn start_with_token(&self, agent: &Agent, more: Value) -> (String, Self) {
        let started = self
            .ok(
                "conversationStart",
                json!({"input": with(json!({ "agentId": agent.id }), more)}),
                "conversation { id } token",
            )
            .await;
        (text(&started["conversation"]["id"]), self.holding(&started["token"]))
    }

    pub async fn send(&self, conversation: &str, message: &str) -> String {
        self.id("messageSend", json!({"conversationId": conversation, "text": message}), "run { id }").await
    }

    /// The run once it has ended or is waiting.
    pub async fn settled(&self, id: &str) -> Value {
        let mut run = Value::Null;
        eventually("the run settled", async || {
            run = self.ok("run", json!({ "id": id }), RUN).await;
            let waits = run["status"] == "WAITING" && run["pendingApprovals"] != json!([]);
            waits || !["QUEUED", "RUNNING", "WAITING"].contains(&run["status"].as_str().unwrap())
        })
        .await;
        run
    }

    pub async fn say(&self, conversation: &str, message: &str) -> Value {
        self.settled(&self.send(conversation, message).await).await
    }

    /// One message in a new conversation.
    pub async fn ask(&self, agent: &Agent, message: &str) -> Value {
        self.ask_with(agent, json!({}), message).await
    }

    pub async fn ask_with(&self, agent: &Agent, more: Value, message: &str) -> Value {
        self.say(&self.start(agent, more).await, message).await
    }

    pub async fn subscribe(&self, field: &str, arguments: Value, selection: &str) -> Events {
        let response = self
            .post()
            .header("accept", "text/event-stream")
            .json(&operation(field, &arguments, selection))
            .send()
            .await
            .unwrap();
        if !response.status().is_success() {
            return Events(futures::stream::iter([response.json().await.unwrap()]).boxed());
        }
        let events = response
            .bytes_stream()
            .eventsource()
            .take_while(|event| std::future::ready(event.as_ref().is_ok_and(|event| event.event == "next")));
        Events(events.map(|event| serde_json::from_str(&event.unwrap().data).unwrap()).boxed())
    }

    pub async fn run_events(&self, run: &str, after: &Value) -> Events {
        self.subscribe("runEvents", json!({"runId": run, "after": after}), EVENT).await
    }

    pub async fn conversation_events(&self, conversation: &str) -> Events {
        self.subscribe("conversationEvents", json!({ "conversationId": conversation }), EVENT).await
    }
}

impl Events {
    pub async fn response(&mut self) -> Option<Value> {
        tokio::time::timeout(Duration::from_secs(60), self.0.next()).await.expect("no event came")
    }

    pub async fn next(&mut self) -> Option<Value> {
        let mut response = self.response().await?;
        assert_eq!(code_of(&response), "OK", "{response}");
        Some(response["data"]["it"].take())
    }

    pub async fn until(&mut self, kind: &str) -> Value {
        loop {
            let event = self.next().await.unwrap_or_else(|| panic!("no {kind} came"));
            if event["__typename"] == kind {
                return event;
            }
        }
    }

    pub async fn rest(mut self) -> Value {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events.into()
    }
}

/// What a client shows that adds each delta to `shown`, and starts again at a reset.
pub fn streamed(shown: &str, events: &Value) -> String {
    let add = |shown: String, event: &Value| {
        if event["__typename"] == "TextReset" {
            String::new()
        } else {
            shown + event["text"].as_str().unwrap_or_default()
        }
    };
    events.as_array().unwrap().iter().fold(shown.to_owned(), add)
}
