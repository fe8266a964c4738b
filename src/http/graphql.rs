//! `POST /graphql`: JSON or multipart in, and JSON or server-sent events out.

use ambit_service::access::Caller;
use async_graphql::http::{MultipartOptions, receive_body};
use async_graphql::{ParseRequestError, Request};
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::caller::Authenticated;
use super::{App, LARGEST_BODY, Refusal};

/// An export carries several files in one, so a user's upload may be this many files large.
const FILES_IN_A_BUNDLE: u64 = 4;
/// Each part takes an open file.
const MOST_PARTS: usize = 32;

pub(super) async fn post(
    app: App,
    Authenticated(caller): Authenticated,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let request = match text(header::CONTENT_TYPE) {
        kind if kind.starts_with("multipart/") => {
            Box::pin(multipart(&app, &caller, kind, super::declared_length(&headers), body)).await?
        }
        _ => serde_json::from_slice(&super::read_body(&headers, body, LARGEST_BODY).await?)
            .map_err(|error| Refusal::malformed(format!("The body is not a GraphQL request in JSON: {error}.")))?,
    };
    // The key may have been revoked while the body was on its way.
    let caller = app.service.reauthenticate(&caller).await?;
    if !text(header::ACCEPT).contains("text/event-stream") {
        let response = app.api.execute(caller, request).await;
        return Ok(overload(&response).unwrap_or_else(|| axum::Json(response).into_response()));
    }
    // A refusal comes at once, and can then still be a status.
    let mut responses = app.api.stream(caller, request).fuse();
    let first = responses.next().now_or_never().flatten();
    if let Some(refusal) = first.as_ref().and_then(overload) {
        return Ok(refusal);
    }
    let events = stream::iter(first)
        .chain(responses)
        .map(|response| serde_json::to_string(&response).map(|json| Event::default().event("next").data(json)));
    // Empty data would write no line, and a browser drops an event that has none.
    let end = stream::once(async { Ok(Event::default().event("complete").data(" ")) });
    Ok(([("x-accel-buffering", "no")], Sse::new(events.chain(end)).keep_alive(KeepAlive::default())).into_response())
}

/// A 429, if the whole operation was turned away. Where a part of it was done, sending it again would not be safe.
fn overload(response: &async_graphql::Response) -> Option<Response> {
    use async_graphql::Value;
    let Value::Number(seconds) = response.errors.first()?.extensions.as_ref()?.get("retryAfter")? else { return None };
    let headers = [(header::RETRY_AFTER, seconds.to_string())];
    (response.data == Value::Null)
        .then(|| (StatusCode::TOO_MANY_REQUESTS, headers, axum::Json(response)).into_response())
}

/// Files go to temporary files as they arrive, and never sit in memory.
async fn multipart(
    app: &App,
    caller: &Caller,
    content_type: &str,
    length: usize,
    body: Body,
) -> Result<Request, Refusal> {
    let files = if caller.user().is_some() { FILES_IN_A_BUNDLE } else { 1 };
    let limit = usize::try_from(app.service.limits.file_bytes.saturating_mul(files))
        .unwrap_or(usize::MAX)
        .saturating_add(LARGEST_BODY);
    if length > limit {
        return Err(Refusal::too_large(limit));
    }
    let boundary = content_type
        .split_once("boundary=")
        .map_or("", |(_, rest)| rest.split(';').next().unwrap_or(rest).trim_matches('"'));
    let (delimiter, mut parts) = (memchr::memmem::Finder::new(&format!("\r\n--{boundary}")).into_owned(), 0);
    let chunks = body.into_data_stream().map_err(std::io::Error::other).and_then(move |chunk| {
        parts += delimiter.find_iter(&chunk).count();
        std::future::ready(if parts > MOST_PARTS {
            Err(std::io::Error::other("it has too many parts"))
        } else {
            Ok(chunk)
        })
    });
    let options = MultipartOptions::default().max_file_size(limit).max_num_files(1);
    let request =
        receive_body(Some(content_type), chunks.into_async_read(), options).await.map_err(|error| match error {
            ParseRequestError::PayloadTooLarge => Refusal::too_large(limit),
            ParseRequestError::Io(error) => ambit_service::Error::from(error).into(),
            other => Refusal::malformed(format!("The body is not a GraphQL multipart request: {other}.")),
        })?;
    let is_small =
        request.query.len() + serde_json::to_vec(&request.variables).map_or(0, |json| json.len()) <= LARGEST_BODY;
    if is_small { Ok(request) } else { Err(Refusal::too_large(LARGEST_BODY)) }
}
