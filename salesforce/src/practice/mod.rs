//! A small Salesforce look-alike with invented records, for people who have no org.
//!
//! It evaluates queries with Ambit's own parser, so it proves nothing about Salesforce.

mod api;
mod data;
mod query;
mod sample;
mod sign_in;
mod writes;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
pub use data::Data;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub const CLIENT_ID: &str = "practice";
pub const CLIENT_SECRET: &str = "practice-secret";
pub const ORG_ID: &str = "00D000000000001EAA";
const API_ALLOWANCE: u64 = 100_000;
const REMEMBERED_REQUESTS: usize = 10_000;

#[derive(Clone)]
pub struct PracticeOrg(Arc<Mutex<OrgState>>);

pub struct OrgState {
    pub data: Data,
    /// Rows in a page of results.
    pub page_size: usize,
    /// The latest requests, each as its method and decoded URL.
    pub requests: std::collections::VecDeque<String>,
    /// The platform events that were published.
    pub events: Vec<Value>,
    pub sessions: sign_in::Sessions,
    cursors: std::collections::VecDeque<(u64, Vec<Value>)>,
    calls: u64,
}

/// A request to the data API, alone or inside a composite one.
struct Request<'a> {
    method: &'a str,
    url: &'a str,
    /// By lower-case name.
    headers: HashMap<String, String>,
    body: Value,
    user_id: &'a str,
}

/// One of Salesforce's errors.
#[derive(Debug)]
pub struct Fault {
    status: u16,
    code: &'static str,
    message: String,
}

impl Fault {
    fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    fn not_found() -> Self {
        Self::new(404, "NOT_FOUND", "The requested resource does not exist")
    }

    fn reply(self) -> (u16, Value) {
        (self.status, json!([{"message": self.message, "errorCode": self.code}]))
    }
}

impl Default for PracticeOrg {
    fn default() -> Self {
        let (requests, sessions, cursors) = Default::default();
        Self(Arc::new(Mutex::new(OrgState {
            data: sample::data(),
            page_size: 2000,
            requests,
            sessions,
            cursors,
            calls: 0,
            events: Vec::new(),
        })))
    }
}

impl PracticeOrg {
    pub fn router(&self) -> Router {
        Router::new().fallback(serve).with_state(self.clone())
    }

    pub fn state(&self) -> MutexGuard<'_, OrgState> {
        self.0.lock()
    }
}

async fn serve(State(org): State<PracticeOrg>, method: Method, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let headers = headers.iter().filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
    let headers: HashMap<String, String> = headers.collect();
    let mut org = org.state();
    let asked: String =
        form(uri.query().unwrap_or_default().as_bytes()).remove("q").map(|q| format!(" {q}")).unwrap_or_default();
    org.requests.push_back(format!("{method} {}{asked}", uri.path()));
    if org.requests.len() > REMEMBERED_REQUESTS {
        org.requests.pop_front();
    }
    if let Some(endpoint) = uri.path().strip_prefix("/services/oauth2/") {
        let origin = format!("http://{}", headers.get("host").map_or("localhost", String::as_str));
        let parameters = form(if method == Method::GET { uri.query().unwrap_or_default().as_bytes() } else { &body });
        return org.oauth(endpoint, &parameters, &origin);
    }
    let token = headers.get("authorization").and_then(|value| value.split_once(' ')).map_or("", |(_, token)| token);
    let (status, reply) = match (org.sessions.user_of(token), serde_json::from_slice(&body)) {
        (None, _) => Fault::new(401, "INVALID_SESSION_ID", "Session expired or invalid").reply(),
        (_, Err(error)) if !body.is_empty() => Fault::new(400, "JSON_PARSER_ERROR", error.to_string()).reply(),
        (Some(user_id), body) => {
            org.calls += 1;
            let (method, url) = (method.as_str(), &uri.to_string());
            org.answer(&Request { method, url, headers, body: body.unwrap_or_default(), user_id: &user_id })
                .unwrap_or_else(Fault::reply)
        }
    };
    let usage = [("sforce-limit-info", format!("api-usage={}/{API_ALLOWANCE}", org.calls))];
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if reply.is_null() {
        return (status, usage).into_response();
    }
    (status, usage, [(header::CONTENT_TYPE, "application/json;charset=UTF-8")], reply.to_string()).into_response()
}

fn form(encoded: &[u8]) -> HashMap<String, String> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}
