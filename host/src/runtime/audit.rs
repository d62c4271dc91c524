//! A log line for each host call that changes something, or is denied.

use tracing::info;
use wharfinger_storage::model::error::{Cause, Error, Kind};
use wharfinger_storage::model::text::clip;

use crate::capabilities::Call;
use crate::metrics;

#[derive(Clone, Copy)]
pub enum HostCall {
    Reads(&'static str),
    Changes(&'static str),
}

impl HostCall {
    pub fn name(self) -> &'static str {
        match self {
            Self::Reads(name) | Self::Changes(name) => name,
        }
    }
}

pub struct Audit {
    digest: String,
    lines: usize,
    /// For the next line.
    command: Option<String>,
    values: Option<String>,
    /// A plugin that polls gets one line.
    last_failure: Option<(&'static str, Error)>,
}

impl Audit {
    pub fn new(digest: &str) -> Self {
        Self { digest: digest.into(), lines: 0, command: None, values: None, last_failure: None }
    }

    /// A plugin that needs more lines is stopped, since to drop any would let it hide a call.
    pub fn check_room(&self, call: &Call) -> wasmtime::Result<()> {
        let most = call.backend().limits.host_calls;
        if self.lines < most {
            return Ok(());
        }
        let problem = format!("it made more than {most} host calls that change something or are denied");
        Err(Kind::Retry.error(problem).because(Cause::TooManyHostCalls).into())
    }

    pub fn name_command(&mut self, name: &str, values: &[(String, String)]) {
        self.command = Some(clip(name, 64));
        let pairs: Vec<String> = values.iter().map(|(name, value)| format!("{name}={value}")).collect();
        self.values = (!pairs.is_empty()).then(|| clip(&pairs.join(" "), 1024));
    }

    pub fn command(&self) -> Option<&str> {
        self.command.as_deref()
    }

    pub fn forget_command(&mut self) {
        self.command = None;
        self.values = None;
    }

    pub fn record(&mut self, call: &Call, host_call: HostCall, failure: Option<&Error>) {
        let command = self.command.take();
        let values = self.values.take();
        let is_denied = failure.is_some_and(|error| error.kind == Kind::Denied);
        if is_denied {
            metrics::count_denial(call.backend());
        }
        if matches!(host_call, HostCall::Reads(_)) && !is_denied {
            return;
        }
        let name = host_call.name();
        let earlier = std::mem::replace(&mut self.last_failure, failure.map(|error| (name, error.clone())));
        if earlier.is_some() && earlier == self.last_failure {
            return;
        }
        self.lines += 1;
        let (plugin, volume) = (&call.backend().plugin_file, call.mark().ok().map(|mark| &mark.volume));
        let (outcome, cause) = (failure.map_or("ok", |error| error.kind.name()), failure.map(|error| &error.message));
        info!(plugin, digest = self.digest, volume, call = name, command, values, outcome, cause, "audit");
    }
}
