//! One volume on the node that uses it, under a lock of its own.

use std::time::{Duration, Instant};

use super::note::{Note, Staged};
use crate::fault;
use crate::model::csi_handle::CsiHandle;
use crate::model::error::{IoResult, Kind, Result};
use crate::system::command::Runner;
use crate::system::lock::{self, Lock};
use crate::system::{iscsiadm, mounts};

/// kubelet gives up on a call after two minutes.
const PATIENCE: Duration = Duration::from_secs(110);

pub struct StagedVolume {
    pub(super) handle: CsiHandle,
    pub(super) runner: Runner,
}

impl StagedVolume {
    pub fn lock(handle: CsiHandle) -> Result<Self> {
        Self::lock_for("mount", handle)
    }

    /// For [`Self::room`] alone. That may hang on a dead server, which must not keep the volume from being unmounted.
    pub fn lock_to_measure(handle: CsiHandle) -> Result<Self> {
        Self::lock_for("measure", handle)
    }

    fn lock_for(purpose: &str, handle: CsiHandle) -> Result<Self> {
        let deadline = Instant::now() + PATIENCE;
        let folder = lock::node_folder().during("lock the volume")?;
        let lock = Lock::take_soon(&folder, &format!("{purpose} {handle}"));
        let lock = lock.map_err(|_| Kind::Busy.error("an earlier call for this volume is still under way"))?;
        Ok(Self { handle, runner: Runner { lock, deadline } })
    }

    pub(super) fn note(&self) -> Result<Note> {
        Note::load(&self.handle)?.ok_or_else(|| Kind::Missing.error("the volume is not staged on this node"))
    }

    /// `None` for a directory, and for a target that the node is not logged in to.
    pub(super) fn device(kind: &Staged) -> Option<String> {
        match kind {
            Staged::Directory => None,
            Staged::Device { path, .. } => Some(path.clone()),
            Staged::Target { iqn, initiator, .. } => iscsiadm::disk(iqn, initiator).map(|disk| disk.device()),
        }
    }

    /// A step that a test can strike.
    pub(super) fn effect<T>(&self, name: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
        fault::around(&self.handle.name, name, step)
    }

    pub(super) fn bind(&self, from: &str, to: &str) -> Result<()> {
        let argv = ["mount", "--no-canonicalize", "--bind", from, to];
        self.effect("bind", || self.runner.run(&argv))
    }

    /// A bind mount takes options only in a second step. It keeps those that it has.
    pub(super) fn restrict(&self, path: &str, options: &[String]) -> Result<()> {
        if options.is_empty() {
            return Ok(());
        }
        let options = format!("--options=remount,bind,{}", options.join(","));
        self.effect("restrict", || self.runner.run(&["mount", "--internal-only", &options, "--target", path]))
    }

    /// Never lazily, and with no look at the path, whose server may be gone.
    pub(super) fn unmount(&self, path: &str) -> Result<()> {
        while let Some(mount) = mounts::at(path)? {
            let argv = ["umount", "--internal-only", "--no-canonicalize", &mount.path];
            self.effect("unmount", || self.runner.run(&argv))?;
        }
        Ok(())
    }
}
