//! What one plugin call may touch.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedMutexGuard;

use super::Volume;
use crate::config::BackendConfig;
use crate::model::description::Scope;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Mark, Place, State};

const MAX_NOTES_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Provision,
    Expand { bytes: u64, limit: Option<u64> },
    Delete,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Provision => "provision",
            Self::Expand { .. } => "expand",
            Self::Delete => "delete",
        }
    }
}

/// The volume's directory, as a host call issued it.
#[derive(Clone, Debug)]
pub enum Directory {
    InRoot(Place),
    /// The top of the volume's own filesystem.
    Mounted(String),
    /// What commands made.
    Made(String),
}

/// The volume's device, as a host call issued it.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    pub bytes: u64,
}

/// What a call needs to know of the cluster.
#[derive(Clone, Debug)]
pub struct NodeInfo {
    /// The node's InternalIP.
    pub address: Option<IpAddr>,
    /// The host's own.
    pub namespace: String,
}

impl NodeInfo {
    pub fn address(&self) -> Result<IpAddr> {
        self.address.ok_or_else(|| {
            Kind::Retry.error("this node has no InternalIP: check --node, or set the grant's `server` or `portal`")
        })
    }
}

pub struct Call {
    pub(super) backend: Arc<BackendConfig>,
    pub(super) scope: Scope,
    pub(super) node_info: NodeInfo,
    pub(super) volume: OwnedMutexGuard<Volume>,
    pub(super) operation: Operation,
    pub(super) deadline: Instant,
}

impl Call {
    /// Refuses an operation that the mark's state does not call for.
    pub fn new(
        scope: Scope,
        node_info: NodeInfo,
        volume: OwnedMutexGuard<Volume>,
        operation: Operation,
        deadline: Instant,
    ) -> Result<Self> {
        match (operation, volume.mark()?.state) {
            (Operation::Provision, State::Making | State::Importing)
            | (Operation::Expand { .. }, State::Published)
            | (Operation::Delete, State::Undoing | State::Deleting) => {
                Ok(Self { backend: volume.backend.clone(), scope, node_info, volume, operation, deadline })
            }
            (_, state) => Err(Kind::Retry.error(format!("cannot {} a volume that is {state:?}", operation.name()))),
        }
    }

    pub fn backend(&self) -> &Arc<BackendConfig> {
        &self.backend
    }

    pub fn mark(&self) -> Result<&Mark> {
        self.volume.mark()
    }

    /// The least and the most that the volume may be after this call.
    pub fn size_range(&self) -> Result<(u64, Option<u64>)> {
        let request = &self.mark()?.request;
        Ok(match self.operation {
            Operation::Expand { bytes, limit } => (bytes, limit),
            Operation::Provision | Operation::Delete => (request.bytes, request.limit),
        })
    }

    pub fn set_notes(&mut self, notes: String) -> Result<()> {
        self.check_may_act()?;
        if self.backend.grants.csi.is_some() {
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

    pub(super) fn only_in(&self, operation: &str, action: &str) -> Result<()> {
        if self.operation.name() == operation {
            return Ok(());
        }
        let actual = self.operation.name();
        Err(Kind::Denied.error(format!("a plugin may {action} only in {operation}, not in {actual}: fix the plugin")))
    }

    /// The gate of every capability.
    pub(super) fn granted<'a, T>(&self, grant: &'a Option<T>, name: &str, example: &str) -> Result<&'a T> {
        self.check_may_act()?;
        grant.as_ref().ok_or_else(|| Error::ungranted(&self.backend.name, name, example))
    }
}
