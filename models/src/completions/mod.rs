//! One streamed call in the Chat Completions format, which most providers speak.
//!
//! genai is not used here. It builds a JSON tree for every token, trusts each tool call's `index`, and reads the end
//! of a name such as `-high` as an option.

mod body;
mod frames;

use ambit_outbound::Outbound;
use futures::{StreamExt, stream};
use sse_stream::SseStream;

use crate::registry::with_path;
use crate::{Failure, Model, Reply, Request};

const LONGEST_ERROR_BODY: usize = 64 << 10;

pub(crate) async fn call(
    outbound: &Outbound,
    model: &Model,
    request: &Request,
    on_text: &mut (dyn FnMut(&str) + Send),
) -> Result<Reply, Failure> {
    let http = outbound.for_operator().map_err(Failure::unsent)?;
    let sending = http.post(with_path(&model.url, "chat/completions")).bearer_auth(&model.key);
    let response = Box::pin(sending.json(&body::Body::new(model, request)).send()).await;
    let response = response.map_err(|error| Failure::of_transport(&error))?;
    if !response.status().is_success() {
        let (status, headers) = (response.status(), response.headers().clone());
        let body = Box::pin(ambit_outbound::read_body(response, LONGEST_ERROR_BODY)).await.unwrap_or_default();
        return Err(Failure::of_status(model, status, &headers, &String::from_utf8_lossy(&body)));
    }
    // Some servers leave out the blank line that ends the last event.
    let bytes = response.bytes_stream().chain(stream::iter([Ok("\n\n".into())]));
    let (mut events, mut reading) = (SseStream::from_bytes_stream(bytes), frames::Reading::default());
    while let Some(event) = events.next().await {
        let event = event.map_err(|error| match error {
            sse_stream::Error::Body(_) => Failure::broken(),
            _ => Failure::CutOff("the provider's answer is not a stream of events".into()),
        })?;
        match event.data.as_deref().map_or("", str::trim) {
            "" => {}
            "[DONE]" => return reading.finish(),
            frame => reading.add(frame, on_text).map_err(|fault| Failure::CutOff(model.quote(&fault)))?,
        }
    }
    if reading.has_ended() { reading.finish() } else { Err(Failure::unfinished()) }
}
