//! HTTP with JSON. It follows no redirect, and uses no proxy.

use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, SET_COOKIE};
use hyper::{HeaderMap, Request};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde_json::Value;

use super::connector::{Connector, explain};
use super::response::{MAX_BYTES, Response, Unanswered};

/// Less than most servers wait, so that no request meets a connection that is being closed.
const IDLE: Duration = Duration::from_secs(2);
/// A gateway says these of a request that it has passed on.
const NO_ANSWER: [u16; 4] = [408, 502, 503, 504];

pub struct Http(Client<Connector, Full<Bytes>>);

impl Http {
    pub fn new(connector: Connector) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        Self(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE).build(connector))
    }

    /// Also returns the cookies that the server set, each as `name=value`.
    pub async fn send(
        &self,
        method: &str,
        url: &str,
        headers: &HeaderMap,
        body: Option<&Value>,
    ) -> Result<(Response, Vec<String>), Unanswered> {
        let bytes = body.map(Value::to_string).unwrap_or_default();
        let request = Request::builder().method(&*method.to_uppercase()).uri(url).body(Full::from(bytes));
        let mut request = request.map_err(|error| Unanswered::unsent(error.to_string()))?;
        let json = HeaderValue::from_static("application/json");
        request.headers_mut().insert(ACCEPT, json.clone());
        request.headers_mut().extend(body.map(|_| (CONTENT_TYPE, json)));
        request.headers_mut().extend(headers.clone());

        let sent = self.0.request(request).await.map_err(|error| match error.is_connect() {
            true => Unanswered::unsent(format!("cannot connect: {}", explain(&error))),
            false => Unanswered::lost(explain(&error)),
        });
        let (head, body) = sent?.into_parts();
        let status = head.status;
        if status.is_redirection() {
            return Err(Unanswered::lost(format!(
                "the status is {status}, and no redirect is followed: correct the `url`"
            )));
        }
        if NO_ANSWER.contains(&status.as_u16()) {
            return Err(Unanswered::lost(format!("the status is {status}")));
        }
        let bytes = Limited::new(body, MAX_BYTES).collect().await.map_err(|error| {
            Unanswered::lost(format!("the reply is cut short, or larger than 1 MiB ({})", explain(&*error)))
        });
        let bytes = bytes?.to_bytes();
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        let cookies = head.headers.get_all(SET_COOKIE).into_iter();
        let cookies = cookies.filter_map(|line| Some(line.to_str().ok()?.split(';').next()?.trim().into())).collect();
        Ok((Response { status: status.as_u16().into(), is_success: status.is_success(), body }, cookies))
    }
}
