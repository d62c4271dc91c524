//! Runs a plugin's logic under `cargo test`, with no WebAssembly, no root and no storage.
//!
//! The fake keeps the rules that a plugin meets first: its grants, which call may do what, and its declared
//! parameters and templates. Only `wharfinger plugin test` tries the real host, and real storage.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::time::SystemTime;

pub use crate::fake::state::Storage;
use crate::fake::state::{self, Operation, State};
use crate::{
    AccessMode, Backend, Capacity, Check, Error, ErrorKind, Expand, Health, Outcome, Reply, Result, Snapshots,
    Validate, Volume, VolumeMode,
};

/// A host with the plugin `P`, every grant that it describes, and one claim: `default/data`, of 1 GiB.
pub struct FakeHost<P> {
    state: Rc<RefCell<State>>,
    plugin: PhantomData<P>,
}

/// What `provision` or `expand` gave.
#[derive(Clone, Debug, PartialEq)]
pub struct Made {
    pub size: u64,
    /// Its kind, such as `local`.
    pub source: Option<String>,
    pub needs_node_step: bool,
}

/// What a template is to answer.
#[derive(Clone, Debug, Default)]
pub struct FakeReply(Reply);

impl FakeReply {
    /// A success that prints this.
    pub fn printing(stdout: &str) -> Self {
        Self(Reply { stdout: stdout.into(), ..Reply::default() })
    }

    /// A failure with this exit status, HTTP status or gRPC code. The template then has no effect.
    pub fn failing(status: i32, stderr: &str) -> Self {
        Self(Reply { status, has_failed: true, stderr: stderr.into(), ..Reply::default() })
    }

    pub fn with_field(mut self, name: &str, value: &str) -> Self {
        self.0.fields.insert(name.into(), value.into());
        self
    }
}

impl<P: Backend> Default for FakeHost<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Backend> FakeHost<P> {
    /// The claim has the first volume mode and the first access mode that the plugin describes.
    pub fn new() -> Self {
        let plugin = P::describe().0.into_inner();
        let defaults =
            plugin.parameters.iter().filter_map(|one| Some((one.name.clone(), one.default.borrow().clone()?)));
        let state = State {
            operation: Operation::Provision,
            claim_name: "data".into(),
            claim_namespace: "default".into(),
            size: 1 << 30,
            size_limit: None,
            mode: *plugin.volume_modes.first().expect("describe gives no volume mode"),
            access_modes: vec![*plugin.access_modes.first().expect("describe gives no access mode")],
            mount_options: Vec::new(),
            parameters: defaults.collect(),
            has_origin: false,
            notes: String::new(),
            storage: Storage::default(),
            time: None,
            failures: Vec::new(),
            replies: Default::default(),
            calls: Vec::new(),
            log: Vec::new(),
            plugin,
        };
        Self { state: Rc::new(RefCell::new(state)), plugin: PhantomData }
    }

    fn with(self, change: impl FnOnce(&mut State)) -> Self {
        change(&mut self.state.borrow_mut());
        self
    }

    /// By its name or a former one. Panics on a name or a choice that the host would never pass on.
    #[track_caller]
    pub fn with_parameter(self, name: &str, value: &str) -> Self {
        let (name, value) = as_described(&self.state.borrow(), name, value);
        self.with(|state| drop(state.parameters.insert(name, value)))
    }

    pub fn with_claim(self, namespace: &str, name: &str) -> Self {
        self.with(|state| {
            state.claim_namespace = namespace.into();
            state.claim_name = name.into();
        })
    }

    pub fn with_size(self, bytes: u64) -> Self {
        self.with(|state| state.size = bytes)
    }

    pub fn with_size_limit(self, bytes: u64) -> Self {
        self.with(|state| state.size_limit = Some(bytes))
    }

    pub fn with_mode(self, mode: VolumeMode) -> Self {
        self.with(|state| state.mode = mode)
    }

    pub fn with_access_modes(self, modes: &[AccessMode]) -> Self {
        self.with(|state| state.access_modes = modes.into())
    }

    pub fn with_mount_options(self, options: &[&str]) -> Self {
        self.with(|state| state.mount_options = options.iter().map(ToString::to_string).collect())
    }

    /// The claim is a clone.
    pub fn with_origin(self) -> Self {
        self.with(|state| state.has_origin = true)
    }

    /// As an earlier call, or an earlier version, left them.
    pub fn with_notes(self, notes: &str) -> Self {
        self.with(|state| state.notes = notes.into())
    }

    #[track_caller]
    pub fn without_grant(self, name: &str) -> Self {
        assert!(self.state.borrow().plugin.grants.iter().any(|grant| grant == name), "describe names no grant {name}");
        self.with(|state| state.plugin.grants.retain(|grant| grant != name))
    }

    /// Stops the clock.
    pub fn with_time(self, time: SystemTime) -> Self {
        self.with(|state| state.time = Some(time))
    }

    /// What a template answers from now on. `name` may also be a lookup, which then finds its part, or one of the
    /// host calls `dirs.quota`, `commands.makes-device`, `csi.has-capability N` and `csi.*-volume`.
    #[track_caller]
    pub fn reply(&self, name: &str, reply: FakeReply) {
        let is_call = ["dirs.quota", "commands.makes-device"].contains(&name) || name.starts_with("csi.");
        assert!(is_call || self.state.borrow().plugin.declares(name), "describe declares no template {name}");
        self.state.borrow_mut().replies.insert(name.into(), reply.0);
    }

    /// The next such host call fails, and does nothing. `call` is the first words of a line of [`Self::calls`], such
    /// as `dirs.create` or `commands.run clone`. The test fails at its end if no such call was made.
    pub fn fail_once(&self, call: &str, kind: ErrorKind) {
        self.state.borrow_mut().failures.push((call.into(), kind));
    }

    pub fn storage(&self) -> Storage {
        self.state.borrow().storage.clone()
    }

    /// Every host call so far, with its arguments.
    pub fn calls(&self) -> Vec<String> {
        self.state.borrow().calls.clone()
    }

    pub fn log(&self) -> Vec<String> {
        self.state.borrow().log.clone()
    }

    pub fn notes(&self) -> String {
        self.state.borrow().notes.clone()
    }

    fn call<T>(&self, operation: Operation, export: impl FnOnce(&Volume) -> Result<T>) -> Result<T> {
        self.state.borrow_mut().operation = operation;
        state::during(&self.state, || export(&Volume(())))
    }

    fn check_size(&self, outcome: Outcome) -> Result<Made> {
        let State { size, size_limit, .. } = *self.state.borrow();
        if !(size..=size_limit.unwrap_or(u64::MAX)).contains(&outcome.size) {
            return Err(failed(&format!("the plugin gave a size of {}, where the claim needs {size}", outcome.size)));
        }
        if let Some(real) = self.storage().size.filter(|real| *real < outcome.size) {
            return Err(failed(&format!("the plugin gave a size of {}, and the storage has {real}", outcome.size)));
        }
        let source = outcome.source.take().map(|source| source.kind());
        Ok(Made { size: outcome.size, source, needs_node_step: outcome.needs_node_step.get() })
    }

    /// Fails, as the host does, on an outcome that has no source or the wrong size.
    pub fn provision(&self) -> Result<Made> {
        let made = self.check_size(self.call(Operation::Provision, P::provision)?)?;
        if made.source.is_none() { Err(failed("the plugin gave no source")) } else { Ok(made) }
    }

    pub fn expand(&self, bytes: u64) -> Result<Made>
    where
        P: Expand,
    {
        self.state.borrow_mut().size = bytes;
        self.check_size(self.call(Operation::Expand, P::expand)?)
    }

    /// Fails, as the host does, if the plugin leaves the storage in place.
    pub fn delete(&self) -> Result<()> {
        self.call(Operation::Delete, <P as Backend>::delete)?;
        if self.storage().is_gone() { Ok(()) } else { Err(failed("the plugin's delete left the storage in place")) }
    }

    /// The parameters that it refuses, each with its message.
    pub fn check_parameters(&self) -> Vec<(String, String)>
    where
        P: Validate,
    {
        let mut check = Check::new(self.state.borrow().parameters.clone().into_iter().collect());
        P::check_parameters(&mut check);
        check.refusals
    }

    /// The bytes that are free, and in all.
    pub fn measure(&self) -> Result<(u64, u64)>
    where
        P: Capacity,
    {
        self.call(Operation::Report, |_| P::measure()).map(|room| (room.free, room.total))
    }

    pub fn check_health(&self) -> Result<()>
    where
        P: Health,
    {
        self.call(Operation::Report, |_| P::check())
    }
}

impl<P: Backend + Snapshots> FakeHost<P> {
    pub fn take_snapshot(&self) -> Result<()> {
        self.call(Operation::TakeSnapshot, P::take)
    }

    pub fn restore_snapshot(&self) -> Result<()> {
        self.call(Operation::RestoreSnapshot, P::restore)
    }

    pub fn delete_snapshot(&self) -> Result<()> {
        self.call(Operation::DeleteSnapshot, <P as Snapshots>::delete)
    }
}

impl<P> Drop for FakeHost<P> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let State { failures, calls, .. } = &*self.state.borrow();
        assert!(failures.is_empty(), "fail_once was given {failures:?}, but the plugin's calls were {calls:?}");
    }
}

fn failed(message: &str) -> Error {
    Error::new(ErrorKind::Failed, message)
}

#[track_caller]
fn as_described(state: &State, name: &str, value: &str) -> (String, String) {
    let mut all = state.plugin.parameters.iter();
    let Some(known) = all.find(|one| one.name == name || one.former_names.borrow().iter().any(|old| old == name))
    else {
        assert!(state.plugin.accepts_unknown_parameters, "describe gives no parameter {name}");
        return (name.into(), value.into());
    };
    let choices = known.choices.borrow();
    let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(value.trim()));
    assert!(choice.is_some() || choices.is_empty(), "{value:?} is none of the choices of {name}: {choices:?}");
    (known.name.clone(), choice.map_or(value, String::as_str).into())
}
