//! The body of a Chat Completions request. It borrows what it can, since the history is sent at every step.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Message, Model, Provider, Request};

/// OpenAI's reasoning models refuse `max_tokens`, also behind a gateway. Many other servers know nothing else.
const REASONING_FAMILIES: [&str; 5] = ["gpt-5", "gpt-6", "o1", "o3", "o4"];

#[derive(Serialize)]
pub(super) struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: StreamOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: Vec<Turn<'a>>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "function", rename_all = "lowercase")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a Value },
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Turn<'a> {
    System {
        content: &'a str,
    },
    User {
        content: &'a str,
    },
    #[serde(rename = "user")]
    Image {
        content: Value,
    },
    Assistant {
        content: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Value>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: &'a str,
    },
}

impl<'a> Body<'a> {
    pub fn new(model: &'a Model, request: &'a Request) -> Self {
        let has_new_cap = Provider::Openai.default_url().is_some_and(|url| model.url.starts_with(url))
            || REASONING_FAMILIES.iter().any(|name| model.name.starts_with(name));
        let tools = request.tools.iter().map(|tool| Tool::Function {
            name: &tool.name,
            description: &tool.description,
            parameters: &tool.parameters,
        });
        let system = Turn::System { content: &request.system };
        Self {
            model: &model.name,
            stream: true,
            stream_options: StreamOptions { include_usage: true },
            max_tokens: (!has_new_cap).then_some(request.max_output_tokens),
            max_completion_tokens: has_new_cap.then_some(request.max_output_tokens),
            temperature: request.temperature.filter(|_| model.takes_temperature),
            tools: tools.collect(),
            messages: [system].into_iter().chain(request.messages.iter().flat_map(turns)).collect(),
        }
    }
}

fn turns(message: &Message) -> Vec<Turn<'_>> {
    match message {
        Message::Person(text) => vec![Turn::User { content: text }],
        Message::Image { media_type, base64 } => {
            let url = format!("data:{media_type};base64,{base64}");
            vec![Turn::Image { content: json!([{"type": "image_url", "image_url": {"url": url}}]) }]
        }
        Message::Agent { text, calls, .. } => {
            let calls = calls.iter().map(|call| {
                let function =
                    json!({"name": call.portable_tool(), "arguments": call.portable_arguments().to_string()});
                json!({"type": "function", "id": call.portable_id(), "function": function})
            });
            vec![Turn::Assistant {
                content: if text.trim().is_empty() { "" } else { text },
                tool_calls: calls.collect(),
            }]
        }
        Message::Results(results) => results
            .iter()
            .map(|result| Turn::Tool { tool_call_id: result.portable_id(), content: &result.text })
            .collect(),
    }
}
