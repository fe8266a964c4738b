//! `POST /triggers/{id}`: an event from another system.

use ambit_service::wakeups::Delivery;
use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::{App, LARGEST_BODY, Refusal, read_body};

pub(super) async fn fire(
    app: App,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let delivery = Delivery {
        key: text("x-ambit-trigger-key").or(text("authorization").and_then(|value| value.strip_prefix("Bearer "))),
        signature: text("x-hub-signature-256"),
        id: ["idempotency-key", "webhook-id", "x-github-delivery"].into_iter().find_map(text),
        body: &read_body(&headers, body, LARGEST_BODY).await?,
    };
    let (run_id, is_repeat) = app.service.fire(&id, delivery).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"runId": run_id, "repeat": is_repeat}))))
}
