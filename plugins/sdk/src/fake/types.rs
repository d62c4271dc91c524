//! What the host and a plugin hand each other. `wit/types.wit` says what each means.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::state::{self, Result, host_call, refuse};

const MAX_NOTES_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ErrorKind {
    Invalid,
    Unsupported,
    NoSpace,
    Failed,
    Retry,
    Busy,
    Missing,
    Pending,
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VolumeMode {
    Filesystem,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Node,
    Cluster,
}

#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: &str) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn message(&self) -> String {
        self.message.clone()
    }
}

#[derive(Debug)]
pub struct Volume(pub(crate) ());

impl Volume {
    pub fn name(&self) -> String {
        "pvc-00000000-0000-4000-8000-000000000000".into()
    }

    pub fn claim_name(&self) -> String {
        state::with(|state| state.claim_name.clone())
    }

    pub fn claim_namespace(&self) -> String {
        state::with(|state| state.claim_namespace.clone())
    }

    pub fn size(&self) -> u64 {
        state::with(|state| state.size)
    }

    pub fn size_limit(&self) -> Option<u64> {
        state::with(|state| state.size_limit)
    }

    pub fn mode(&self) -> VolumeMode {
        state::with(|state| state.mode)
    }

    pub fn access_modes(&self) -> Vec<AccessMode> {
        state::with(|state| state.access_modes.clone())
    }

    pub fn mount_options(&self) -> Vec<String> {
        state::with(|state| state.mount_options.clone())
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        state::with(|state| state.parameters.get(name).cloned())
    }

    pub fn parameters(&self) -> Vec<(String, String)> {
        state::with(|state| state.parameters.clone().into_iter().collect())
    }

    pub fn has_origin(&self) -> bool {
        state::with(|state| state.has_origin)
    }

    pub fn notes(&self) -> String {
        state::with(|state| state.notes.clone())
    }

    pub fn set_notes(&self, notes: &str) -> Result<()> {
        host_call("volume.set-notes", &[], |state| {
            if notes.len() > MAX_NOTES_BYTES {
                return refuse(ErrorKind::Invalid, "a volume's notes hold at most 4096 bytes");
            }
            state.notes = notes.into();
            Ok(())
        })
    }
}

#[derive(Debug)]
pub struct Directory {
    pub(super) is_share: bool,
}

impl Directory {
    pub fn is_share(&self) -> bool {
        self.is_share
    }
}

#[derive(Debug)]
pub struct Device(pub(super) u64);

impl Device {
    pub fn size(&self) -> u64 {
        self.0
    }
}

/// What a plugin sets on a resource, by name.
#[derive(Debug, Default)]
pub(super) struct Settings(RefCell<BTreeMap<String, String>>);

impl Settings {
    pub fn set(&self, name: &str, value: impl ToString) {
        self.0.borrow_mut().insert(name.into(), value.to_string());
    }

    pub fn apply(&self, state: &mut state::State) {
        state.storage.settings.extend(self.0.borrow().clone());
    }
}

#[derive(Debug, Default)]
pub struct Ownership(pub(super) Settings);

impl Ownership {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn set_uid(&self, uid: u32) {
        self.0.set("uid", uid);
    }

    pub fn set_gid(&self, gid: u32) {
        self.0.set("gid", gid);
    }

    pub fn set_mode(&self, mode: u32) {
        self.0.set("mode", format!("{mode:04o}"));
    }
}

#[derive(Debug)]
pub struct Source(pub(super) &'static str);

impl Source {
    pub fn kind(&self) -> String {
        self.0.into()
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub(crate) size: u64,
    pub(crate) source: RefCell<Option<Source>>,
    pub(crate) needs_node_step: Cell<bool>,
}

impl Outcome {
    pub fn new(size: u64) -> Self {
        Self { size, source: RefCell::default(), needs_node_step: Cell::default() }
    }

    pub fn set_source(&self, source: Source) {
        self.source.replace(Some(source));
    }

    pub fn need_node_step(&self) {
        self.needs_node_step.set(true);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub(crate) status: i32,
    pub(crate) has_failed: bool,
    pub(crate) fields: BTreeMap<String, String>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Reply {
    pub fn status(&self) -> i32 {
        self.status
    }

    pub fn failure(&self) -> Option<Error> {
        self.has_failed.then(|| Error::new(ErrorKind::Failed, &format!("the template failed with {}", self.status)))
    }

    pub fn field(&self, name: &str) -> Option<String> {
        self.fields.get(name).cloned()
    }

    pub fn stdout(&self) -> String {
        self.stdout.clone()
    }

    pub fn stderr(&self) -> String {
        self.stderr.clone()
    }
}

#[derive(Debug)]
pub struct Room {
    pub(crate) free: u64,
    pub(crate) total: u64,
}

impl Room {
    pub fn new(free: u64, total: u64) -> Self {
        Self { free, total }
    }
}

#[derive(Debug)]
pub struct Template {
    pub(super) name: String,
    pub(super) effect: String,
    pub(super) values: RefCell<Vec<String>>,
}

impl Template {
    pub fn new(name: &str, effect: &str) -> Self {
        Self { name: name.into(), effect: effect.into(), values: RefCell::default() }
    }

    pub fn add_value(&self, name: &str) {
        self.values.borrow_mut().push(name.into());
    }

    pub fn set_optional(&self) {}
}

#[derive(Debug, Default)]
pub struct Parameter {
    pub(crate) name: String,
    pub(crate) default: RefCell<Option<String>>,
    pub(crate) choices: RefCell<Vec<String>>,
    pub(crate) former_names: RefCell<Vec<String>>,
}

impl Parameter {
    pub fn new(name: &str, _help: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn set_default(&self, value: &str) {
        self.default.replace(Some(value.into()));
    }

    pub fn set_choices(&self, values: &[String]) {
        self.choices.replace(values.into());
    }

    pub fn add_former_name(&self, name: &str) {
        self.former_names.borrow_mut().push(name.into());
    }

    pub fn set_deprecated(&self, _advice: &str) {}
}

/// The part of a description that the fake host goes by.
#[derive(Debug, Default)]
pub(crate) struct Described {
    pub access_modes: Vec<AccessMode>,
    pub volume_modes: Vec<VolumeMode>,
    pub grants: Vec<String>,
    pub parameters: Vec<Parameter>,
    pub templates: Vec<Template>,
    pub accepts_unknown_parameters: bool,
}

impl Described {
    pub fn declares(&self, template: &str) -> bool {
        self.templates.iter().any(|known| known.name == template)
    }
}

#[derive(Debug)]
pub struct Description(pub(crate) RefCell<Described>);

impl Description {
    pub fn new(_name: &str, _version: &str, _summary: &str) -> Self {
        Self(RefCell::default())
    }

    pub fn set_scope(&self, _scope: Scope) {}

    pub fn add_access_mode(&self, mode: AccessMode) {
        self.0.borrow_mut().access_modes.push(mode);
    }

    pub fn add_volume_mode(&self, mode: VolumeMode) {
        self.0.borrow_mut().volume_modes.push(mode);
    }

    pub fn need_grant(&self, name: &str, _example: &str) {
        self.0.borrow_mut().grants.push(name.into());
    }

    pub fn want_grant(&self, name: &str, example: &str) {
        self.need_grant(name, example);
    }

    pub fn add_parameter(&self, parameter: Parameter) {
        self.0.borrow_mut().parameters.push(parameter);
    }

    pub fn add_template(&self, template: Template) {
        self.0.borrow_mut().templates.push(template);
    }

    pub fn accept_unknown_parameters(&self) {
        self.0.borrow_mut().accepts_unknown_parameters = true;
    }
}
