//! What the fake host knows of its one volume, and the checks that each host call passes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::SystemTime;

use super::types::{AccessMode, Described, Error, ErrorKind, Reply, VolumeMode};

pub type Result<T> = std::result::Result<T, Error>;

/// What a plugin has made of its volume so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Storage {
    /// The path that `dirs.create` or `dirs.open_share` was given.
    pub directory: Option<String>,
    pub is_share: bool,
    pub is_archived: bool,
    /// Whether there is an LV, or what a template or a CSI driver made.
    pub is_made: bool,
    /// Of a device, or the limit of a directory.
    pub size: Option<u64>,
    pub filesystem: Option<String>,
    pub is_mounted: bool,
    /// `nfs` or `iscsi`, until it is withdrawn.
    pub export: Option<&'static str>,
    /// What the plugin set on its ownership, its LV's layout or its CSI request, such as `mode` or `group`.
    pub settings: BTreeMap<String, String>,
    pub has_snapshot: bool,
}

impl Storage {
    /// Whether a delete has left nothing. A share stays, and so does a snapshot.
    pub fn is_gone(&self) -> bool {
        (self.directory.is_none() || self.is_share) && !self.is_made && !self.is_mounted && self.export.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Provision,
    Expand,
    Delete,
    TakeSnapshot,
    RestoreSnapshot,
    DeleteSnapshot,
    /// `measure` or `check`.
    Report,
}

pub struct State {
    pub plugin: Described,
    pub operation: Operation,
    pub claim_name: String,
    pub claim_namespace: String,
    pub size: u64,
    pub size_limit: Option<u64>,
    pub mode: VolumeMode,
    pub access_modes: Vec<AccessMode>,
    pub mount_options: Vec<String>,
    pub parameters: BTreeMap<String, String>,
    pub has_origin: bool,
    pub notes: String,
    pub storage: Storage,
    pub time: Option<SystemTime>,
    /// Each is used up by the first host call of that name.
    pub failures: Vec<(String, ErrorKind)>,
    /// By the name of a template, a lookup, or a host call that asks about the grant.
    pub replies: BTreeMap<String, Reply>,
    pub calls: Vec<String>,
    pub log: Vec<String>,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<RefCell<State>>>> = const { RefCell::new(None) };
}

/// Host calls that `call` makes go to `state`.
pub fn during<T>(state: &Rc<RefCell<State>>, call: impl FnOnce() -> T) -> T {
    CURRENT.set(Some(state.clone()));
    let result = call();
    CURRENT.set(None);
    result
}

pub fn if_in_call<T>(look: impl FnOnce(&mut State) -> T) -> Option<T> {
    CURRENT.with_borrow(|state| state.as_ref().map(|state| look(&mut state.borrow_mut())))
}

pub fn with<T>(look: impl FnOnce(&mut State) -> T) -> T {
    if_in_call(look).expect("a capability was used with no volume: call the plugin through testing::FakeHost")
}

pub fn refuse<T>(kind: ErrorKind, message: &str) -> Result<T> {
    Err(Error::new(kind, message))
}

/// `call` is a name of the WIT's, and then any arguments. With no `allowed`, any operation may make it.
pub fn host_call<T>(call: &str, allowed: &[Operation], act: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
    with(|state| {
        state.calls.push(call.into());
        let grant = call.split('.').next().unwrap_or_default();
        if !["local", "volume"].contains(&grant) && !state.plugin.grants.iter().any(|known| known == grant) {
            return refuse(ErrorKind::Denied, &format!("{call} needs the grant `{grant}`: name that in describe"));
        }
        state.only_in(allowed, call)?;
        let is_for_this = |(name, _): &(String, ErrorKind)| format!("{call} ").starts_with(&format!("{name} "));
        match state.failures.iter().position(is_for_this) {
            Some(index) => refuse(state.failures.remove(index).1, &format!("the test has {call} fail")),
            None => act(state),
        }
    })
}

impl State {
    pub fn only_in(&self, allowed: &[Operation], call: &str) -> Result<()> {
        if allowed.is_empty() || allowed.contains(&self.operation) {
            return Ok(());
        }
        refuse(ErrorKind::Denied, &format!("{call} is only for {allowed:?}, not for {:?}", self.operation))
    }

    pub fn check_unused(&self) -> Result<()> {
        if self.storage.export.is_some() || self.storage.is_mounted {
            return refuse(ErrorKind::Denied, "the storage is still served or mounted: withdraw and unmount it first");
        }
        Ok(())
    }

    /// What the test has `name` print.
    pub fn printed(&self, name: &str) -> Option<String> {
        self.replies.get(name).map(Reply::stdout)
    }
}
