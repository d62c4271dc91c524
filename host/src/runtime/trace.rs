//! What a plugin did in its last calls, for `plugin test`. A host keeps none of this.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use wasmtime::WasmBacktrace;
use wharfinger_storage::model::error::{Error, Kind};
use wharfinger_storage::model::text::clip;

pub const MAX_FRAMES: usize = 32;
const MAX_TRANSCRIPTS: usize = 2;
const MAX_HOST_CALLS: usize = 64;
/// As the WIT has it.
const MAY_BE_PENDING: [&str; 7] =
    ["dirs.create", "lvm.create", "lvm.grow", "filesystem.format", "publish.remote-iscsi", "commands.", "api."];
const NEVER_PENDING: &str = "commands.makes-device";

/// One call of one export.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Transcript {
    pub export: &'static str,
    /// The last ones.
    pub host_calls: VecDeque<TracedCall>,
    pub log: Vec<String>,
    /// A Rust plugin's, as its SDK logs it.
    pub panic: Option<String>,
    /// The innermost function first.
    pub backtrace: Vec<String>,
    pub error: Option<TracedError>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TracedCall {
    /// With its arguments.
    pub call: String,
    pub error: Option<TracedError>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TracedError {
    pub kind: &'static str,
    pub message: String,
}

impl From<&Error> for TracedError {
    fn from(error: &Error) -> Self {
        Self { kind: error.kind.name(), message: error.message.clone() }
    }
}

impl Transcript {
    pub(super) fn add(&mut self, call: TracedCall) {
        if self.host_calls.len() == MAX_HOST_CALLS {
            self.host_calls.pop_front();
        }
        self.host_calls.push_back(call);
    }

    pub(super) fn set_backtrace(&mut self, trap: &wasmtime::Error) {
        let frames = trap.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
        let name = |frame: &wasmtime::FrameInfo| match frame.func_name() {
            Some(name) => clip(&format!("{:#}", rustc_demangle::demangle(name)), 200),
            None => format!("function {}", frame.func_index()),
        };
        self.backtrace = frames.iter().map(name).collect();
        // Those that carry a panic out are the same every time.
        let own =
            self.backtrace.iter().rposition(|name| name.starts_with("core::panicking::")).map_or(0, |last| last + 1);
        self.backtrace.drain(..own);
    }

    pub fn is_pending(&self) -> bool {
        is_pending(self.error.as_ref())
    }

    /// A pending host call that the plugin neither made again nor passed on.
    fn mishandled_pending(&self) -> Option<&TracedCall> {
        let index = self.host_calls.iter().rposition(|call| is_pending(call.error.as_ref()))?;
        let pending = &self.host_calls[index];
        let is_repeated = self.host_calls.iter().skip(index + 1).any(|later| later.call == pending.call);
        (!is_repeated && !self.is_pending()).then_some(pending)
    }
}

fn is_pending(error: Option<&TracedError>) -> bool {
    error.is_some_and(|error| error.kind == Kind::Pending.name())
}

#[derive(Clone, Default)]
pub struct Tracer(Arc<Mutex<Traces>>);

#[derive(Default)]
struct Traces {
    transcripts: VecDeque<Transcript>,
    stages_pending: bool,
    /// Each export's host calls that have been staged.
    staged: BTreeSet<(&'static str, String)>,
    mishandled: Option<(String, Transcript)>,
}

impl Tracer {
    fn traces(&self) -> MutexGuard<'_, Traces> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// While this is on, each host call that may be `pending` is so the first time that an export makes it.
    pub fn stage_pending(&self, is_on: bool) {
        self.traces().stages_pending = is_on;
    }

    pub fn has_staged(&self) -> bool {
        !self.traces().staged.is_empty()
    }

    /// `call` has no argument but a template's name, so that there are only so many.
    pub(super) fn is_to_be_staged(&self, export: &'static str, call: String) -> bool {
        let may_be = MAY_BE_PENDING.iter().any(|start| call.starts_with(start)) && call != NEVER_PENDING;
        let mut traces = self.traces();
        traces.stages_pending && may_be && traces.staged.len() < 1024 && traces.staged.insert((export, call))
    }

    pub(super) fn push(&self, transcript: Transcript) {
        let mut traces = self.traces();
        if let Some(pending) = transcript.mishandled_pending() {
            traces.mishandled.get_or_insert((pending.call.clone(), transcript.clone()));
        }
        if traces.transcripts.len() == MAX_TRANSCRIPTS {
            traces.transcripts.pop_front();
        }
        traces.transcripts.push_back(transcript);
    }

    /// The first host call whose `pending` was not passed on, with the call that made it.
    pub fn take_mishandled(&self) -> Option<(String, Transcript)> {
        self.traces().mishandled.take()
    }

    pub fn last(&self) -> Option<Transcript> {
        self.traces().transcripts.back().cloned()
    }

    /// The oldest first.
    pub fn take(&self) -> Vec<Transcript> {
        std::mem::take(&mut self.traces().transcripts).into()
    }
}
