use futures::{SinkExt, StreamExt};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::support::*;

struct Socket(tokio_tungstenite::WebSocketStream<tokio_tungstenite::MaybeTlsStream<tokio::net::TcpStream>>);

impl Socket {
    /// Also gives the answer to `connection_init`.
    async fn open(app: &App, token: &str) -> (Self, Value) {
        let mut request = (app.server.url().replace("http", "ws") + "/graphql").into_client_request().unwrap();
        request.headers_mut().insert("sec-websocket-protocol", "graphql-transport-ws".parse().unwrap());
        let mut socket = Self(tokio_tungstenite::connect_async(request).await.unwrap().0);
        socket.send(json!({"type": "connection_init", "payload": {"token": token}})).await;
        let answer = socket.next().await;
        (socket, answer)
    }

    async fn send(&mut self, message: Value) {
        self.0.send(Message::text(message.to_string())).await.unwrap();
    }

    async fn next(&mut self) -> Value {
        match self.0.next().await.unwrap().unwrap() {
            Message::Close(frame) => json!({"closed": u16::from(frame.unwrap().code)}),
            message => serde_json::from_str(message.to_text().unwrap()).unwrap(),
        }
    }
}

#[tokio::test]
async fn bad_requests_get_clear_errors_and_the_server_goes_on() {
    let app = App::start().await;
    let query = |text: String| json!({ "query": text }).to_string();
    let bomb: String = (0..25).map(|n| format!("fragment f{n} on Query {{ ...f{0} ...f{0} }} ", n + 1)).collect();
    let pages = "{ agents(first: 100) { nodes { versions(first: 100) { nodes { revisions(first: 100) { nodes { number } } } } } } }";
    let cases = [
        ("{not json".to_owned(), 400, "not a GraphQL request"),
        (format!("{{\"query\": \"{{ x }}\", \"variables\": {{\"a\": {}", "[".repeat(100_000)), 400, "recursion limit"),
        (query(format!("{}{}", "{ a ".repeat(50_000), "}".repeat(50_000))), 200, "nested too deep"),
        (query(format!("{{ agent(id: {}) {{ id }} }}", "[".repeat(100_000))), 200, "nested too deep"),
        (
            query(format!(
                "{{ agent(id: \"x\") {{ {} id {} }} }}",
                "latestVersion { agent { ".repeat(12),
                "} }".repeat(12)
            )),
            200,
            "nested too deep",
        ),
        (query(format!("{{ ...f0 }} {bomb} fragment f25 on Query {{ __typename }}")), 200, "more than 2000 fields"),
        (query("{ ...a } fragment a on Query { ...a }".into()), 200, "include each other"),
        (query(pages.into()), 200, "too complex"),
        (query("{ agents(first: 101) { nodes { id } } }".into()), 200, "0 to 100"),
        (query("{ agents(after: \"x\") { nodes { id } } }".into()), 200, "not a cursor"),
    ];
    for (body, status, message) in cases {
        let response = app.owner.post().body(body).send().await.unwrap();
        assert_eq!(response.status(), status, "{message}");
        let error = response.json::<Value>().await.unwrap()["errors"][0].take();
        assert_has(&error["message"], message);
        assert_has(&error["extensions"]["requestId"], "req_");
    }
    let oversized = app
        .owner
        .post()
        .header("content-length", 3 << 20)
        .body(reqwest::Body::wrap_stream(futures::stream::pending::<std::io::Result<String>>()));
    assert_eq!(oversized.send().await.unwrap().status(), 413);
    for token in ["", "amb_key_wrong", "amb_chat_wrong", "amb_public_wrong", "a.b.c"] {
        assert_eq!(app.server.client(token).post().body("{}").send().await.unwrap().status(), 401, "{token}");
    }
    let agent = app.owner.draft(json!({"name": "{ \" { [ # ".repeat(9)})).await;
    assert_eq!(
        app.owner.code("knowledgeFileUpload", json!({"versionId": agent.version, "file": "#__graphql_file__:7"})).await,
        "INVALID"
    );
}

#[tokio::test]
async fn a_websocket_streams_a_run_and_stops_with_its_key() {
    let app = App::start().await;
    assert_eq!(Socket::open(&app, "amb_key_wrong").await.1, json!({"closed": 4403}));
    let (agent, made) = (
        app.owner.agent(json!({})).await,
        app.owner.ok("apiKeyCreate", json!({"input": {"label": "k"}}), "secret apiKey { id }").await,
    );
    let (conversation, browser) = app.owner.holding(&made["secret"]).start_with_token(&agent, json!({})).await;
    let (mut socket, answer) = Socket::open(&app, &browser.token).await;
    assert_eq!(answer["type"], "connection_ack");
    let follow = operation("conversationEvents", &json!({ "conversationId": conversation }), "__typename");
    socket.send(json!({"type": "subscribe", "id": "1", "payload": follow})).await;
    browser.send(&conversation, "hi").await;
    let mut kinds = Vec::new();
    while kinds.last().is_none_or(|kind| kind != "RunEnded") {
        kinds.push(text(&socket.next().await["payload"]["data"]["it"]["__typename"]));
    }
    kinds.dedup();
    assert_eq!(kinds, ["MessageAdded", "TextDelta", "MessageAdded", "RunEnded"]);

    app.owner.ok("apiKeyRevoke", json!({ "id": made["apiKey"]["id"] }), "").await;
    assert_eq!(code_of(&socket.next().await["payload"]), "UNAUTHENTICATED");
    assert_eq!(socket.next().await["type"], "complete");
    socket.send(json!({"type": "subscribe", "id": "2", "payload": {"query": "{ viewer { kind } }"}})).await;
    assert_eq!(code_of(&socket.next().await["payload"]), "UNAUTHENTICATED");
}

#[tokio::test]
async fn a_subscriber_resumes_from_any_cursor() {
    let (app, latch) = (App::start().await, Latch::default());
    let words: Vec<String> = (0..1000).map(|n| format!("wörd{n} ")).collect();
    let frames = |words: &[String]| words.iter().map(|text| word(text)).collect::<Vec<_>>();
    app.model.first([whole([frames(&words[..500]), vec![Frame::Wait(latch.clone())], frames(&words[500..])].concat())]);
    let agent = app.owner.agent(json!({})).await;
    let run = app.owner.send(&app.owner.start(&agent, json!({})).await, "hi").await;
    let (mut events, mut shown, mut cursor) =
        (app.owner.run_events(&run, &Value::Null).await, String::new(), Value::Null);
    while !shown.contains("wörd499") {
        let mut event = events.until("TextDelta").await;
        (shown, cursor) = (shown + &text(&event["text"]), event["cursor"].take());
    }
    drop(events);
    let resumed = app.owner.run_events(&run, &cursor).await;
    latch.open();
    assert_eq!(streamed(&shown, &resumed.rest().await), words.concat());
    assert_eq!(streamed(&shown, &app.owner.run_events(&run, &cursor).await.rest().await), words.concat());

    let all = app.owner.run_events(&run, &Value::Null).await.rest().await;
    assert_eq!(each(&all, "/__typename"), "MessageAdded TextDelta MessageAdded RunEnded");
    for (at, event) in all.as_array().unwrap().iter().enumerate() {
        assert_eq!(
            app.owner.run_events(&run, &event["cursor"]).await.rest().await,
            json!(all.as_array().unwrap()[at + 1..])
        );
    }
    assert_eq!(code_of(&app.owner.run_events(&run, &"9.0.0".into()).await.response().await.unwrap()), "INVALID");
}

#[tokio::test]
async fn pages_may_call_only_from_listed_origins() {
    let app = App::start().await;
    let from = async |origin: &str| {
        app.owner.post().header("origin", origin).json(&json!({"query": "{ viewer { kind } }"})).send().await.unwrap()
    };
    assert_eq!(from("https://app.example").await.status(), 403);
    assert_eq!(from(&app.server.url()).await.status(), 200);
    assert_eq!(
        app.owner.faults("organizationUpdate", json!({"patch": {"allowedOrigins": ["https://*.example"]}})).await,
        ["patch.allowedOrigins.0"]
    );
    app.owner.ok("organizationUpdate", json!({"patch": {"allowedOrigins": ["https://App.example/"]}}), "").await;
    assert_eq!(from("https://app.example").await.headers()["access-control-allow-origin"], "https://app.example");
}

#[tokio::test]
async fn deep_context_is_refused_and_a_long_search_finds_nothing() {
    let app = App::start().await;
    let agent = app.owner.agent(json!({})).await;
    let deep = (0..40).fold(json!(1), |inner, _| json!({ "a": inner }));
    assert_eq!(
        app.owner.code("conversationStart", json!({"input": {"agentId": agent.id, "hostContext": deep}})).await,
        "LIMIT_REACHED"
    );
    assert_eq!(
        app.owner.ok("agents", json!({"search": "_".repeat(100_000)}), "nodes { id }").await["nodes"],
        json!([])
    );
}

#[tokio::test]
async fn an_argument_whose_variable_is_left_out_takes_its_default() {
    let app = App::start().await;
    let agent = app.owner.draft(json!({})).await;
    let query = "mutation ($id: ID!, $live: Boolean, $profile: String) {
        it: versionUpdate(id: $id, live: $live, patch: {maxSteps: 3, profile: $profile}) { version { maxSteps } } }";
    let response = app.owner.post().json(&json!({"query": query, "variables": {"id": agent.version}})).send().await;
    assert_eq!(response.unwrap().json::<Value>().await.unwrap()["data"]["it"], json!({"version": {"maxSteps": 3}}));
}
