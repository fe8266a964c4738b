//! Requests and replies in our own terms. These are stored, so they never hold a library's types.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a provider adds to each message and to a request with tools, in tokens, at the most.
const MESSAGE_OVERHEAD: u64 = 16;
const TOOLS_OVERHEAD: u64 = 600;
/// Providers scale a picture down. The dearest count of one is about 48,000 tokens.
const IMAGE_TOKENS: u64 = 50_000;

#[derive(Clone, Debug)]
pub struct Request {
    pub system: String,
    pub messages: Vec<Message>,
    pub tools: Arc<[ToolSpec]>,
    /// Reasoning counts towards it.
    pub max_output_tokens: u32,
    pub temperature: Option<f64>,
}

impl Request {
    /// An upper bound on the input's tokens, since no token is shorter than a byte.
    pub fn input_bound(&self) -> u64 {
        let tools: usize = self.tools.iter().map(ToolSpec::bytes).sum();
        let overhead = if self.tools.is_empty() { MESSAGE_OVERHEAD } else { TOOLS_OVERHEAD };
        (self.system.len() + tools) as u64 + overhead + self.messages.iter().map(Message::token_bound).sum::<u64>()
    }
}

#[derive(Clone, Debug)]
pub enum Message {
    Person(String),
    Agent { text: String, calls: Vec<Call>, opaque: Vec<Opaque> },
    Results(Vec<ToolResult>),
    Image { media_type: &'static str, base64: Arc<str> },
}

impl Message {
    pub fn token_bound(&self) -> u64 {
        let part = |bytes: usize| bytes as u64 + MESSAGE_OVERHEAD;
        match self {
            Self::Person(text) => part(text.len()),
            Self::Image { .. } => IMAGE_TOKENS,
            Self::Agent { text, calls, opaque } => {
                let calls = calls.iter().map(|call| part(call.id.len() + call.tool.len() + call.arguments.len()));
                part(text.len()) + calls.sum::<u64>() + opaque.iter().map(|block| part(block.bytes())).sum::<u64>()
            }
            Self::Results(results) => results.iter().map(|result| part(result.id.len() + result.text.len())).sum(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
}

impl ToolSpec {
    fn bytes(&self) -> usize {
        self.name.len() + self.description.len() + self.parameters.to_string().len()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The provider's id for the call.
    pub id: String,
    pub tool: String,
    /// As the model wrote them, which need not be JSON.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<String>,
}

impl Call {
    /// Models write nothing at all for a tool without parameters.
    pub fn parsed_arguments(&self) -> Result<Value, serde_json::Error> {
        serde_json::from_str(if self.arguments.trim().is_empty() { "{}" } else { &self.arguments })
    }
}

#[derive(Clone, Debug)]
pub struct ToolResult {
    pub id: String,
    pub tool: String,
    pub text: String,
}

/// Reasoning that a provider wants back unchanged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Opaque {
    Signature(String),
    Reasoning(String),
    Block(Value),
}

impl Opaque {
    fn bytes(&self) -> usize {
        match self {
            Self::Signature(text) | Self::Reasoning(text) => text.len(),
            Self::Block(block) => block.to_string().len(),
        }
    }
}

/// The end of a call. Its text has already been streamed.
#[derive(Debug, Default)]
pub struct Reply {
    pub calls: Vec<Call>,
    pub opaque: Vec<Opaque>,
    /// Absent when the provider did not count.
    pub usage: Option<Usage>,
    /// The output cap ended the reply.
    pub truncated: bool,
}

/// Token counts. `input` includes the cached ones, and `output` includes reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}
