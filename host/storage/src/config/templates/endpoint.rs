//! The server of an `api` grant, and how the host proves itself there.

use std::net::IpAddr;
use std::path::PathBuf;

use hyper::Uri;
use hyper::header::{HeaderName, HeaderValue};
use serde_json::{Map, Value, json};

use super::action::{Action, Protocol};
use super::credential::Credential;
use super::matcher::Matcher;
use super::placeholders::{hide, placeholders};
use crate::config::field::{Field, Section};
use crate::config::files::Files;
use crate::config::problem::Problem;
use crate::model::text::unknown;

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// With no `/` at its end.
    pub url: String,
    pub trust: Trust,
    /// `None` for a server that asks for none.
    pub auth: Option<(Auth, Credential)>,
    pub headers: Vec<(String, String)>,
    /// For a server that fails with a status of success.
    pub succeeded: Option<Matcher>,
    /// Points at the server's own words in a reply that failed.
    pub message: Option<String>,
    pub jobs: Option<Jobs>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    /// The server is on this machine, and has no TLS.
    Loopback,
    /// Certificates in PEM.
    Authorities(String),
    AuthoritiesIn(PathBuf),
    /// The SHA-256 of the server's own certificate, in hex.
    Fingerprint(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Auth {
    Bearer,
    Basic,
    Certificate,
    Login(Box<Login>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    /// Its placeholders are the credential's keys.
    pub action: Action,
    pub succeeded: Option<Matcher>,
    /// Points at what fills `{session}` in `headers` and `query`.
    pub session: Option<String>,
    pub headers: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    /// How the server says that it wants a new log-in, if not by the status 401.
    pub expired: Option<Matcher>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Jobs {
    /// Asks how `{job}` stands.
    pub action: Action,
    /// Points at the job's state.
    pub state: String,
    pub running: Vec<String>,
    pub succeeded: Vec<String>,
    pub failed: Vec<String>,
    /// Points at why it failed.
    pub message: Option<String>,
    /// Fits the failure that says that the server has forgotten it.
    pub absent: Matcher,
}

impl Endpoint {
    /// What only the operator may say, and no file of templates.
    pub(crate) const OPERATORS_KEYS: [&str; 4] = ["url", "ca", "fingerprint", "credential"];
    pub(crate) const KEYS: [&str; 6] = ["auth", "login", "headers", "succeeded", "message", "jobs"];

    pub(super) fn read(section: &Section, files: &Files) -> Result<Self, Problem> {
        let field = section.require("url", "https://nas.example.com")?;
        let url = read_url(field)?;
        let protocol = protocol_of(&url);
        let trust = match (section.get("ca"), section.get("fingerprint")) {
            (Some(ca), None) if ca.text()?.contains("-----BEGIN") => Trust::Authorities(ca.text()?.into()),
            (Some(ca), None) => Trust::AuthoritiesIn(files.locate(ca.text()?.trim())),
            (None, Some(fingerprint)) => Trust::Fingerprint(fingerprint.digest()?),
            (None, None) if !has_tls(&url) => Trust::Loopback,
            _ => {
                return Err(field.problem(
                    "say whom to trust there: add either `ca`, with a PEM file or its text, or `fingerprint`, with the \
                     SHA-256 of the server's certificate",
                ));
            }
        };
        Ok(Self {
            trust,
            auth: read_auth(section, protocol, files)?,
            headers: section.optional("headers", |field| read_headers(field, &[]))?.unwrap_or_default(),
            succeeded: section.optional("succeeded", Matcher::read)?,
            message: section.optional("message", Field::pointer)?,
            jobs: section.optional("jobs", |field| Jobs::read(field, protocol))?,
            url,
        })
    }

    pub(super) fn protocol(&self) -> Protocol {
        protocol_of(&self.url)
    }

    pub fn is_websocket(&self) -> bool {
        self.protocol() == Protocol::JsonRpc
    }

    pub fn login(&self) -> Option<&Login> {
        if let Some((Auth::Login(login), _)) = &self.auth { Some(login) } else { None }
    }

    pub(super) fn shown(&self, hidden: &str) -> Value {
        let Self { url, trust, auth, headers, succeeded, message, jobs } = self;
        let texts = |pairs: &[(String, String)]| {
            let all: Map<_, _> = pairs.iter().map(|(name, text)| (name.clone(), hide(text, hidden).into())).collect();
            (!all.is_empty()).then_some(all)
        };
        let mut shown = json!({
            "url": url,
            "credential": auth.as_ref().map(|(_, credential)| credential.shown()),
            "auth": auth.as_ref().map(|(auth, _)| auth.name()),
            "headers": texts(headers),
            "succeeded": succeeded.as_ref().map(Matcher::shown),
            "message": message,
        });
        match trust {
            Trust::Loopback => {}
            Trust::Authorities(text) => shown["ca"] = json!(text),
            Trust::AuthoritiesIn(file) => shown["ca"] = json!(file.to_string_lossy()),
            Trust::Fingerprint(digest) => shown["fingerprint"] = json!(digest),
        }
        if let Some(Login { action, succeeded, session, headers, query, expired }) = self.login() {
            shown["login"] = action.shown(hidden);
            shown["login"]["succeeded"] = json!(succeeded.as_ref().map(Matcher::shown));
            shown["login"]["expired"] = json!(expired.as_ref().map(Matcher::shown));
            shown["login"]["session"] = json!(
                session
                    .as_ref()
                    .map(|field| json!({ "field": field, "headers": texts(headers), "query": texts(query) }))
            );
        }
        if let Some(Jobs { action, state, running, succeeded, failed, message, absent }) = jobs {
            shown["jobs"] = action.shown(hidden);
            shown["jobs"]["state"] = json!(state);
            shown["jobs"]["running"] = json!(running);
            shown["jobs"]["succeeded"] = json!(succeeded);
            shown["jobs"]["failed"] = json!(failed);
            shown["jobs"]["message"] = json!(message);
            shown["jobs"]["absent"] = absent.shown();
        }
        shown
    }
}

fn protocol_of(url: &str) -> Protocol {
    if url.starts_with("ws") { Protocol::JsonRpc } else { Protocol::Http }
}

fn has_tls(url: &str) -> bool {
    url.starts_with("https:") || url.starts_with("wss:")
}

/// No error repeats it, since it may hold a password.
fn read_url(field: &Field) -> Result<String, Problem> {
    let uri = field.text()?.trim().parse::<Uri>().ok();
    let parts = uri.as_ref().and_then(|uri| Some((uri.scheme_str()?.to_lowercase(), uri.authority()?, uri)));
    let Some((scheme, authority, uri)) =
        parts.filter(|(scheme, ..)| ["https", "wss", "http", "ws"].contains(&&**scheme))
    else {
        return Err(field.problem("expected https://HOST for HTTP with JSON, or wss://HOST/PATH for JSON-RPC"));
    };
    if authority.as_str().contains('@') || uri.query().is_some() {
        return Err(field.problem("it has a user or a query: remove that, and put any key into the `credential`"));
    }
    let url = format!("{scheme}://{authority}{}", uri.path().trim_end_matches('/'));
    let is_loopback = authority.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if !has_tls(&url) && !is_loopback {
        return Err(field.problem(format!("without TLS, only a loopback address is allowed: use {scheme}s://")));
    }
    Ok(url)
}

fn read_auth(section: &Section, protocol: Protocol, files: &Files) -> Result<Option<(Auth, Credential)>, Problem> {
    if ["auth", "login", "credential"].iter().all(|key| section.get(key).is_none()) {
        return Ok(None);
    }
    let kind = section.require("auth", "bearer")?;
    let plain = [Some(&Auth::Bearer), Some(&Auth::Basic), Some(&Auth::Certificate), None];
    let auth = match kind.choice(&plain.map(|auth| (auth.map_or("login", Auth::name), auth)))? {
        Some(_) if section.get("login").is_some() => return Err(kind.problem("with a `login`, this must be `login`")),
        Some(auth) => auth.clone(),
        None => Auth::Login(Login::read(section.require("login", "{ post: /login, body: {...} }")?, protocol)?.into()),
    };
    let field = section.require("credential", "{ secret: nas }")?;
    let credential = Credential::read(field, files)?;
    let needs_only_token = match &auth {
        Auth::Bearer => true,
        Auth::Basic | Auth::Certificate => false,
        Auth::Login(login) => login.action.placeholders().iter().all(|key| *key == "token"),
    };
    if matches!(credential, Credential::File(_)) && !needs_only_token {
        return Err(field.problem("a `file` holds only a token, and this `auth` needs more: use `folder` or `secret`"));
    }
    Ok(Some((auth, credential)))
}

fn read_headers(field: &Field, known: &[&str]) -> Result<Vec<(String, String)>, Problem> {
    let headers = field.pairs()?;
    for (name, text) in &headers {
        if name.parse::<HeaderName>().is_err() || text.parse::<HeaderValue>().is_err() {
            return Err(field.problem(format!("{name:?} is no header, or its value has a line break")));
        }
        check_placeholders(placeholders(text), known, field)?;
    }
    Ok(headers)
}

fn check_placeholders<'a>(
    used: impl IntoIterator<Item = &'a str>,
    known: &[&str],
    field: &Field,
) -> Result<(), Problem> {
    match used.into_iter().find(|name| !known.contains(name)) {
        Some(name) => Err(field.problem(unknown("placeholder", name, known.iter().copied()))),
        None => Ok(()),
    }
}

impl Auth {
    fn name(&self) -> &'static str {
        match self {
            Self::Bearer => "bearer",
            Self::Basic => "basic",
            Self::Certificate => "certificate",
            Self::Login(_) => "login",
        }
    }
}

impl Login {
    fn read(field: &Field, protocol: Protocol) -> Result<Self, Problem> {
        // A WebSocket is its own session.
        let session = (protocol == Protocol::Http).then_some("session");
        let section =
            field.section(&protocol.keys(&["succeeded", "expired"].into_iter().chain(session).collect::<Vec<_>>()))?;
        let mut login = Self {
            action: Action::read(&section, protocol)?,
            succeeded: section.optional("succeeded", Matcher::read)?,
            expired: section.optional("expired", Matcher::read)?,
            session: None,
            headers: Vec::new(),
            query: Vec::new(),
        };
        check_placeholders(login.action.placeholders(), &["token", "username", "password"], field)?;
        if let Some(field) = section.get("session") {
            let session = field.section(&["field", "headers", "query"])?;
            login.session = Some(session.require("field", "/token")?.pointer()?);
            login.headers = session.optional("headers", |field| read_headers(field, &["session"]))?.unwrap_or_default();
            login.query = session.optional("query", Field::pairs)?.unwrap_or_default();
            check_placeholders(login.query.iter().flat_map(|(_, text)| placeholders(text)), &["session"], field)?;
        }
        Ok(login)
    }
}

impl Jobs {
    fn read(field: &Field, protocol: Protocol) -> Result<Self, Problem> {
        let section =
            field.section(&protocol.keys(&["state", "running", "succeeded", "failed", "message", "absent"]))?;
        let action = Action::read(&section, protocol)?;
        check_placeholders(action.placeholders(), &["job"], field)?;
        if action.placeholders().is_empty() {
            return Err(field.problem("it would ask about any job: use {job} in it"));
        }
        let states = |key, example| section.require(key, example)?.list(|state| !state.is_empty(), "a job's state");
        Ok(Self {
            action,
            state: section.require("state", "/status")?.pointer()?,
            running: states("running", "[Pending, Running]")?,
            succeeded: states("succeeded", "[Success]")?,
            failed: states("failed", "[Failure]")?,
            absent: section
                .optional("absent", Matcher::read)?
                .unwrap_or(Matcher::Fields { status: Some(404), field: None }),
            message: section.optional("message", Field::pointer)?,
        })
    }
}
