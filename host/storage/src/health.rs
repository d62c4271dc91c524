//! What a backend needs of its node, and whether the node has it. Changes nothing.

use crate::model::error::{Error, Kind, Result};
use crate::model::fill::Fill;
use crate::system::command;

/// How a backend's store stands.
pub struct StoreHealth {
    /// The root's id, the UUIDs of the groups that are visible, or the driver's name. Empty for a blank root.
    pub ids: Result<Vec<String>>,
    /// The largest volume that might fit.
    pub room: u64,
    pub pools: Vec<Pool>,
    pub findings: Vec<Finding>,
}

impl StoreHealth {
    /// For a store that tells nothing of its room.
    pub fn new(ids: Result<Vec<String>>, findings: Vec<Finding>) -> Self {
        Self { ids, room: 0, pools: Vec::new(), findings }
    }

    pub fn lacking(need: &str, error: Error) -> Self {
        Self::new(Err(error.clone()), vec![Finding::new(need, Err(error))])
    }
}

/// A root's filesystem, a volume group or a thin pool.
#[derive(Clone)]
pub struct Pool {
    pub name: String,
    pub free: u64,
    pub bytes: u64,
    /// A thin pool's. When that is full, so is the pool.
    pub metadata: Option<Fill>,
}

pub struct Finding {
    pub need: String,
    /// The error names the fix.
    pub result: Result<()>,
}

impl Finding {
    pub fn new(need: impl Into<String>, result: Result<()>) -> Self {
        Self { need: need.into(), result }
    }

    pub(crate) fn unless(need: impl Into<String>, is_met: bool, lack: impl Into<String>) -> Self {
        Self::new(need, if is_met { Ok(()) } else { Err(Kind::Retry.error(lack)) })
    }

    pub(crate) fn tool(program: &str, package: &str) -> Self {
        Self::unless(
            program,
            command::find(program).is_some(),
            format!("{program} is not installed: install {package}"),
        )
    }

    pub fn root_user() -> Self {
        Self::unless("root privileges", rustix::process::geteuid().is_root(), "the host is not root: run it as root")
    }
}
