//! A reply, put together from the frames of its stream.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{Call, Failure, Reply, Usage};

#[derive(Deserialize)]
struct Frame {
    choices: Option<Vec<Choice>>,
    usage: Option<Value>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    /// Text, or from Mistral's reasoning models a list of parts.
    content: Option<Value>,
    tool_calls: Option<Vec<Value>>,
    reasoning: Option<IgnoredAny>,
    reasoning_content: Option<IgnoredAny>,
}

#[derive(Default)]
pub(super) struct Reading {
    calls: Vec<(Option<u64>, Call)>,
    usage: Usage,
    finish_reason: Option<String>,
}

impl Reading {
    /// The error is what the provider said went wrong, or what is wrong with the frame.
    pub fn add(&mut self, frame: &str, on_text: &mut (dyn FnMut(&str) + Send)) -> Result<(), String> {
        let frame: Frame = serde_json::from_str(frame)
            .map_err(|error| format!("the provider sent a frame that is not understood: {error}"))?;
        if let Some(error) = frame.error {
            return Err(format!("the provider reported {error}"));
        }
        frame.usage.iter().for_each(|usage| self.count(usage));
        let Some(Choice { delta, finish_reason }) = frame.choices.into_iter().flatten().next() else { return Ok(()) };
        self.finish_reason = finish_reason.filter(|reason| !reason.is_empty()).or(self.finish_reason.take());
        let Some(delta) = delta else { return Ok(()) };
        match &delta.content {
            Some(Value::String(text)) if !text.is_empty() => on_text(text),
            Some(Value::Array(parts)) => {
                parts.iter().for_each(|part| on_text(part["text"].as_str().unwrap_or_default()))
            }
            _ if delta.reasoning.is_some() || delta.reasoning_content.is_some() || delta.tool_calls.is_some() => {
                on_text("")
            }
            _ => {}
        }
        delta.tool_calls.iter().flatten().for_each(|fragment| self.add_to_call(fragment));
        Ok(())
    }

    /// Servers count a call's `index` from 1, repeat 0 or leave it out.
    fn add_to_call(&mut self, fragment: &Value) {
        let text = |pointer| fragment.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let (index, id, name) = (fragment["index"].as_u64(), text("/id"), text("/function/name"));
        let continues = |(known_index, call): &(Option<u64>, Call)| {
            let same_index = index.is_none() || index == *known_index;
            let restarts = name.is_some() && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
            same_index && id.map_or(!restarts, |id| id == call.id || (call.id.is_empty() && name.is_none()))
        };
        let at = self.calls.iter().rposition(continues).unwrap_or_else(|| {
            self.calls.push((index, Call::default()));
            self.calls.len() - 1
        });
        let call = &mut self.calls[at].1;
        for (known, given) in [(&mut call.id, id), (&mut call.tool, name)] {
            if let Some(given) = given {
                given.clone_into(known);
            }
        }
        match &fragment["function"]["arguments"] {
            Value::String(piece) => call.arguments.push_str(piece),
            Value::Null => {}
            whole => call.arguments = whole.to_string(),
        }
    }

    /// Servers send the counts once, as running totals, or a part in each of several frames.
    fn count(&mut self, usage: &Value) {
        // The bound keeps a provider's nonsense from overflowing a sum.
        let count = |pointer| usage.pointer(pointer).and_then(Value::as_u64).unwrap_or(0).min(i32::MAX as u64);
        let Usage { input, cache_read, cache_write, output } = &mut self.usage;
        *input = count("/prompt_tokens").max(*input);
        *cache_read = count("/prompt_tokens_details/cached_tokens").max(*cache_read);
        *cache_write = count("/prompt_tokens_details/cache_write_tokens")
            .max(count("/prompt_tokens_details/cache_creation_tokens"))
            .max(*cache_write);
        // Some, such as xAI, count reasoning only in the total.
        *output = count("/completion_tokens").max(count("/total_tokens").saturating_sub(*input)).max(*output);
    }

    pub fn has_ended(&self) -> bool {
        self.finish_reason.is_some()
    }

    pub fn finish(self) -> Result<Reply, Failure> {
        let truncated = self.finish_reason.map_or(Ok(false), |reason| crate::native::is_truncated(&reason.into()))?;
        let usage = Some(self.usage).filter(|usage| usage.input > 0);
        Ok(Reply {
            calls: self.calls.into_iter().map(|(_, call)| call).collect(),
            opaque: Vec::new(),
            usage,
            truncated,
        })
    }
}
