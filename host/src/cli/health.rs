//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::Controller;

/// Together these bound the file descriptors and the memory that clients can take.
const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_LIFE: Duration = Duration::from_secs(5);
/// Each connection gets this long before it must make way for a new one. A probe needs far less.
const LEAST_LIFE: Duration = Duration::from_millis(100);

struct Connection {
    accepted: Instant,
    has_asked: Arc<AtomicBool>,
    task: AbortOnDropHandle<()>,
}

/// When it is full, the oldest silent connection makes way. To stop accepting would leave probes queued behind them.
pub async fn serve(listener: TcpListener, controller: Arc<Controller>) {
    let mut open: Vec<Connection> = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let silent = open.iter().position(|connection| !connection.has_asked.load(Ordering::Relaxed));
            // Among clients that ask and then do not read, a newcomer is the only silent one.
            let oldest = open.remove(silent.filter(|index| *index < MAX_CONNECTIONS / 2).unwrap_or(0));
            if oldest.accepted.elapsed() < LEAST_LIFE {
                sleep_until(oldest.accepted + LEAST_LIFE).await;
            }
            // An aborted task holds its socket until a worker gets to it, which a busy one may not for a while.
            oldest.task.abort();
            let _ = oldest.task.await;
        }
        let has_asked = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(converse(stream, controller.clone(), has_asked.clone()));
        open.push(Connection { accepted: Instant::now(), has_asked, task: AbortOnDropHandle::new(task) });
    }
}

async fn converse(stream: TcpStream, controller: Arc<Controller>, has_asked: Arc<AtomicBool>) {
    let service = service_fn(|request: Request<_>| {
        has_asked.store(true, Ordering::Relaxed);
        std::future::ready(Ok::<_, Infallible>(answer(&controller, request.uri().path())))
    });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
    let _ = timeout(CONNECTION_LIFE, builder.serve_connection(TokioIo::new(stream), service)).await;
}

fn answer(controller: &Controller, path: &str) -> Response<String> {
    let (status, body) = match path {
        "/healthz" => match controller.liveness() {
            Ok(()) => (StatusCode::OK, "ok\n".into()),
            Err(death) => (StatusCode::SERVICE_UNAVAILABLE, death + "\n"),
        },
        "/metrics" => (StatusCode::OK, controller.metrics()),
        "/readyz" => match controller.readiness() {
            (true, report) => (StatusCode::OK, report),
            (false, report) => (StatusCode::SERVICE_UNAVAILABLE, report),
        },
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let kind = match path {
        "/metrics" => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        _ => "text/plain; charset=utf-8",
    };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
