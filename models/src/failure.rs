//! Why a call gave no reply, and so whether it is paid for and worth another try.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

use crate::Model;
use crate::registry::NO_KEY;

const QUOTED_CHARS: usize = 400;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The provider did no work, so there is nothing to pay.
    #[error("{message}")]
    Refused { message: String, retryable: bool, retry_after: Option<Duration> },
    /// The provider may have done any amount of the work.
    #[error("{0}")]
    CutOff(String),
}

impl Failure {
    pub(crate) fn unsent(why: impl ToString) -> Self {
        Self::Refused { message: why.to_string(), retryable: false, retry_after: None }
    }

    pub(crate) fn unfinished() -> Self {
        Self::CutOff("the model's stream stopped before its end".into())
    }

    pub(crate) fn broken() -> Self {
        Self::CutOff("the connection to the provider broke".into())
    }

    pub(crate) fn of_transport(error: &reqwest::Error) -> Self {
        if error.is_builder() {
            Self::unsent("the model's key or address cannot be sent in a request")
        } else if error.is_connect() {
            Self::Refused { message: "the provider could not be reached".into(), retryable: true, retry_after: None }
        } else {
            Self::broken()
        }
    }

    pub(crate) fn of_status(model: &Model, status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let seconds = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        Self::Refused {
            message: format!("the provider answered {status}: {}", model.quote(body)),
            retryable: status.is_server_error() || matches!(status.as_u16(), 408 | 409 | 429),
            retry_after: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        }
    }
}

impl Model {
    /// The start of what the provider said. Some quote the key that they refuse.
    pub(crate) fn quote(&self, text: &str) -> String {
        let text = if self.key == NO_KEY { text } else { &text.replace(&self.key, "…") };
        text.chars().take(QUOTED_CHARS).collect()
    }
}
