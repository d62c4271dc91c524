//! What one plugin call may touch.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedMutexGuard;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::description::{Description, Scope};
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::node::NodeInfo;
use wharfinger_storage::model::parameters;
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::{Reader, Volume};

const MAX_NOTES_BYTES: usize = 4096;
const MAX_READS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Provision,
    Expand,
    Delete,
    TakeSnapshot,
    /// On the new volume, before its provision.
    RestoreSnapshot,
    DeleteSnapshot,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Provision => "provision",
            Self::Expand => "expand",
            Self::Delete => "delete",
            Self::TakeSnapshot => "snapshots.take",
            Self::RestoreSnapshot => "snapshots.restore",
            Self::DeleteSnapshot => "snapshots.delete",
        }
    }

    /// Whether its volume is a snapshot.
    pub fn is_on_snapshot(self) -> bool {
        [Self::TakeSnapshot, Self::DeleteSnapshot].contains(&self)
    }

    /// Whether it may do nothing but run a snapshot's templates.
    pub fn is_for_snapshots(self) -> bool {
        self.is_on_snapshot() || self == Self::RestoreSnapshot
    }

    pub fn has_outcome(self) -> bool {
        [Self::Provision, Self::Expand].contains(&self)
    }
}

/// The least and the most that a volume may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeRange {
    pub least: u64,
    pub most: Option<u64>,
}

/// A call that has no volume, and asks how the store stands.
pub struct StoreCall {
    pub backend: Arc<BackendConfig>,
    pub deadline: Instant,
    reader: Option<Box<dyn Reader>>,
    reads: usize,
}

impl StoreCall {
    pub fn new(backend: Arc<BackendConfig>, reader: Option<Box<dyn Reader>>, deadline: Instant) -> Self {
        Self { backend, deadline, reader, reads: 0 }
    }

    /// For one template.
    pub(super) fn reader(&mut self) -> Result<&dyn Reader> {
        self.reads += 1;
        if self.reads > MAX_READS {
            return Err(
                Kind::Failed.error(format!("a call with no volume runs at most {MAX_READS} templates: fix the plugin"))
            );
        }
        self.reader.as_deref().ok_or_else(|| Kind::Denied.error("the store has no templates"))
    }
}

pub struct Call {
    pub(super) backend: Arc<BackendConfig>,
    pub(super) scope: Scope,
    pub(super) node_info: NodeInfo,
    pub(super) volume: OwnedMutexGuard<Volume>,
    pub operation: Operation,
    /// As this version of the plugin names them.
    pub parameters: Parameters,
    /// After this call.
    pub size: SizeRange,
    pub deadline: Instant,
}

impl Call {
    /// Refuses an operation that the mark's state does not call for. With no `size`, it is that of the request.
    pub fn new(
        plugin: &Description,
        scope: Scope,
        node_info: NodeInfo,
        volume: OwnedMutexGuard<Volume>,
        operation: Operation,
        size: Option<SizeRange>,
        deadline: Instant,
    ) -> Result<Self> {
        let Mark { state, request, snapshot, .. } = volume.mark()?;
        let is_due = match operation {
            Operation::Provision => matches!(state, State::Making | State::Importing),
            Operation::Expand => *state == State::Published,
            Operation::Delete | Operation::DeleteSnapshot => matches!(state, State::Undoing | State::Deleting),
            Operation::TakeSnapshot | Operation::RestoreSnapshot => *state == State::Making,
        };
        if !is_due || snapshot.is_some() != operation.is_on_snapshot() {
            return Err(Kind::Retry.error(format!("cannot {} a volume that is {state:?}", operation.name())));
        }
        let size = size.unwrap_or(SizeRange { least: request.bytes, most: request.limit });
        // A CSI volume's are not kept, and defaults would pass for them.
        let are_lost =
            volume.features.is_forwarded() && request.parameters.is_empty() && operation != Operation::Provision;
        let parameters = if are_lost { Parameters::new() } else { parameters::seen_by(plugin, &request.parameters) };
        Ok(Self { backend: volume.backend.clone(), scope, node_info, volume, operation, parameters, size, deadline })
    }

    pub fn backend(&self) -> &Arc<BackendConfig> {
        &self.backend
    }

    /// For a fake plugin.
    #[cfg(test)]
    pub fn volume(&mut self) -> &mut Volume {
        &mut self.volume
    }

    pub fn mark(&self) -> Result<&Mark> {
        self.volume.mark()
    }

    pub fn set_notes(&mut self, notes: String) -> Result<()> {
        self.check_may_act()?;
        if self.volume.features.is_forwarded() {
            return Err(Kind::Unsupported.error("a CSI volume has no mark to keep notes in: fix the plugin"));
        }
        if notes.len() > MAX_NOTES_BYTES {
            return Err(Kind::Invalid.error(format!("a volume's notes hold at most {MAX_NOTES_BYTES} bytes")));
        }
        self.volume.update(|mark| mark.notes = notes)
    }

    /// A call that has outlived its deadline or the host's Lease may do nothing more.
    pub(super) fn check_may_act(&self) -> Result<()> {
        if Instant::now() > self.deadline {
            return Err(Kind::Retry.error("the call is past its deadline"));
        }
        self.volume.fence.check()
    }

    pub(super) fn only_in(&self, allowed: Operation, action: &str) -> Result<()> {
        if self.operation == allowed {
            return Ok(());
        }
        Err(Kind::Denied.error(format!(
            "a plugin may {action} only in {}, not in {}: fix the plugin",
            allowed.name(),
            self.operation.name()
        )))
    }

    pub(super) fn not_for_snapshots(&self, action: &str) -> Result<()> {
        if self.operation.is_for_snapshots() {
            return Err(Error::misuse(format_args!("{action} in {}", self.operation.name())));
        }
        Ok(())
    }

    /// The gate of every capability.
    pub(super) fn granted<'a, T>(&self, grant: &'a Option<T>, name: &str, example: &str) -> Result<&'a T> {
        self.check_may_act()?;
        if name != "commands" {
            self.not_for_snapshots(&format!("use `{name}`"))?;
        }
        grant.as_ref().ok_or_else(|| Error::ungranted(&self.backend.name, name, example))
    }
}
