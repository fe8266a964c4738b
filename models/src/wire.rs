//! One streamed call through genai.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use ambit_outbound::Outbound;
use futures::StreamExt;
use genai::chat::{
    CacheControl, ChatMessage, ChatOptions, ChatRequest, ChatRole, ChatStreamEvent, ContentPart, CustomPart,
    MessageContent, StopReason, StreamEnd, Tool, ToolCall, ToolResponse,
};
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ServiceTarget};
use reqwest::header::RETRY_AFTER;
use serde_json::{Value, json};

use crate::frames::CallCollector;
use crate::{Call, Failure, Message, Model, Opaque, Provider, Reply, Request, Usage};

const ERROR_BODY_CHARS: usize = 400;
const LONGEST_CALL_ID: usize = 40;
const LONGEST_TOOL_NAME: usize = 64;

pub(crate) async fn call(
    outbound: &Outbound,
    model: &Model,
    request: &Request,
    on_text: &mut (dyn FnMut(&str) + Send),
) -> Result<Reply, Failure> {
    let (client, target) = client_for(outbound, model)?;
    let collector = model.provider.speaks_chat_completions().then(Arc::<CallCollector>::default);
    let options = ChatOptions {
        max_tokens: Some(request.max_output_tokens),
        temperature: request.temperature.filter(|_| model.takes_temperature),
        capture_usage: Some(true),
        capture_tool_calls: Some(collector.is_none()),
        capture_reasoning_content: Some(collector.is_none()),
        raw_frame_sink: collector.clone().map(|collector| collector as _),
        ..ChatOptions::default()
    };
    let mut chat = encode(request, &target.model);
    if model.provider == Provider::Anthropic {
        mark_for_caching(&mut chat);
    }

    let response = client.exec_chat_stream(target, chat, Some(&options)).await;
    let mut stream = response.map_err(|error| unsent(error.to_string()))?.stream;
    while let Some(event) = stream.next().await {
        match event.map_err(|error| classify(&error, model))? {
            ChatStreamEvent::Chunk(chunk) => on_text(&chunk.content),
            ChatStreamEvent::End(end) if end.captured_stop_reason.as_ref().is_some_and(is_failure) => {
                return Err(Failure::CutOff(
                    "the provider stopped the reply, for an error or by its own filter".into(),
                ));
            }
            // genai makes up an end for a Gemini stream that is cut, but gives it no reason.
            ChatStreamEvent::End(end) if end.captured_stop_reason.is_some() || collector.is_some() => {
                return Ok(decode(end, collector.map(|collector| collector.take())));
            }
            ChatStreamEvent::Start | ChatStreamEvent::Heartbeat => {}
            _ => on_text(""),
        }
    }
    Err(Failure::CutOff("the model's stream stopped before its end".into()))
}

/// Gives each text's vector, and the tokens that were counted.
pub(crate) async fn embed(
    outbound: &Outbound,
    model: &Model,
    texts: Vec<String>,
) -> Result<(Vec<Vec<f32>>, Option<Usage>), Failure> {
    let ((client, target), count) = (client_for(outbound, model)?, texts.len());
    let reply = client.exec_embed(target, genai::embed::EmbedRequest::new_batch(texts), None).await;
    let mut reply =
        reply.map_err(|error| unsent(format!("{:.ERROR_BODY_CHARS$}", error.to_string().replace(&model.key, "…"))))?;
    reply.embeddings.sort_by_key(|embedding| embedding.index);
    let usage =
        reply.usage.prompt_tokens.map(|tokens| Usage { input: tokens.unsigned_abs().into(), ..Usage::default() });
    let vectors: Vec<Vec<f32>> = reply.embeddings.into_iter().map(|embedding| embedding.vector).collect();
    match vectors.len() == count && vectors.iter().all(|vector| !vector.is_empty() && vector.len() == vectors[0].len())
    {
        true => Ok((vectors, usage)),
        false => Err(Failure::CutOff("the provider did not give a vector for each text".into())),
    }
}

fn unsent(message: String) -> Failure {
    Failure::Refused { message, retryable: false, retry_after: None }
}

fn client_for(outbound: &Outbound, model: &Model) -> Result<(genai::Client, ServiceTarget), Failure> {
    let http = outbound.for_operator().map_err(|error| unsent(error.to_string()))?;
    let client =
        genai::Client::builder().with_reqwest(http.clone()).build().map_err(|error| unsent(error.to_string()))?;
    let target = ServiceTarget {
        endpoint: Endpoint::from_owned(model.url.clone()),
        auth: AuthData::from_single(&model.key),
        model: ModelIden::new(model.provider.adapter(), model.name.as_str()),
    };
    Ok((client, target))
}

fn is_failure(reason: &StopReason) -> bool {
    match reason {
        StopReason::ContentFilter(_) => true,
        StopReason::Other(reason) => reason.eq_ignore_ascii_case("error") || reason == "MALFORMED_FUNCTION_CALL",
        _ => false,
    }
}

/// History may hold another provider's ids and a model's made-up names. Every provider takes this form.
fn portable(text: &str, longest: usize) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if (1..=longest).contains(&text.len()) && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("call_{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(text))
}

fn encode(request: &Request, identity: &ModelIden) -> ChatRequest {
    let messages = request.messages.iter().map(|message| encode_message(message, identity)).collect();
    let mut chat = ChatRequest::new(messages).with_system(&request.system);
    let tools = request.tools.iter().map(|tool| {
        Tool::new(tool.name.as_str()).with_description(&tool.description).with_schema(tool.parameters.clone())
    });
    chat.tools = (!request.tools.is_empty()).then(|| tools.collect());
    chat
}

/// The instructions serve every conversation, and the messages so far serve this one's next step.
fn mark_for_caching(chat: &mut ChatRequest) {
    let mark = |message: ChatMessage| message.with_options(CacheControl::Ephemeral);
    let last = chat.messages.pop().map(mark);
    chat.messages.extend(last);
    chat.messages.splice(..0, chat.system.take().map(ChatMessage::system).map(mark));
}

fn encode_message(message: &Message, identity: &ModelIden) -> ChatMessage {
    let (role, parts): (_, Vec<ContentPart>) = match message {
        Message::Person(text) => (ChatRole::User, vec![text.into()]),
        Message::Image { media_type, base64 } => {
            (ChatRole::User, vec![ContentPart::from_binary_base64(*media_type, base64.clone(), None)])
        }
        Message::Agent { text, calls, opaque } => {
            let opaque = opaque.iter().cloned().map(|block| match block {
                Opaque::Signature(signature) => ContentPart::ThoughtSignature(signature),
                Opaque::Reasoning(text) => ContentPart::ReasoningContent(text),
                Opaque::Block(data) => ContentPart::Custom(CustomPart { model_iden: Some(identity.clone()), data }),
            });
            let text = (!text.trim().is_empty()).then(|| text.into());
            let calls = calls.iter().map(|call| {
                ContentPart::ToolCall(ToolCall {
                    call_id: portable(&call.id, LONGEST_CALL_ID),
                    fn_name: portable(&call.tool, LONGEST_TOOL_NAME),
                    // Providers refuse a history whose arguments are not an object.
                    fn_arguments: call.parsed_arguments().ok().filter(Value::is_object).unwrap_or_else(|| json!({})),
                    thought_signatures: (!call.signatures.is_empty()).then(|| call.signatures.clone()),
                })
            });
            (ChatRole::Assistant, opaque.chain(text).chain(calls).collect())
        }
        Message::Results(results) => {
            let results = results.iter().cloned().map(|result| {
                ToolResponse {
                    call_id: portable(&result.id, LONGEST_CALL_ID),
                    fn_name: Some(portable(&result.tool, LONGEST_TOOL_NAME)),
                    content: result.text,
                }
                .into()
            });
            (ChatRole::Tool, results.collect())
        }
    };
    ChatMessage { role, content: MessageContent::from_parts(parts), options: None }
}

fn decode(end: StreamEnd, collected: Option<Vec<Call>>) -> Reply {
    let count = |tokens: Option<i32>| tokens.and_then(|tokens| u64::try_from(tokens).ok()).unwrap_or(0);
    let usage = end.captured_usage.filter(|usage| usage.prompt_tokens.is_some()).map(|usage| {
        let details = usage.prompt_tokens_details.unwrap_or_default();
        Usage {
            input: count(usage.prompt_tokens),
            cache_read: count(details.cached_tokens),
            cache_write: count(details.cache_creation_tokens),
            output: count(usage.completion_tokens),
        }
    });
    let truncated = matches!(end.captured_stop_reason, Some(StopReason::MaxTokens(_)));
    let mut reply = Reply { calls: collected.unwrap_or_default(), opaque: Vec::new(), usage, truncated };
    for part in end.captured_content.map(MessageContent::into_parts).unwrap_or_default() {
        match part {
            ContentPart::ThoughtSignature(signature) => reply.opaque.push(Opaque::Signature(signature)),
            ContentPart::ReasoningContent(text) => reply.opaque.push(Opaque::Reasoning(text)),
            ContentPart::Custom(block) => reply.opaque.push(Opaque::Block(block.data)),
            ContentPart::ToolCall(call) => reply.calls.push(Call {
                id: call.call_id,
                tool: call.fn_name,
                arguments: match call.fn_arguments {
                    Value::String(unparsed) => unparsed,
                    Value::Null => String::new(),
                    parsed => parsed.to_string(),
                },
                signatures: call.thought_signatures.unwrap_or_default(),
            }),
            _ => {}
        }
    }
    for at in 0..reply.calls.len() {
        let id = &reply.calls[at].id;
        if id.is_empty() || reply.calls[..at].iter().any(|earlier| earlier.id == *id) {
            reply.calls[at].id = format!("call_{:016x}", fastrand::u64(..));
        }
    }
    reply
}

fn classify(error: &genai::Error, model: &Model) -> Failure {
    // Some providers quote the key that they refuse.
    let shorten = |text: &str| text.replace(&model.key, "…").chars().take(ERROR_BODY_CHARS).collect::<String>();
    let genai::Error::WebStream { error: cause, .. } = error else {
        return Failure::CutOff(shorten(&error.to_string()));
    };
    if let Some(genai::Error::HttpError { status, body, headers, .. }) = cause.downcast_ref() {
        let seconds = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        return Failure::Refused {
            message: format!("the provider answered {status}: {}", shorten(body)),
            retryable: status.is_server_error() || matches!(status.as_u16(), 408 | 409 | 429),
            retry_after: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        };
    }
    if cause.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_connect) {
        return Failure::Refused {
            message: "the provider could not be reached".into(),
            retryable: true,
            retry_after: None,
        };
    }
    Failure::CutOff("the connection to the provider broke".into())
}
