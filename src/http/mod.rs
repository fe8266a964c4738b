//! The HTTP routes.

mod caller;
mod graphql;
mod mcp;
mod observe;
mod pages;
mod rest;
mod socket;
mod triggers;

use std::sync::Arc;

use ambit_graphql::{Api, describe_error};
use ambit_service::{Error, Service};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde_json::json;

use crate::config::Config;

/// Of JSON, and of one WebSocket message.
const LARGEST_BODY: usize = 2 << 20;

const SLOWEST_BODY: std::time::Duration = std::time::Duration::from_secs(60);

struct Shared {
    service: Service,
    api: Api,
    public_origin: Option<String>,
    address_header: Option<String>,
    metrics_token: Option<String>,
}

type App = axum::extract::State<Arc<Shared>>;

pub fn routes(service: Service, config: &Config) -> Router {
    let public_origin = config.public_url.as_ref().map(|url| url.origin().ascii_serialization());
    let shared = Shared {
        api: Api::new(service.clone()),
        service,
        public_origin,
        address_header: config.client_address_header.clone(),
        metrics_token: config.telemetry.metrics_token.clone(),
    };
    Router::new()
        .route("/graphql", post(graphql::post).get(socket::upgrade))
        .route("/files/{id}", get(pages::download))
        .route("/exports/{kind}", get(pages::export))
        .route("/mcp/{agent_id}", axum::routing::any(mcp::serve))
        .nest("/v1", rest::routes())
        .layer(middleware::from_fn(caller::allow_origin))
        .route("/triggers/{id}", post(triggers::fire))
        .route("/healthz", get("ok"))
        .route("/readyz", get(observe::readiness))
        .route("/metrics", get(observe::metrics))
        .route("/oauth/{kind}/callback", get(pages::signed_in))
        .merge(pages::graphiql())
        .merge(pages::chat())
        .route_layer(middleware::from_fn(observe::record))
        .with_state(Arc::new(shared))
}

/// A request that never reached the schema. Its body has the shape of any other error.
struct Refusal {
    status: StatusCode,
    code: &'static str,
    message: String,
    request_id: String,
    retry_after: Option<u64>,
}

impl Refusal {
    fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), request_id: ambit_service::request_id(), retry_after: None }
    }

    fn malformed(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BAD_REQUEST", message)
    }

    fn too_large(limit: usize) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "LIMIT_REACHED",
            format!("The body is too large. It may have {limit} bytes."),
        )
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (code, message, request_id) = describe_error(&error);
        let status = match code {
            "UNAUTHENTICATED" => StatusCode::UNAUTHORIZED,
            "FORBIDDEN" => StatusCode::FORBIDDEN,
            "NOT_FOUND" => StatusCode::NOT_FOUND,
            "CONFLICT" => StatusCode::CONFLICT,
            "RATE_LIMITED" => StatusCode::TOO_MANY_REQUESTS,
            "INTERNAL" => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self {
            status,
            code,
            message,
            request_id,
            retry_after: if let Error::Overloaded(_, seconds) = error { Some(seconds) } else { None },
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = json!({"errors": [{"message": self.message, "extensions": {"code": self.code, "requestId": self.request_id}}]});
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, self.retry_after.map(|seconds| [(header::RETRY_AFTER, seconds)]), Json(body))
            .into_response()
    }
}

async fn read_body(
    headers: &axum::http::HeaderMap,
    body: axum::body::Body,
    limit: usize,
) -> Result<axum::body::Bytes, Refusal> {
    if declared_length(headers) > limit {
        return Err(Refusal::too_large(limit));
    }
    let bytes = tokio::time::timeout(SLOWEST_BODY, axum::body::to_bytes(body, limit)).await;
    bytes.map_err(|_| Refusal::malformed("The body took too long to arrive."))?.map_err(|_| Refusal::too_large(limit))
}

fn declared_length(headers: &axum::http::HeaderMap) -> usize {
    headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0)
}
