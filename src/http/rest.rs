//! `/v1`: flat routes for Flows and other callers that cannot speak GraphQL. `openapi.json` describes them.

use std::sync::Arc;
use std::time::Duration;

use ambit_graphql::describe_error;
use ambit_service::access::Caller;
use ambit_service::document::{Field, FieldType};
use ambit_service::runs::{ConversationInput, Event, Happening, NewMessage, Outcome, Run, Started, Wishes};
use ambit_service::{Error, FaultCode, Page, Service};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::HeaderMap;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::StreamExt;
use futures::future::join_all;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::caller::Authenticated;
use super::{App, Refusal, Shared, read_body};

const MOST_REQUESTS: usize = 200;
/// Apex gives a callout 120 seconds.
const LONGEST_WAIT: u32 = 110;
const USUAL_WAIT: u32 = 30;
/// As much as Apex can send.
const LARGEST_BATCH: usize = 12 << 20;

type Answer = Result<Json<Value>, Refusal>;
type Id = Result<Path<String>, PathRejection>;

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/invocations", post(invoke))
        .route("/runs/{id}", get(poll))
        .route("/agents/{id}/threads", post(start_thread))
        .route("/threads/{id}/messages", post(send).get(messages))
        .route("/threads/{id}/stream", get(stream))
        .route("/openapi.json", get(description))
}

/// The caller as they stand once the body has arrived, and the body.
struct Sent<T>(Arc<Caller>, T);

impl<T: DeserializeOwned> FromRequest<Arc<Shared>> for Sent<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, shared: &Arc<Shared>) -> Result<Self, Refusal> {
        let (mut parts, body) = request.into_parts();
        let Authenticated(caller) = Authenticated::from_request_parts(&mut parts, shared).await?;
        let bytes = read_body(&parts.headers, body, LARGEST_BATCH).await?;
        let caller = shared.service.reauthenticate(&caller).await?;
        let object = serde_json::from_slice::<Map<String, Value>>(if bytes.is_empty() { b"{}" } else { &bytes });
        let body = object
            .and_then(T::deserialize)
            .map_err(|error| Refusal::malformed(format!("The body does not fit: {:.300}.", error.to_string())))?;
        Ok(Self(caller, body))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Batch {
    wait_seconds: Option<u32>,
    requests: Vec<Value>,
}

/// One shape serves every route that takes a message or starts a thread.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Invocation {
    agent_id: Option<String>,
    message: Option<String>,
    group_key: Option<String>,
    conversation_id: Option<String>,
    record_id: Option<String>,
    host_context: Option<Map<String, Value>>,
    idempotency_key: Option<String>,
    outputs: Option<Vec<Output>>,
    callback: Option<bool>,
    wait_seconds: Option<u32>,
}

#[derive(Deserialize)]
struct Output {
    name: String,
    #[serde(rename = "type")]
    kind: FieldType,
    description: Option<String>,
    choices: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    wait_seconds: Option<u32>,
    after: Option<String>,
}

/// A Flow sends an empty text for an input that was left blank.
fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

fn id_in(path: Id) -> Result<String, Refusal> {
    Ok(path.map_err(|error| Refusal::malformed(error.body_text()))?.0)
}

fn parameters_in(query: Result<Query<Parameters>, QueryRejection>) -> Result<Parameters, Refusal> {
    Ok(query.map_err(|error| Refusal::malformed(error.body_text()))?.0)
}

fn deadline(seconds: u32) -> Result<Instant, Error> {
    match seconds {
        ..=LONGEST_WAIT => Ok(Instant::now() + Duration::from_secs(seconds.into())),
        _ => Err(FaultCode::Invalid.because(format!("`waitSeconds` is from 0 to {LONGEST_WAIT}."))),
    }
}

pub(super) fn first_run(started: Started) -> Result<Run, Error> {
    started.run.ok_or_else(|| FaultCode::Invalid.because("Give a `message`."))
}

impl Invocation {
    fn start(self, wishes: Wishes) -> ConversationInput {
        let mut context = self.host_context.unwrap_or_default();
        context.extend(given(self.record_id).map(|id| ("sfdc_record_id".to_owned(), id.into())));
        let (group_key, idempotency_key) = (given(self.group_key), given(self.idempotency_key));
        ConversationInput {
            group_key,
            host_context: Some(context.into()),
            message: self.message,
            idempotency_key,
            fresh: true,
            wishes,
            ..Default::default()
        }
    }

    async fn accept(mut self, service: &Service, caller: &Arc<Caller>, wait_seconds: u32) -> Result<Run, Error> {
        let field = |Output { name, kind, description, choices }| Field {
            name,
            kind,
            description,
            choices: choices.unwrap_or_default(),
        };
        let outputs = self.outputs.take().into_iter().flatten().map(field).collect();
        let wishes = Wishes { outputs, callback_after: self.callback.filter(|wanted| *wanted).map(|_| wait_seconds) };
        let (text, agent_id) = (
            self.message.clone().ok_or_else(|| FaultCode::Invalid.because("Give a `message`."))?,
            given(self.agent_id.take()),
        );
        let Some(id) = given(self.conversation_id.take()) else {
            let permit = service
                .permit(caller, &agent_id.ok_or_else(|| FaultCode::Invalid.because("Give an `agentId`."))?)
                .await?;
            return first_run(service.start_conversation(&permit, self.start(wishes)).await?);
        };
        // These were fixed when the conversation started, so others would be ignored without a word.
        service.own_conversation(caller, &id).await?.check_is_about(
            agent_id.as_deref(),
            given(self.group_key),
            given(self.record_id.or_else(|| Some(self.host_context?.get("sfdc_record_id")?.as_str()?.to_owned()))),
        )?;
        service
            .send_message(
                caller,
                &id,
                NewMessage { text, idempotency_key: given(self.idempotency_key), wishes, files: Vec::new() },
            )
            .await
    }
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
    object
}

async fn wait_for(service: &Service, run: Run, deadline: Instant) -> Result<(Outcome, Value), Error> {
    let run = service.settled(run, deadline, true).await?;
    let (outcome, row, context) = (service.outcome(&run).await?, &run.row, run.sight.context()?);
    let result = json!({
        "runId": row.id, "conversationId": row.conversation_id, "recordId": context.1.get("sfdc_record_id").and_then(Value::as_str), "status": row.status,
        "reply": outcome.reply, "error": outcome.error, "errorCode": row.stop_reason, "outputs": outcome.outputs,
    });
    Ok((outcome, without_nulls(result)))
}

async fn invoke(app: App, Sent(caller, batch): Sent<Batch>) -> Answer {
    let (service, seconds) = (&app.service, batch.wait_seconds.unwrap_or(USUAL_WAIT));
    let deadline = deadline(seconds)?;
    if !(1..=MOST_REQUESTS).contains(&batch.requests.len()) {
        return Err(FaultCode::LimitReached.because(format!("A call takes 1 to {MOST_REQUESTS} requests.")).into());
    }
    // Messages for one conversation are taken in their order, and all others at once.
    let mut lanes: Vec<Vec<(usize, &Value)>> = Vec::new();
    for (at, request) in batch.requests.iter().enumerate() {
        let conversation = request["conversationId"].as_str().filter(|id| !id.is_empty());
        match lanes
            .iter_mut()
            .find(|lane| conversation.is_some() && lane[0].1["conversationId"].as_str() == conversation)
        {
            Some(lane) => lane.push((at, request)),
            None => lanes.push(vec![(at, request)]),
        }
    }
    let mut accepted: Vec<_> = join_all(lanes.into_iter().map(|lane| accept_in_order(service, &caller, lane, seconds)))
        .await
        .into_iter()
        .flatten()
        .collect();
    accepted.sort_by_key(|(at, _)| *at);
    let waits = accepted.into_iter().map(|(at, run)| result_of(service, &batch.requests[at], run, deadline));
    let (outcomes, results): (Vec<_>, Vec<_>) = join_all(waits).await.into_iter().unzip();
    let given: Vec<&Outcome> = outcomes.iter().flatten().filter(|outcome| !outcome.run.open).collect();
    service
        .cancel_callbacks(&given)
        .await
        .unwrap_or_else(|error| tracing::warn!("some results will also be called back: {error}"));
    Ok(Json(json!({ "results": results })))
}

async fn accept_in_order(
    service: &Service,
    caller: &Arc<Caller>,
    lane: Vec<(usize, &Value)>,
    seconds: u32,
) -> Vec<(usize, Result<Run, Error>)> {
    let mut runs = Vec::new();
    for (at, request) in lane {
        runs.push((
            at,
            match Invocation::deserialize(request) {
                Ok(invocation) => Box::pin(invocation.accept(service, caller, seconds)).await,
                Err(error) => {
                    Err(FaultCode::Invalid.because(format!("The request does not fit: {:.300}.", error.to_string())))
                }
            },
        ));
    }
    runs
}

async fn result_of(
    service: &Service,
    request: &Value,
    run: Result<Run, Error>,
    deadline: Instant,
) -> (Option<Outcome>, Value) {
    let mut result = match &run {
        // An accepted message is never reported as rejected, whatever goes wrong while waiting for it.
        Ok(run) => json!({"runId": run.row.id, "conversationId": run.row.conversation_id, "status": "RUNNING"}),
        Err(_) => json!({ "status": "REJECTED" }),
    };
    let error = match run {
        Ok(run) => match wait_for(service, run, deadline).await {
            Ok((outcome, result)) => return (Some(outcome), result),
            Err(error) => error,
        },
        Err(error) => error,
    };
    let (code, message, _) = describe_error(&error);
    let place =
        if let Error::Rejected(faults) = &error { faults.first().and_then(|fault| fault.field.as_ref()) } else { None };
    let place = place.map(|path| format!("{}: ", path.join(".").trim_start_matches("input."))).unwrap_or_default();
    (result["recordId"], result["error"], result["errorCode"], result["outputs"]) =
        (request["recordId"].as_str().into(), json!(place + &message), json!(code), json!([]));
    (None, without_nulls(result))
}

async fn poll(
    app: App,
    Authenticated(caller): Authenticated,
    id: Id,
    query: Result<Query<Parameters>, QueryRejection>,
) -> Answer {
    let deadline = deadline(parameters_in(query)?.wait_seconds.unwrap_or(0))?;
    Ok(Json(wait_for(&app.service, app.service.run(&caller, &id_in(id)?).await?, deadline).await?.1))
}

async fn start_thread(app: App, id: Id, Sent(caller, body): Sent<Invocation>) -> Answer {
    let input = Invocation { message: None, idempotency_key: None, ..body }.start(Wishes::default());
    let sight = app.service.start_conversation(&app.service.permit(&caller, &id_in(id)?).await?, input).await?.sight;
    let (token, expires_at) = app.service.token_for(&sight)?.unzip();
    Ok(Json(
        json!({"threadId": sight.conversation.row.id, "token": token, "tokenExpiresAt": expires_at.map(|at| at.utc())}),
    ))
}

async fn send(app: App, id: Id, Sent(caller, body): Sent<Invocation>) -> Answer {
    let deadline = deadline(body.wait_seconds.unwrap_or(USUAL_WAIT))?;
    let run = Invocation { conversation_id: Some(id_in(id)?), callback: None, ..body }
        .accept(&app.service, &caller, 0)
        .await?;
    Ok(Json(result_of(&app.service, &Value::Null, Ok(run), deadline).await.1))
}

async fn messages(
    app: App,
    Authenticated(caller): Authenticated,
    id: Id,
    query: Result<Query<Parameters>, QueryRejection>,
) -> Answer {
    let (sight, page) = (
        app.service.conversation(&caller, &id_in(id)?).await?,
        Page { first: Some(100), after: given(parameters_in(query)?.after) },
    );
    let paged = app.service.messages(&sight, false, &page).await?;
    let messages: Vec<Value> = paged
        .nodes
        .iter()
        .map(|it| json!({"id": it.id, "author": it.author, "text": it.text, "createdAt": it.created_at.utc()}))
        .collect();
    Ok(Json(without_nulls(json!({"messages": messages, "next": paged.end_cursor.filter(|_| paged.has_next_page)}))))
}

async fn stream(
    app: App,
    Authenticated(caller): Authenticated,
    id: Id,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let after = headers.get("last-event-id").and_then(|cursor| cursor.to_str().ok());
    let events =
        app.service.follow(app.service.conversation(&caller, &id_in(id)?).await?, None, after)?.map(
            |event| match event {
                Ok(event) => flat(event),
                Err(error) => {
                    sse::Event::default().event("error").json_data(json!({ "message": describe_error(&error).1 }))
                }
            },
        );
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

fn flat(Event { cursor, run, happening, .. }: Event) -> Result<sse::Event, axum::Error> {
    let (name, mut data) = match happening {
        Happening::TextDelta(text) => ("delta", json!({ "text": text })),
        Happening::TextReset => ("reset", json!({})),
        Happening::MessageAdded(message) => {
            ("message", json!({"id": message.id, "author": message.author, "text": message.text}))
        }
        Happening::ToolStarted(call) | Happening::ToolFinished(call) => {
            ("tool", json!({"tool": call.tool, "outcome": call.outcome}))
        }
        Happening::ApprovalRequested(id) => ("approval", json!({ "approvalId": id })),
        Happening::ActionRequested(action, arguments) => ("action", json!({"action": action, "arguments": arguments})),
        Happening::FileAdded(id) => ("file", json!({ "downloadPath": format!("/files/{id}") })),
        Happening::SecretRequested(name, description) => ("secret", json!({"name": name, "description": description})),
        Happening::RunEnded => ("end", json!({ "status": run.status })),
    };
    data["runId"] = run.id.as_str().into();
    sse::Event::default().id(cursor).event(name).json_data(without_nulls(data))
}

async fn description(app: App) -> Answer {
    let mut description: Value = serde_json::from_str(include_str!("openapi.json")).map_err(Error::from)?;
    description["servers"] = json!([{ "url": app.service.address_of("").as_str().trim_end_matches('/') }]);
    Ok(Json(description))
}
