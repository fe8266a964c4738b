//! Who sent a request, and from where.

use std::net::SocketAddr;
use std::sync::Arc;

use ambit_service::access::{Caller, Client};
use axum::extract::{ConnectInfo, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{Refusal, Shared};

pub(super) struct Sender(pub Client);

/// It is checked before the body is read.
pub(super) struct Authenticated(pub Arc<Caller>);

impl FromRequestParts<Arc<Shared>> for Sender {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refusal> {
        let text =
            |name: &str| parts.headers.get_all(name).iter().next_back().map(|value| value.to_str().unwrap_or("?"));
        let forwarded = shared
            .address_header
            .as_deref()
            .and_then(text)
            .and_then(|list| list.rsplit(',').next()?.trim().parse().ok());
        let address = forwarded.or(parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0.ip()));
        let is_own = |origin: &&str| {
            shared.public_origin.as_deref() == Some(origin)
                || origin.split_once("://").is_some_and(|(_, host)| Some(host) == text("host"))
        };
        Ok(Self(Client { address, origin: text("origin").filter(|origin| !is_own(origin)).map(str::to_owned) }))
    }
}

impl FromRequestParts<Arc<Shared>> for Authenticated {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Refusal> {
        let Sender(client) = Sender::from_request_parts(parts, shared).await?;
        let credentials =
            parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, token)| token.trim());
        Ok(Self(shared.service.authenticate(token, client).await?))
    }
}

/// A preflight has no credential, so every origin passes it. The request itself is refused unless the
/// credential's organization lists the origin. No cookie is ever read.
pub(super) async fn allow_origin(request: Request, next: Next) -> Response {
    let Some(origin) = request.headers().get(header::ORIGIN).cloned() else { return next.run(request).await };
    let preflight = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            "authorization, content-type, accept, last-event-id, mcp-protocol-version",
        ),
        (header::ACCESS_CONTROL_MAX_AGE, "7200"),
    ];
    let mut response = if request.method() == Method::OPTIONS {
        (StatusCode::NO_CONTENT, preflight).into_response()
    } else {
        next.run(request).await
    };
    if response.status() != StatusCode::FORBIDDEN {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    }
    response.headers_mut().insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("origin"));
    response
}
