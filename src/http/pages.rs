//! What is served besides the API: GraphiQL, the chat page, downloads, and the end of a sign-in.

use std::sync::Arc;

use ambit_service::desk::Export;
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::caller::Authenticated;
use super::{App, Refusal, Shared};

const POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'";

pub(super) fn graphiql() -> Router<Arc<Shared>> {
    let packed = |kind, bytes: &'static [u8]| get(([(CONTENT_TYPE, kind), (CONTENT_ENCODING, "gzip")], bytes));
    let page = (
        [(CONTENT_TYPE, "text/html; charset=utf-8"), (CONTENT_SECURITY_POLICY, POLICY)],
        include_str!("../../web/graphiql/index.html"),
    );
    Router::new()
        .route("/", get(Redirect::temporary("/graphiql")))
        .route("/graphiql", get(page))
        .route(
            "/graphiql/graphiql.js",
            packed("text/javascript; charset=utf-8", include_bytes!("../../web/graphiql/graphiql.js.gz")),
        )
        .route(
            "/graphiql/graphiql.css",
            packed("text/css; charset=utf-8", include_bytes!("../../web/graphiql/graphiql.css.gz")),
        )
}

pub(super) fn chat() -> Router<Arc<Shared>> {
    let asset = |kind, text: &'static str| get(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=300")], text));
    let script = |text| asset("text/javascript; charset=utf-8", text);
    Router::new()
        .route("/chat/{agent_id}", get(chat_page))
        .route("/chat/embed.js", script(include_str!("../../web/chat/dist/embed.js")))
        .route("/chat/assets/chat.js", script(include_str!("../../web/chat/dist/chat.js")))
        .route("/chat/assets/chat.css", asset("text/css; charset=utf-8", include_str!("../../web/chat/dist/chat.css")))
}

async fn chat_page(app: App, Path(agent_id): Path<String>) -> Result<Response, Refusal> {
    // A host may hold marks that would end the directive.
    let origins =
        app.service.framing_origins(&agent_id).await?.into_iter().filter(|origin| !origin.contains([';', ',', '\'']));
    let policy = format!(
        "default-src 'self'; img-src 'self' https: blob: data:; base-uri 'none'; frame-ancestors 'self' {}",
        origins.collect::<Vec<_>>().join(" ")
    );
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, policy.trim_end()),
        (REFERRER_POLICY, "no-referrer"),
    ];
    Ok((headers, include_str!("../../web/chat/index.html")).into_response())
}

/// Always as an attachment, so that an uploaded page never runs under this server's origin.
fn attachment(name: &str, kind: &str, body: Body) -> Response {
    let disposition = format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    ([(CONTENT_TYPE, kind), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CONTENT_DISPOSITION, &disposition)], body)
        .into_response()
}

pub(super) async fn download(
    app: App,
    Authenticated(caller): Authenticated,
    Path(id): Path<String>,
) -> Result<Response, Refusal> {
    let (name, content) = match id.starts_with("doc_") {
        true => app.service.download_from_conversation(&caller, &id).await?,
        false => app.service.download(&caller, &id).await.map(|(name, path)| (name, Ok(path)))?,
    };
    let body = match content {
        Ok(path) => {
            let file = tokio::fs::File::open(path).await.map_err(ambit_service::Error::from)?;
            Body::from_stream(tokio_util::io::ReaderStream::with_capacity(file, 1 << 16))
        }
        Err(draft) => draft.into(),
    };
    Ok(attachment(&name, "application/octet-stream", body))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct OfAgent {
    agent_id: Option<String>,
}

pub(super) async fn export(
    app: App,
    Authenticated(caller): Authenticated,
    Path(kind): Path<Export>,
    Query(of): Query<OfAgent>,
) -> Result<Response, Refusal> {
    let rows = Body::from_stream(app.service.export_csv(&caller, kind, of.agent_id).await?);
    Ok(attachment(&format!("{kind:?}.csv").to_lowercase(), "text/csv; charset=utf-8", rows))
}

#[derive(Deserialize)]
pub(super) struct Callback {
    state: Option<String>,
    code: Option<String>,
    error_description: Option<String>,
}

/// Plain text, since a person reads it and part of it comes from the address.
pub(super) async fn signed_in(app: App, Path(kind): Path<String>, Query(callback): Query<Callback>) -> Response {
    let result = match callback.state.zip(callback.code) {
        Some((state, code)) if kind == "service" => app.service.finish_service_sign_in(&state, code).await,
        Some((state, code)) => app.service.finish_sign_in(&state, code).await,
        None => Err(ambit_service::FaultCode::Invalid
            .because(format!("It gave no code: {:.200}", callback.error_description.unwrap_or_default()))),
    };
    let nosniff = [(X_CONTENT_TYPE_OPTIONS, "nosniff")];
    match result.map_err(Refusal::from) {
        Ok(label) => (nosniff, format!("{label} is connected. You can close this window.")).into_response(),
        Err(refusal) => (refusal.status, nosniff, format!("The sign-in failed. {}", refusal.message)).into_response(),
    }
}
