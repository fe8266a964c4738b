//! What an operator sees of requests: ids, the log, metrics and readiness.

use std::net::SocketAddr;
use std::time::Instant;

use axum::extract::{ConnectInfo, MatchedPath, Request};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};

use super::{App, Refusal};

/// It names a request by its route, since an address can hold a code or an id.
pub(super) async fn record(route: MatchedPath, request: Request, next: Next) -> Response {
    let (request_id, method, began) = (ambit_service::new_id("req"), request.method().clone(), Instant::now());
    let mut response = ambit_service::REQUEST_ID.scope(request_id.clone(), next.run(request)).await;
    let (route, status, took) = (route.as_str(), response.status().as_u16(), began.elapsed());
    metrics::histogram!("ambit_http_request_seconds", "route" => route.to_owned(), "status" => status.to_string())
        .record(took);
    tracing::info!(target: "ambit_http", request_id, %method, route, status, millis = took.as_millis() as u64, "request");
    response
        .headers_mut()
        .extend(HeaderValue::try_from(request_id).map(|id| (header::HeaderName::from_static("x-request-id"), id)));
    response
}

pub(super) async fn readiness(app: App) -> (StatusCode, &'static str) {
    if app.service.is_ready().await {
        (StatusCode::OK, "ready")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the database does not answer")
    }
}

/// For the holder of the token, or with none set for this machine alone.
pub(super) async fn metrics(
    app: App,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Result<String, Refusal> {
    let is_allowed = match &app.metrics_token {
        Some(token) => headers
            .get(header::AUTHORIZATION)
            .is_some_and(|given| Sha256::digest(given) == Sha256::digest(format!("Bearer {token}"))),
        None => {
            peer.ip().is_loopback()
                && !["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| headers.contains_key(*name))
        }
    };
    if !is_allowed {
        return Err(ambit_service::Error::Unauthenticated.into());
    }
    metrics::gauge!("ambit_runs_in_hand").set(app.service.runs_in_hand() as f64);
    Ok(crate::telemetry::metrics_text())
}
