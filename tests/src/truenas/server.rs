//! Connections, JSON-RPC framing, log-in and faults.

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, bail};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use tungstenite::handshake::server::{self as handshake, Callback, ErrorResponse, Response};
use tungstenite::{HandshakeError, Message, http};

use super::errors::{EFAULT, ENOTAUTHENTICATED, failed, no_method};
use super::{Reply, State, models, text};
use crate::tls::Certificates;

const PATH: &str = "/api/current";
/// A TLS stream cannot be split between threads, so each read gives up after this long to let replies out.
const READ_TIMEOUT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Answers with an error, and does nothing.
    Error,
    /// Does the work, and then cuts the connection.
    LoseReply,
    /// Waits for [`TrueNas::release`], and then does the work even if the connection has died.
    Hold,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    is_stopped: AtomicBool,
}

pub struct TrueNas {
    port: u16,
    shared: Arc<Shared>,
    listener: Option<JoinHandle<()>>,
}

impl TrueNas {
    pub fn start(certificates: &Certificates) -> Result<Self> {
        let config = certificates.server_config(false)?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        let shared = Arc::new(Shared { state: Mutex::new(State::new()), ..Shared::default() });
        let listener = thread::spawn({
            let shared = shared.clone();
            move || listen(&listener, &config, &shared)
        });
        Ok(Self { port, shared, listener: Some(listener) })
    }

    pub fn url(&self) -> String {
        format!("wss://127.0.0.1:{}{PATH}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// No request is served while the guard lives.
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.shared.state)
    }

    /// Carries out every held request, in the order of arrival, before it returns.
    pub fn release(&self) {
        let mut state = self.state();
        state.held = 0;
        for request in std::mem::take(&mut state.held_requests) {
            request.answer(request.carry_out(&mut state));
        }
    }
}

impl Drop for TrueNas {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::SeqCst);
        // The connection wakes the listener, which then sees the flag.
        if let (Ok(_), Some(listener)) = (TcpStream::connect(("127.0.0.1", self.port)), self.listener.take()) {
            let _ = listener.join();
        }
    }
}

/// A test that fails while it holds the state should not bring the server's threads down with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn listen(listener: &TcpListener, config: &Arc<ServerConfig>, shared: &Shared) {
    thread::scope(|scope| {
        for stream in listener.incoming().take_while(|_| !shared.is_stopped.load(Ordering::SeqCst)).flatten() {
            scope.spawn(|| serve(stream, config.clone(), shared));
        }
    });
}

struct CheckPath;

impl Callback for CheckPath {
    fn on_request(self, request: &handshake::Request, response: Response) -> Result<Response, ErrorResponse> {
        if request.uri().path() == PATH {
            return Ok(response);
        }
        let mut refusal = ErrorResponse::new(None);
        *refusal.status_mut() = http::StatusCode::NOT_FOUND;
        Err(refusal)
    }
}

fn serve(stream: TcpStream, config: Arc<ServerConfig>, shared: &Shared) -> Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(READ_TIMEOUT))?;
    stream.set_write_timeout(Some(Duration::from_secs(10)))?;
    let mut attempt = tungstenite::accept_hdr(StreamOwned::new(ServerConnection::new(config)?, stream), CheckPath);
    let mut socket = loop {
        match attempt {
            Ok(socket) => break socket,
            Err(HandshakeError::Interrupted(rest)) if !shared.is_stopped.load(Ordering::SeqCst) => {
                attempt = rest.handshake();
            }
            Err(error) => bail!("{error}"),
        }
    };
    let (replies, outbox) = mpsc::channel();
    let session = Arc::new(Session { api_key: Mutex::default(), replies });
    while !shared.is_stopped.load(Ordering::SeqCst) {
        for reply in outbox.try_iter() {
            socket.send(Message::text(reply.to_string()))?;
        }
        match socket.read() {
            Ok(Message::Text(message)) => receive(&message, &session, &mut lock(&shared.state))?,
            Ok(Message::Binary(_)) => socket.close(None)?,
            Ok(_) => {}
            Err(tungstenite::Error::Io(error)) if matches!(error.kind(), WouldBlock | Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

struct Session {
    /// The key that it logged in with.
    api_key: Mutex<Option<String>>,
    replies: mpsc::Sender<Value>,
}

pub struct Request {
    message: Value,
    session: Arc<Session>,
}

impl Request {
    fn carry_out(&self, state: &mut State) -> Reply {
        let method = text(&self.message["method"]);
        let result = state.call(method, self.message.get("params").cloned().unwrap_or(json!([])))?;
        if method.starts_with("auth.") && (result == true || result["response_type"] == "SUCCESS") {
            *lock(&self.session.api_key) = Some(state.api_key.clone());
            state.logins += 1;
        }
        Ok(result)
    }

    fn answer(&self, reply: Reply) {
        // A request with no ID is a notification.
        let Some(id) = self.message.get("id") else { return };
        let _ = self.session.replies.send(match reply {
            Ok(result) => json!({"jsonrpc": "2.0", "result": result, "id": id}),
            Err(error) => json!({"jsonrpc": "2.0", "error": error, "id": id}),
        });
    }
}

/// An error cuts the connection.
fn receive(message: &str, session: &Arc<Session>, state: &mut State) -> Result<()> {
    let Ok(message @ Value::Object(_)) = message.parse() else {
        let error = json!({"code": -32700, "message": "The message is not a JSON object"});
        return Ok(session.replies.send(json!({"jsonrpc": "2.0", "error": error, "id": null}))?);
    };
    let request = Request { message, session: session.clone() };
    if let Err(error) = admit(&request, state) {
        request.answer(Err(error));
        return Ok(());
    }
    let position = state.faults.iter().position(|(method, _)| request.message["method"] == *method);
    let fault = position.map(|position| state.faults.remove(position).1);
    match fault {
        None => request.answer(request.carry_out(state)),
        Some(Fault::Error) => request.answer(Err(failed(EFAULT, "the test asked for this failure"))),
        Some(Fault::LoseReply) => {
            let _ = request.carry_out(state);
            bail!("the test asked to lose this reply");
        }
        Some(Fault::Hold) => {
            state.held_requests.push(request);
            state.held += 1;
        }
    }
    Ok(())
}

fn admit(Request { message, session }: &Request, state: &mut State) -> Reply<()> {
    let (id, method) = (&message["id"], text(&message["method"]));
    let has_good_id = id.is_null() || id.is_string() || id.is_i64() || id.is_u64();
    let has_good_params = message.get("params").is_none_or(Value::is_array);
    if message["jsonrpc"] != "2.0" || method.is_empty() || !has_good_id || !has_good_params {
        return Err(json!({"code": -32600, "message": "The request is not JSON-RPC 2.0 with an array as 'params'"}));
    }
    state.calls.push(method.into());
    if !models::has_method(method) {
        return Err(no_method());
    }
    if !method.starts_with("auth.") && lock(&session.api_key).as_ref() != Some(&state.api_key) {
        return Err(failed(ENOTAUTHENTICATED, "Not authenticated"));
    }
    Ok(())
}
