//! JSON-RPC 2.0 on one WebSocket, which any number of calls share.

use std::collections::HashMap;

use futures::{Sink, SinkExt, Stream, StreamExt};
use hyper::{HeaderMap, Uri};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};
use tower::ServiceExt;

use super::connector::{Connector, explain};
use super::response::{MAX_BYTES, Response, Unanswered};

/// TrueNAS refuses a connection's twenty-first call.
const CALLS_AT_ONCE: usize = 16;

type Answer = oneshot::Sender<Result<Response, Unanswered>>;

struct Call {
    method: String,
    params: Value,
    answer: Answer,
}

/// The connection ends when this is dropped.
pub struct Socket(mpsc::Sender<Call>);

impl Socket {
    pub async fn open(connector: Connector, url: &str, headers: &HeaderMap) -> Result<Self, Unanswered> {
        let failure = |error: &(dyn std::error::Error + 'static)| {
            Unanswered::unsent(format!("cannot connect: {}", explain(error)))
        };
        let as_http: Uri = url.replacen("ws", "http", 1).parse().map_err(|error| failure(&error))?;
        let stream = connector.oneshot(as_http).await.map_err(|error| failure(&*error))?;
        let mut request = url.into_client_request().map_err(|error| failure(&error))?;
        request.headers_mut().extend(headers.clone());
        let limits = WebSocketConfig::default().max_message_size(Some(MAX_BYTES)).max_frame_size(Some(MAX_BYTES));
        let opened = tokio_tungstenite::client_async_with_config(request, TokioIo::new(stream), Some(limits)).await;
        let (socket, _) = opened.map_err(|error| failure(&error))?;
        let (sender, calls) = mpsc::channel(1);
        tokio::spawn(serve(socket, calls));
        Ok(Self(sender))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn call(&self, method: &str, params: &Value) -> Result<Response, Unanswered> {
        let (answer, answered) = oneshot::channel();
        let call = Call { method: method.into(), params: params.clone(), answer };
        let closed = || Unanswered::unsent("the connection has closed");
        self.0.send(call).await.map_err(|_| closed())?;
        answered.await.map_err(|_| closed())?
    }
}

async fn serve(
    mut socket: impl Stream<Item = Result<Message, Error>> + Sink<Message, Error = Error> + Unpin,
    mut calls: mpsc::Receiver<Call>,
) {
    let mut waiting: HashMap<u64, Answer> = HashMap::new();
    let mut last_id = 0;
    let cause = loop {
        tokio::select! {
            call = calls.recv(), if waiting.len() < CALLS_AT_ONCE => {
                let Some(Call { method, params, answer }) = call else { return };
                // Its deadline passed while it stood in line.
                if answer.is_closed() {
                    continue;
                }
                last_id += 1;
                waiting.insert(last_id, answer);
                let request = json!({ "jsonrpc": "2.0", "id": last_id, "method": method, "params": params });
                if let Err(error) = socket.send(Message::text(request.to_string())).await {
                    break explain(&error);
                }
            }
            message = socket.next() => match message {
                Some(Ok(message)) => deliver(&message.into_data(), &mut waiting),
                Some(Err(error)) => break explain(&error),
                None => break "the server has closed the connection".into(),
            },
            () = tokio::time::sleep(std::time::Duration::from_secs(1)), if waiting.len() >= CALLS_AT_ONCE => {
                waiting.retain(|_, answer| !answer.is_closed());
            }
        }
    };
    for answer in waiting.into_values() {
        let _ = answer.send(Err(Unanswered::lost(cause.clone())));
    }
}

/// Passes over notifications, and all else that answers no call.
fn deliver(message: &[u8], waiting: &mut HashMap<u64, Answer>) {
    let Ok(body) = serde_json::from_slice::<Value>(message) else { return };
    let is_success = body["error"].is_null();
    if is_success && body.get("result").is_none() {
        return;
    }
    let Some(answer) = body["id"].as_u64().and_then(|id| waiting.remove(&id)) else { return };
    let code = body["error"]["code"].as_i64().and_then(|code| code.try_into().ok());
    let _ = answer.send(Ok(Response { status: if is_success { 0 } else { code.unwrap_or(-1) }, is_success, body }));
}
