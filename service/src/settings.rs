//! What the operator sets.

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

pub struct Settings {
    pub place: crate::operations::Place,
    /// 32 bytes in base64.
    pub master_key: String,
    /// Where browsers reach this server.
    pub public_url: Url,
    pub salesforce_api_version: String,
    /// The program whose `extract` command reads a file in a process of its own.
    pub extractor: PathBuf,
    pub limits: Limits,
    pub knowledge: crate::knowledge::KnowledgeSettings,
    pub search: Option<crate::outside::SearchSettings>,
    pub code: ambit_sandbox::Settings,
}

/// The `[limits]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub file_bytes: u64,
    pub message_chars: usize,
    pub profile_chars: usize,
    pub files: u64,
    /// Of each other list in a version: grants, datasets, variables and so on.
    pub list_items: usize,
    pub folders: u64,
    pub notes: u64,
    pub runs: usize,
    pub runs_per_organization: usize,
    pub queued_messages: u64,
    pub token_seconds: i64,
    pub first_token_seconds: u64,
    pub model_call_seconds: u64,
    pub extract_seconds: u64,
    /// These three are each for a credential, and then for an organization.
    pub requests_per_second: [u32; 2],
    pub open_runs: [u64; 2],
    pub subscriptions: [usize; 2],
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            file_bytes: 50 << 20,
            message_chars: 100_000,
            profile_chars: 100_000,
            list_items: 1000,
            folders: 1000,
            notes: 2000,
            runs: 10_000,
            runs_per_organization: 4000,
            queued_messages: 1000,
            token_seconds: 900,
            first_token_seconds: 180,
            model_call_seconds: 900,
            extract_seconds: 120,
            files: 10_000,
            requests_per_second: [10_000, 20_000],
            open_runs: [5000, 20_000],
            subscriptions: [20_000, 50_000],
        }
    }
}
