//! One session with a server, which is opened when it is first needed, and again when it has ended.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::HeaderName;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout_at;

use super::connector::{self, Connector};
use super::http::Http;
use super::response::{Response, Unanswered};
use super::websocket::Socket;
use crate::config::templates::{Auth, Endpoint, Filled, Login, Values, fill_text, text_of};
use crate::model::error::{Kind, Result};
use crate::model::fence::Fence;
use crate::system::credential::{Keys, Secrets};

/// Servers limit log-ins, and may lock an account. A new credential is tried at once, since it gets a new client.
const LOGIN_PAUSE: Duration = Duration::from_secs(10);
/// A shorter cookie is a setting, and would be found in ordinary words.
const SHORTEST_SESSION_COOKIE: usize = 8;

pub struct Client {
    endpoint: Endpoint,
    authorities: Vec<u8>,
    keys: Keys,
    connector: Connector,
    http: Http,
    state: Mutex<State>,
    secrets: std::sync::Mutex<Secrets>,
}

enum State {
    Closed,
    Open(Arc<Session>),
    Refused(Instant, Unanswered),
}

#[derive(Default)]
struct Session {
    headers: HeaderMap,
    query: Vec<(String, String)>,
    socket: Option<Socket>,
}

impl Session {
    fn add_header(&mut self, name: &str, value: &str) -> Result<()> {
        let header = name.parse::<HeaderName>().ok().zip(value.parse().ok());
        let unfit =
            || Kind::Retry.error(format!("the header {name} cannot hold the credential: save that as one line"));
        let (name, value) = header.ok_or_else(unfit)?;
        self.headers.insert(name, value);
        Ok(())
    }
}

impl Client {
    /// Connects to nothing yet.
    pub fn new(endpoint: &Endpoint, authorities: Vec<u8>, keys: Keys) -> Result<Self> {
        let connector = connector::new(endpoint, &authorities, &keys)?;
        Ok(Self {
            endpoint: endpoint.clone(),
            authorities,
            secrets: keys.secrets().into(),
            keys,
            http: Http::new(connector.clone()),
            connector,
            state: State::Closed.into(),
        })
    }

    pub fn was_made_from(&self, endpoint: &Endpoint, authorities: &[u8], keys: &Keys) -> bool {
        self.endpoint == *endpoint && self.authorities == authorities && self.keys == *keys
    }

    /// The credential's, and the session's.
    pub fn secrets(&self) -> Secrets {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Sends it a second time only if the server has said that it wants a new log-in.
    pub async fn send(&self, request: &Filled, fence: &Fence, deadline: Instant) -> Result<Response, Unanswered> {
        for _ in 0..if self.endpoint.login().is_some() { 2 } else { 1 } {
            let session = timeout_at(deadline.into(), self.session()).await;
            let session = session.map_err(|_| Unanswered::unsent("cannot connect and log in by the deadline"))??;
            fence.check()?;
            if Instant::now() > deadline {
                return Err(Unanswered::unsent("its deadline had passed"));
            }
            let Ok(sent) = timeout_at(deadline.into(), self.exchange(&session, request)).await else {
                // Nothing else may tell of a dead connection.
                self.end(&session);
                return Err(Unanswered::lost("no reply came by its deadline"));
            };
            let (response, _) = sent?;
            if !self.is_unauthenticated(&response) {
                return Ok(self.judged(response));
            }
            self.end(&session);
        }
        if self.endpoint.login().is_none() {
            return Err(self.refusal());
        }
        let refusal = Unanswered::unsent("the log-in succeeds, but its session is refused: check `login.session`");
        *self.state.lock().await = State::Refused(Instant::now(), refusal.clone());
        Err(refusal)
    }

    fn refusal(&self) -> Unanswered {
        Unanswered::unsent(match &self.endpoint.auth {
            Some((_, credential)) => format!("the server refuses the credential in {credential}: correct that"),
            None => "the server wants a credential: give the grant `auth` and `credential`".into(),
        })
    }

    fn is_unauthenticated(&self, response: &Response) -> bool {
        let expired = self.endpoint.login().and_then(|login| login.expired.as_ref());
        let complaint = (!response.is_success).then(|| text_of(&response.body));
        response.status == 401
            || expired.is_some_and(|test| test.holds(response.status, &response.body, complaint.as_deref()))
    }

    fn judged(&self, mut response: Response) -> Response {
        if let Some(test) = &self.endpoint.succeeded {
            response.is_success &= test.holds(response.status, &response.body, None);
        }
        response
    }

    async fn exchange(&self, session: &Session, request: &Filled) -> Result<(Response, Vec<String>), Unanswered> {
        match (request, &session.socket) {
            (Filled::JsonRpc { method, params }, Some(socket)) => Ok((socket.call(method, params).await?, Vec::new())),
            (Filled::Http { method, target, body }, None) => {
                let mut url = format!("{}{target}", self.endpoint.url);
                session.query.iter().for_each(|(key, value)| Filled::add_to_query(&mut url, key, value));
                self.http.send(method, &url, &session.headers, body.as_ref()).await
            }
            _ => Err(Unanswered::unsent("the request is not of the server's protocol")),
        }
    }

    fn end(&self, session: &Arc<Session>) {
        // Whoever holds the lock is opening a new one.
        if let Ok(mut state) = self.state.try_lock()
            && matches!(&*state, State::Open(open) if Arc::ptr_eq(open, session))
        {
            *state = State::Closed;
        }
    }

    async fn session(&self) -> Result<Arc<Session>, Unanswered> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(session) if !session.socket.as_ref().is_some_and(Socket::is_closed) => {
                return Ok(session.clone());
            }
            State::Refused(time, refusal) if time.elapsed() < LOGIN_PAUSE => return Err(refusal.clone()),
            State::Closed | State::Open(_) | State::Refused(..) => *state = State::Closed,
        }
        let mut secrets = self.keys.secrets();
        let mut session = self.connect(&mut secrets).await?;
        if let Some(login) = self.endpoint.login()
            && let Some(refusal) = self.log_in(login, &mut session, &mut secrets).await?
        {
            *state = State::Refused(Instant::now(), refusal.clone());
            return Err(refusal);
        }
        *self.secrets.lock().unwrap_or_else(PoisonError::into_inner) = secrets;
        let session = Arc::new(session);
        *state = State::Open(session.clone());
        Ok(session)
    }

    async fn connect(&self, secrets: &mut Secrets) -> Result<Session, Unanswered> {
        let mut session = Session::default();
        for (name, value) in &self.endpoint.headers {
            session.add_header(name, value)?;
        }
        match &self.endpoint.auth {
            Some((Auth::Bearer, _)) => {
                session.add_header("authorization", &format!("Bearer {}", self.keys.text("token")?.trim()))?;
            }
            Some((Auth::Basic, _)) => {
                let pair =
                    BASE64_STANDARD.encode(format!("{}:{}", self.keys.text("username")?, self.keys.text("password")?));
                secrets.add(&pair);
                session.add_header("authorization", &format!("Basic {pair}"))?;
            }
            Some((Auth::Certificate | Auth::Login(_), _)) | None => {}
        }
        if self.endpoint.is_websocket() {
            session.socket = Some(Socket::open(self.connector.clone(), &self.endpoint.url, &session.headers).await?);
        }
        Ok(session)
    }

    /// Returns the server's refusal, if it has refused. Nothing of its reply is shown, since that may hold a session.
    async fn log_in(
        &self,
        login: &Login,
        session: &mut Session,
        secrets: &mut Secrets,
    ) -> Result<Option<Unanswered>, Unanswered> {
        let key = |name: &str| Ok((name.to_string(), Value::from(self.keys.text(name)?)));
        let values: Values = login.action.placeholders().into_iter().map(key).collect::<Result<_>>()?;
        let request = login.action.fill(&values).map_err(Unanswered::unsent)?;
        let sent = self.exchange(session, &request).await;
        let (response, cookies) = sent.map_err(|lost| Unanswered::unsent(format!("cannot log in: {}", lost.error)))?;
        let Response { status, is_success, body } = self.judged(response);
        if !is_success || !login.succeeded.as_ref().is_none_or(|test| test.holds(status, &body, None)) {
            // Too many log-ins, or a fault of its own.
            let may_pass = status == 429 || !(0..500).contains(&status);
            let failure = Unanswered::unsent(format!("the log-in fails with status {status}: check the server"));
            let refusal = format!("{}, or the grant's `login` (status {status})", self.refusal().error);
            return Ok(Some(if may_pass { failure } else { Unanswered::unsent(refusal) }));
        }
        let values = cookies.iter().filter_map(|cookie| Some(cookie.split_once('=')?.1));
        values.filter(|value| value.len() >= SHORTEST_SESSION_COOKIE).for_each(|value| secrets.add(value));
        if !cookies.is_empty() {
            session.add_header("cookie", &cookies.join("; "))?;
        }
        let Some(pointer) = &login.session else { return Ok(None) };
        let lack = || Unanswered::unsent(format!("the reply to the log-in has no {pointer}: correct `login.session`"));
        let token = body.pointer(pointer).ok_or_else(lack)?;
        secrets.add(&text_of(token));
        let values = Values::from([("session".into(), token.clone())]);
        let fill = |text: &str| fill_text(text, &values).map_err(Unanswered::unsent);
        for (name, text) in &login.headers {
            session.add_header(name, &fill(text)?)?;
        }
        for (key, text) in &login.query {
            session.query.push((key.clone(), fill(text)?));
        }
        Ok(None)
    }
}
