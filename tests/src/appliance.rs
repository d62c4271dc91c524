//! The appliance of docs/appliance-tutorial.md: shares behind HTTP with JSON, over TLS. It reuses IDs, and has further
//! ways to log in, to list and to misbehave.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::{Context, Result};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::Certificates;

const PAGE: usize = 2;

pub struct Appliance {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Answers with this status, and does nothing.
    Status(u16),
    /// Does it, and cuts the connection.
    LoseReply,
}

#[derive(Default)]
pub struct State {
    /// The header that a request must have, as `name: value`. A log-in with `password` sets it.
    pub proof: String,
    pub password: String,
    pub logins: usize,
    pub pool: String,
    pub shares: BTreeMap<u64, Value>,
    /// For each copy: its share, and its state. A test ends it, by [`State::finish_jobs`].
    pub jobs: Vec<(Value, &'static str)>,
    /// Each as `METHOD target body`.
    pub requests: Vec<String>,
    /// A request takes off the first entry with which it starts.
    pub faults: Vec<(String, Fault)>,
    last_serial: u64,
}

struct Request {
    method: String,
    target: String,
    /// Each as `name: value`.
    headers: Vec<String>,
    body: Value,
}

impl Appliance {
    pub const TOKEN: &str = "canary0token0canary";

    pub fn start(certificates: &Certificates, needs_client_certificate: bool) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let proof =
            if needs_client_certificate { String::new() } else { format!("authorization: Bearer {}", Self::TOKEN) };
        let state = Arc::new(Mutex::new(State { proof, pool: "first".into(), ..State::default() }));
        let appliance = Self { port: listener.local_addr()?.port(), state };
        let (tls, state) = (certificates.server_config(needs_client_certificate)?, Arc::downgrade(&appliance.state));
        std::thread::spawn(move || accept(&listener, &tls, &state));
        Ok(appliance)
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn accept(listener: &TcpListener, tls: &Arc<ServerConfig>, state: &Weak<Mutex<State>>) {
    for stream in listener.incoming().flatten() {
        let (tls, Some(state)) = (tls.clone(), state.upgrade()) else { return };
        std::thread::spawn(move || serve(stream, tls, &state));
    }
}

/// One request for each connection.
fn serve(stream: TcpStream, tls: Arc<ServerConfig>, state: &Mutex<State>) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = StreamOwned::new(ServerConnection::new(tls)?, stream);
    let request = read(&mut stream)?;
    let answer = state.lock().unwrap_or_else(PoisonError::into_inner).answer(&request);
    let (status, header, body) = answer.context("the reply is to be lost")?;
    let body = body.to_string();
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{header}content-length: {}\r\n\r\n", body.len());
    stream.write_all((head + &body).as_bytes())?;
    stream.conn.send_close_notify();
    Ok(stream.flush()?)
}

fn read(stream: &mut impl Read) -> Result<Request> {
    let mut bytes = Vec::new();
    loop {
        let mut chunk = [0; 4096];
        let count = stream.read(&mut chunk)?;
        anyhow::ensure!(count > 0, "the request is cut short");
        bytes.extend(&chunk[..count]);
        let mut room = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Request::new(&mut room);
        let httparse::Status::Complete(start) = head.parse(&bytes)? else { continue };
        let line = |header: &httparse::Header| format!("{}: {}", header.name, String::from_utf8_lossy(header.value));
        let headers: Vec<String> = head.headers.iter().map(line).collect();
        let length = headers.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
        if bytes.len() - start >= length {
            let body = serde_json::from_slice(&bytes[start..]).unwrap_or_default();
            return Ok(Request {
                method: head.method.unwrap_or_default().into(),
                target: head.path.unwrap_or_default().into(),
                headers,
                body,
            });
        }
    }
}

impl State {
    pub fn share_named(&self, name: &str) -> Option<Value> {
        self.shares.values().find(|share| share["name"] == name).cloned()
    }

    /// It gets the lowest ID that is free.
    pub fn add_share(&mut self, mut share: Value) -> Value {
        let id = (1..).find(|id| !self.shares.contains_key(id)).unwrap_or_default();
        self.last_serial += 1;
        share["id"] = json!(id);
        share["path"] = json!(format!("/export/{id}-{:04x}", self.last_serial * 7919));
        self.shares.insert(id, share.clone());
        share
    }

    pub fn finish_jobs(&mut self, outcome: &'static str) {
        for index in 0..self.jobs.len() {
            if self.jobs[index].1 == "running" {
                self.jobs[index].1 = outcome;
                if outcome == "done" {
                    self.add_share(self.jobs[index].0.clone());
                }
            }
        }
    }

    /// The status, a header's line, and the body. `None` if it is to be lost.
    fn answer(&mut self, request: &Request) -> Option<(u16, String, Value)> {
        let line = format!("{} {} {}", request.method, request.target, request.body);
        self.requests.push(line.clone());
        if request.target == "/v1/login" {
            return Some(self.log_in(&request.body));
        }
        if !self.proof.is_empty() && !request.headers.contains(&self.proof) {
            return Some((401, String::new(), json!({ "error": format!("unknown: {:?}", request.headers) })));
        }
        let fault = self.faults.iter().position(|(start, _)| line.starts_with(start));
        let fault = fault.map(|index| self.faults.remove(index).1);
        let (status, body) = match fault {
            Some(Fault::Status(status)) => {
                (status, json!({ "error": format!("as the test asked: {:?}", request.headers) }))
            }
            Some(Fault::LoseReply) | None => self.act(request),
        };
        (fault != Some(Fault::LoseReply)).then(|| (status, "location: /v1/elsewhere\r\n".into(), body))
    }

    /// As some appliances do, it fails with a status of success.
    fn log_in(&mut self, body: &Value) -> (u16, String, Value) {
        if body["user"] != "admin" || body["password"] != self.password {
            return (200, String::new(), json!({ "ok": false, "got": body }));
        }
        self.logins += 1;
        let session = format!("canary0session0{}", self.logins);
        let by_cookie = body["cookie"] == true;
        self.proof = if by_cookie { format!("cookie: sid={session}") } else { format!("x-session: {session}") };
        let cookie = if by_cookie { format!("set-cookie: sid={session}; Secure\r\n") } else { String::new() };
        (200, cookie, json!({ "ok": true, "session": (!by_cookie).then_some(session) }))
    }

    fn act(&mut self, Request { method, target, headers, body }: &Request) -> (u16, Value) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let missing = (404, json!({ "error": "no such thing" }));
        let id = |text: &str| text.parse::<u64>().unwrap_or_default();
        match (method.as_str(), &path.split('/').skip(2).collect::<Vec<_>>()[..]) {
            ("GET", ["pools", "main"]) => {
                (200, json!({ "uuid": self.pool, "free": 48u64 << 30, "total": 64u64 << 30 }))
            }
            ("GET", ["shares"]) => {
                (200, json!({ "shares": Vec::from_iter(parameter("name").and_then(|name| self.share_named(name))) }))
            }
            ("GET", ["pages"]) => {
                let mut rest = self.shares.range(parameter("from").map_or(0, id)..);
                let page: Vec<&Value> = rest.by_ref().take(PAGE).map(|(_, share)| share).collect();
                (200, json!({ "shares": page, "next": rest.next().map(|(id, _)| id) }))
            }
            ("GET", ["endless"]) => (200, json!({ "shares": [], "next": 1 })),
            ("GET", ["huge"]) => (200, json!({ "shares": [], "padding": "x".repeat(2 << 20) })),
            (_, ["echo", ..]) => (200, json!({ "target": target, "body": body, "headers": headers })),
            ("POST", ["shares"]) if body["bytes"].is_u64() => (201, self.add_share(body.clone())),
            ("POST", ["copies"]) => {
                self.jobs.push((body.clone(), "running"));
                (202, json!({ "job": self.jobs.len() - 1 }))
            }
            ("GET", ["jobs", number]) => match self.jobs.get(id(number) as usize) {
                Some((_, state)) => (200, json!({ "state": state, "why": "a disk has failed" })),
                None => missing,
            },
            ("PATCH", ["shares", number]) => match self.shares.get_mut(&id(number)) {
                Some(share) => {
                    share["bytes"] = body["bytes"].clone();
                    (200, share.clone())
                }
                None => missing,
            },
            ("DELETE", ["shares", number]) => self.shares.remove(&id(number)).map_or(missing, |share| (200, share)),
            _ => missing,
        }
    }
}
