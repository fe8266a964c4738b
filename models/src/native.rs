//! Calls through genai: Anthropic's and Gemini's own formats, and every provider's embeddings.

use ambit_outbound::Outbound;
use futures::StreamExt;
use genai::chat::{
    CacheControl, ChatMessage, ChatOptions, ChatRequest, ChatRole, ChatStreamEvent, ContentPart, CustomPart,
    MessageContent, StopReason, StreamEnd, Tool, ToolCall, ToolResponse,
};
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ServiceTarget};
use serde_json::Value;

use crate::{Call, Failure, Message, Model, Opaque, Provider, Reply, Request, Usage};

pub(crate) async fn call(
    outbound: &Outbound,
    model: &Model,
    request: &Request,
    on_text: &mut (dyn FnMut(&str) + Send),
) -> Result<Reply, Failure> {
    let (client, target) = client_for(outbound, model)?;
    let options = ChatOptions {
        max_tokens: Some(request.max_output_tokens),
        temperature: request.temperature.filter(|_| model.takes_temperature),
        capture_usage: Some(true),
        capture_tool_calls: Some(true),
        capture_reasoning_content: Some(true),
        ..ChatOptions::default()
    };
    let mut chat = encode(request, &target.model);
    if model.provider == Provider::Anthropic {
        mark_for_caching(&mut chat);
    }

    let response = client.exec_chat_stream(target, chat, Some(&options)).await;
    let mut stream = response.map_err(Failure::unsent)?.stream;
    while let Some(event) = stream.next().await {
        match event.map_err(|error| classify(&error, model))? {
            ChatStreamEvent::Chunk(chunk) => on_text(&chunk.content),
            ChatStreamEvent::End(end) => return decode(end),
            ChatStreamEvent::Start | ChatStreamEvent::Heartbeat => {}
            _ => on_text(""),
        }
    }
    Err(Failure::unfinished())
}

/// Gives each text's vector, and the tokens that were counted.
pub(crate) async fn embed(
    outbound: &Outbound,
    model: &Model,
    texts: Vec<String>,
) -> Result<(Vec<Vec<f32>>, Option<Usage>), Failure> {
    let ((client, target), count) = (client_for(outbound, model)?, texts.len());
    let reply = client.exec_embed(target, genai::embed::EmbedRequest::new_batch(texts), None).await;
    let mut reply = reply.map_err(|error| Failure::unsent(model.quote(&error.to_string())))?;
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

fn client_for(outbound: &Outbound, model: &Model) -> Result<(genai::Client, ServiceTarget), Failure> {
    let http = outbound.for_operator().map_err(Failure::unsent)?;
    let client = genai::Client::builder().with_reqwest(http.clone()).build().map_err(Failure::unsent)?;
    let target = ServiceTarget {
        endpoint: Endpoint::from_owned(model.url.clone()),
        auth: AuthData::from_single(&model.key),
        model: ModelIden::new(model.provider.adapter(), model.name.as_str()),
    };
    Ok((client, target))
}

/// Whether the output cap ended the reply. Some reasons void it.
pub(crate) fn is_truncated(reason: &StopReason) -> Result<bool, Failure> {
    let is_error = |reason: &str| reason.eq_ignore_ascii_case("error") || reason == "MALFORMED_FUNCTION_CALL";
    if matches!(reason, StopReason::ContentFilter(_)) || matches!(reason, StopReason::Other(reason) if is_error(reason))
    {
        return Err(Failure::CutOff("the provider stopped the reply, for an error or by its own filter".into()));
    }
    Ok(matches!(reason, StopReason::MaxTokens(_)))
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
                    call_id: call.portable_id().into(),
                    fn_name: call.portable_tool().into(),
                    fn_arguments: call.portable_arguments(),
                    thought_signatures: (!call.signatures.is_empty()).then(|| call.signatures.clone()),
                })
            });
            (ChatRole::Assistant, opaque.chain(text).chain(calls).collect())
        }
        Message::Results(results) => {
            let results = results.iter().map(|result| {
                ToolResponse {
                    call_id: result.portable_id().into(),
                    fn_name: Some(result.portable_tool().into()),
                    content: result.text.clone(),
                }
                .into()
            });
            (ChatRole::Tool, results.collect())
        }
    };
    ChatMessage { role, content: MessageContent::from_parts(parts), options: None }
}

fn decode(end: StreamEnd) -> Result<Reply, Failure> {
    // genai makes up an end for a Gemini stream that is cut, but gives it no reason.
    let truncated = is_truncated(&end.captured_stop_reason.ok_or_else(Failure::unfinished)?)?;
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
    let mut reply = Reply { usage, truncated, ..Reply::default() };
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
    Ok(reply)
}

fn classify(error: &genai::Error, model: &Model) -> Failure {
    let genai::Error::WebStream { error: cause, .. } = error else {
        return Failure::CutOff(model.quote(&error.to_string()));
    };
    match cause.downcast_ref() {
        Some(genai::Error::HttpError { status, body, headers, .. }) => {
            Failure::of_status(model, *status, headers, body)
        }
        _ => cause.downcast_ref().map_or_else(Failure::broken, Failure::of_transport),
    }
}
