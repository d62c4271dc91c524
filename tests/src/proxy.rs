//! Stands between a host and the real API server, to record, refuse and delay what passes.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use crate::control_plane::kubeconfig;
use crate::{ControlPlane, Daemon, Dice};

#[derive(Default)]
struct State {
    /// Request lines, such as `GET /api/v1/nodes?watch=true HTTP/1.1`.
    requests: Vec<String>,
    /// The start of a request line, a status to answer it with, and how many more times.
    refusals: Vec<(String, u16, usize)>,
    /// The start of a request line, and how many more times it is passed on and its reply dropped.
    losses: Vec<(String, usize)>,
    /// Requests that start with this wait until it changes.
    stall: Option<String>,
    /// Watches of this resource deliver only what arrived before this time.
    lag: Option<(String, Instant)>,
    /// When each event of that resource first arrived. It comes again with each new watch until it is delivered.
    arrivals: HashMap<String, Instant>,
    /// Decides the fate of each request, during a storm.
    storm: Option<Dice>,
    is_down: bool,
    /// Watches that began before this count of silencings deliver nothing more, and never end.
    silencings: usize,
    /// Every open watch, by its connection to the host.
    watches: Vec<TcpStream>,
    /// Whether to tell the next watch of each of these resources that its version is too old.
    expired: Vec<String>,
    /// All that watches have sent, delivered or not.
    watched: String,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread of the proxy panics")
    }
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    /// `kubectl proxy`, which adds TLS and the host's token.
    _upstream: Daemon,
}

impl Proxy {
    pub fn start(plane: &ControlPlane, folder: &Path) -> Result<Self> {
        let socket = folder.join("proxy.sock");
        let mut command = plane.kubectl(&["proxy", "--unix-socket"]);
        command.arg(&socket).env("KUBECONFIG", plane.host_kubeconfig());
        let mut upstream = Daemon::start(command, &folder.join("proxy.log"))?;
        upstream.wait_for("kubectl proxy listens", |_| UnixStream::connect(&socket).ok())?;

        let listener = TcpListener::bind("127.0.0.1:0")?;
        let file = folder.join("proxy.kubeconfig");
        let cluster = json!({ "server": format!("http://{}", listener.local_addr()?) });
        std::fs::write(&file, kubeconfig(&cluster, &json!({}), "wharfinger"))?;
        let proxy = Self { kubeconfig: file, shared: Arc::default(), _upstream: upstream };
        let shared = proxy.shared.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (shared, socket) = (shared.clone(), socket.clone());
                std::thread::spawn(move || relay(&shared, &socket, client));
            }
        });
        Ok(proxy)
    }

    /// The request lines so far that start with `start`.
    pub fn requests(&self, start: &str) -> Vec<String> {
        self.shared.state().requests.iter().filter(|line| line.starts_with(start)).cloned().collect()
    }

    /// Answers the next `times` requests that start with `start` itself.
    pub fn refuse(&self, start: &str, status: u16, times: usize) {
        self.shared.state().refusals.push((start.into(), status, times));
    }

    /// Passes on the next `times` requests that start with `start`, and drops their replies.
    pub fn lose_reply(&self, start: &str, times: usize) {
        self.shared.state().losses.push((start.into(), times));
    }

    /// Keeps the requests that start with `start` from the API server, until the next call.
    pub fn stall(&self, start: Option<&str>) {
        self.shared.state().stall = start.map(Into::into);
        self.shared.changed.notify_all();
    }

    /// Holds back, from now on, what watches of `resource` send. A second call lets through what
    /// came before `since`. They still end on time, so the host cannot tell.
    pub fn lag(&self, resource: &str, since: Instant) {
        self.shared.state().lag = Some((format!("/{resource}?"), since));
    }

    /// With a seed: about half of all requests get a 409, 429 or 500, are delayed, or lose their reply.
    pub fn storm(&self, seed: Option<u64>) {
        self.shared.state().storm = seed.map(Dice);
    }

    /// While it is down, every connection is cut.
    pub fn set_down(&self, is_down: bool) {
        let mut state = self.shared.state();
        state.is_down = is_down;
        state.watches.drain(..).for_each(|watch| drop(watch.shutdown(Shutdown::Both)));
    }

    /// The watches that are open stay so, and deliver nothing more.
    pub fn silence_watches(&self) {
        self.shared.state().silencings += 1;
    }

    /// Cuts the watches, and answers the next of each of these resources with a 410.
    pub fn expire_watches(&self, resources: &[&str]) {
        self.shared.state().expired = resources.iter().map(|resource| format!("/{resource}?")).collect();
        self.set_down(false);
    }

    pub fn has_watched(&self, text: &str) -> bool {
        self.shared.state().watched.contains(text)
    }

    pub fn stop_refusing(&self) {
        self.shared.state().refusals.clear();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().lag = None;
        self.set_down(true);
        self.stall(None);
    }
}

/// Serves one request, and closes the connection.
fn relay(shared: &Arc<Shared>, socket: &Path, mut client: TcpStream) -> Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(line) = head.first().cloned() else { return Ok(()) };
    let length = head.iter().find_map(|header| header.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    if let Some(code) = note_request(shared, &line) {
        return answer(client, code);
    }
    let is_stalled = |state: &mut State| state.stall.as_ref().is_some_and(|start| line.starts_with(start));
    drop(shared.changed.wait_while(shared.state(), is_stalled));
    let is_watch = line.contains("watch=true");
    let (is_down, silencings, fate, is_expired) = {
        let mut state = shared.state();
        let is_expired = state.expired.extract_if(.., |resource| is_watch && line.contains(&*resource)).count() > 0;
        (state.is_down, state.silencings, state.storm.as_mut().map(|dice| dice.roll(12)), is_expired)
    };
    match fate {
        _ if is_down => return Ok(()),
        _ if is_expired => {
            let event = json!({ "type": "ERROR", "object": failure(410) });
            return Ok(write!(client, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{event}\n")?);
        }
        Some(0) if !line.starts_with("GET") => return answer(client, 409),
        Some(1 | 2) => return answer(client, 429),
        Some(3) => return answer(client, 500),
        Some(4) => std::thread::sleep(Duration::from_millis(700)),
        _ => {}
    }
    let mut upstream = UnixStream::connect(socket)?;
    // HTTP/1.0 has no chunks, so each event is a line.
    let head = head.join("\r\n").replacen("HTTP/1.1", if is_watch { "HTTP/1.0" } else { "HTTP/1.1" }, 1);
    write!(upstream, "{head}\r\nconnection: close\r\n\r\n")?;
    upstream.write_all(&body)?;
    let is_due = |(start, times): &&mut (String, usize)| line.starts_with(start) && *times > 0;
    let is_lost = shared.state().losses.iter_mut().find(is_due).map(|(_, times)| *times -= 1).is_some();
    if is_lost || (fate == Some(5) && !is_watch) {
        return Ok(upstream.read_to_end(&mut Vec::new()).map(drop)?);
    }

    if is_watch {
        shared.state().watches.push(client.try_clone()?);
    }
    let is_silenced = || is_watch && shared.state().silencings > silencings;
    let delivered = if is_watch {
        relay_events(shared, &line, &upstream, |event| if is_silenced() { Ok(()) } else { client.write_all(event) })
    } else {
        std::io::copy(&mut upstream, &mut client).map(drop)
    };
    if !is_silenced() {
        let _ = client.shutdown(Shutdown::Both);
    }
    upstream.shutdown(Shutdown::Both)?;
    Ok(delivered?)
}

/// Returns when the API server ends the watch. What is still held back then is dropped.
fn relay_events(
    shared: &Shared,
    request: &str,
    upstream: &UnixStream,
    mut deliver: impl FnMut(&[u8]) -> std::io::Result<()>,
) -> std::io::Result<()> {
    let (mut reader, mut line, mut held) = (BufReader::new(upstream), Vec::new(), VecDeque::new());
    let lag = |state: &State| state.lag.clone().filter(|(resource, _)| request.contains(resource));
    loop {
        upstream.set_read_timeout((!held.is_empty()).then_some(Duration::from_millis(50)))?;
        match reader.read_until(b'\n', &mut line) {
            Ok(0) => return Ok(()),
            Ok(_) => {
                let event = String::from_utf8_lossy(&std::mem::take(&mut line)).into_owned();
                let mut state = shared.state();
                state.watched += &event;
                let is_lagging = event.starts_with('{') && lag(&state).is_some();
                let arrived = is_lagging.then(|| *state.arrivals.entry(event.clone()).or_insert_with(Instant::now));
                held.push_back((arrived, event));
            }
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        let until = lag(&shared.state()).map(|(_, since)| since);
        while let Some((_, event)) = held.pop_front_if(|(arrived, _)| until.is_none() || *arrived <= until) {
            deliver(event.as_bytes())?;
        }
    }
}

fn failure(code: u16) -> serde_json::Value {
    json!({ "kind": "Status", "status": "Failure", "code": code, "message": "refused by the test" })
}

fn answer(mut client: TcpStream, code: u16) -> Result<()> {
    Ok(write!(client, "HTTP/1.1 {code} Refused\r\nconnection: close\r\n\r\n{}", failure(code))?)
}

/// Returns the status to refuse it with, if any.
fn note_request(shared: &Shared, line: &str) -> Option<u16> {
    let mut state = shared.state();
    state.requests.push(line.into());
    let (_, status, times) =
        state.refusals.iter_mut().find(|(start, _, times)| line.starts_with(start) && *times > 0)?;
    *times -= 1;
    Some(*status)
}
