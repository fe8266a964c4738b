//! `GET /graphql`: the `graphql-transport-ws` protocol.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ambit_graphql::{describe_error, error_response};
use ambit_service::FaultCode;
use ambit_service::access::{Caller, Client};
use async_graphql::{Data, Executor, Request, Response};
use async_graphql_axum::{GraphQLProtocol, GraphQLWebSocket};
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequestParts, State};
use axum::response::{IntoResponse, Redirect};
use futures::stream::{self, BoxStream};
use futures::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::caller::Sender;
use super::{App, LARGEST_BODY, Shared};

const INIT_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_OPERATIONS: usize = 256;
/// The library's own is 128 KB for each socket, idle or not.
const READ_BUFFER: usize = 2048;
const FORBIDDEN: u16 = 4403;
const TRY_AGAIN_LATER: u16 = 1013;

#[derive(Clone)]
struct Session {
    shared: Arc<Shared>,
    /// The caller, or the code with which the socket closes.
    caller: Arc<OnceLock<Result<Arc<Caller>, u16>>>,
    operations: Arc<Semaphore>,
}

pub(super) async fn upgrade(
    State(shared): App,
    Sender(client): Sender,
    request: axum::extract::Request,
) -> axum::response::Response {
    let mut parts = request.into_parts().0;
    let Ok(upgrade) = WebSocketUpgrade::from_request_parts(&mut parts, &()).await else {
        return Redirect::temporary("/graphiql").into_response();
    };
    let Ok(protocol) = GraphQLProtocol::from_request_parts(&mut parts, &()).await else {
        return super::Refusal::from(FaultCode::Invalid.because("Ask for the subprotocol graphql-transport-ws."))
            .into_response();
    };
    let session = Session { shared, caller: Arc::default(), operations: Arc::new(Semaphore::new(MOST_OPERATIONS)) };
    let upgrade = upgrade
        .protocols(async_graphql::http::ALL_WEBSOCKET_PROTOCOLS)
        .read_buffer_size(READ_BUFFER)
        .max_message_size(LARGEST_BODY);
    upgrade.max_frame_size(LARGEST_BODY).on_upgrade(move |socket| session.serve(socket, protocol, client))
}

impl Session {
    async fn serve(self, socket: WebSocket, protocol: GraphQLProtocol, client: Client) {
        let (sink, incoming) = socket.split();
        let (caller, shared) = (self.caller.clone(), self.shared.clone());
        // The library closes with 1002 where the protocol has a code of its own, on which clients get a new token.
        let sink = sink.with(|mut message| {
            if let (Message::Close(Some(frame)), Some(Err(code))) = (&mut message, self.caller.get()) {
                frame.code = *code;
            }
            std::future::ready(Ok::<_, axum::Error>(message))
        });
        let initialise = move |payload: Value| async move {
            let found =
                Box::pin(shared.service.authenticate(payload["token"].as_str().unwrap_or_default(), client)).await;
            let found = found.map_err(|error| describe_error(&error));
            caller.get_or_init(|| {
                found.clone().map_err(|(code, ..)| {
                    if code == "INTERNAL" || code == "RATE_LIMITED" { TRY_AGAIN_LATER } else { FORBIDDEN }
                })
            });
            // A close frame's reason has at most 123 bytes.
            found
                .map(|_| Data::default())
                .map_err(|(_, message, _)| async_graphql::Error::new(&message[..message.floor_char_boundary(120)]))
        };
        let silent = async {
            tokio::time::sleep(INIT_TIMEOUT).await;
            if self.caller.get().is_some() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            () = GraphQLWebSocket::new_with_pair(sink, incoming, self.clone(), protocol).on_connection_init(initialise).serve() => {}
            () = silent => {}
        }
    }

    /// A socket outlives its credential's standing, so each operation asks again.
    async fn caller_now(&self) -> ambit_service::Result<Arc<Caller>> {
        let caller =
            self.caller.get().and_then(|caller| caller.as_ref().ok()).ok_or(ambit_service::Error::Unauthenticated)?;
        self.shared.service.count_request(caller)?;
        self.shared.service.reauthenticate(caller).await
    }
}

impl Executor for Session {
    async fn execute(&self, request: Request) -> Response {
        self.execute_stream(request, None).next().await.unwrap_or_default()
    }

    fn execute_stream(&self, request: Request, _: Option<Arc<Data>>) -> BoxStream<'static, Response> {
        let session = self.clone();
        let start = async move {
            let busy = |_| {
                FaultCode::LimitReached.because(format!("A socket has at most {MOST_OPERATIONS} operations at once."))
            };
            let place = session.operations.clone().try_acquire_owned().map_err(busy)?;
            let responses = session.shared.api.stream(Box::pin(session.caller_now()).await?, request);
            Ok(responses.inspect(move |_| _ = &place).boxed())
        };
        stream::once(start)
            .flat_map(|started| started.unwrap_or_else(|error| stream::iter([error_response(error)]).boxed()))
            .boxed()
    }
}
