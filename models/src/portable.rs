//! History may hold another provider's ids, and a model's made-up names. Every provider takes these forms of them.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};

use crate::{Call, Reply, ToolResult};

const LONGEST_CALL_ID: usize = 40;
const LONGEST_TOOL_NAME: usize = 64;

impl Call {
    pub(crate) fn portable_id(&self) -> Cow<'_, str> {
        portable(&self.id, LONGEST_CALL_ID)
    }

    pub(crate) fn portable_tool(&self) -> Cow<'_, str> {
        portable(&self.tool, LONGEST_TOOL_NAME)
    }

    /// Providers refuse a history whose arguments are not an object.
    pub(crate) fn portable_arguments(&self) -> Value {
        self.parsed_arguments().ok().filter(Value::is_object).unwrap_or_else(|| json!({}))
    }
}

impl ToolResult {
    pub(crate) fn portable_id(&self) -> Cow<'_, str> {
        portable(&self.id, LONGEST_CALL_ID)
    }

    pub(crate) fn portable_tool(&self) -> Cow<'_, str> {
        portable(&self.tool, LONGEST_TOOL_NAME)
    }
}

impl Reply {
    pub(crate) fn with_distinct_ids(mut self) -> Self {
        for at in 0..self.calls.len() {
            let id = &self.calls[at].id;
            if id.is_empty() || self.calls[..at].iter().any(|earlier| earlier.id == *id) {
                self.calls[at].id = format!("call_{:016x}", fastrand::u64(..));
            }
        }
        self
    }
}

fn portable(text: &str, longest: usize) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if (1..=longest).contains(&text.len()) && text.chars().all(is_plain) {
        return text.into();
    }
    format!("call_{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(text)).into()
}
