//! An iSCSI target that another machine serves. The host logs in to it once, before its volume has a PV, so that no
//! node ever has to format a published volume.

use std::time::{Duration, Instant};

use super::iscsi;
use crate::health::Finding;
use crate::model::attachment::TargetAccess;
use crate::model::chap::Chap;
use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::{Copying, Mark};
use crate::model::source::{FsType, Iscsi};
use crate::system::command::Runner;
use crate::system::filesystem::{self, MountedBy};
use crate::system::lock::{self, Lock};
use crate::system::{initiator, iscsiadm};
use crate::volume::Volume;

pub(crate) fn check_node() -> Result<()> {
    let needs = [Finding::root_user(), Finding::tool("iscsiadm", "open-iscsi or iscsi-initiator-utils")];
    needs.into_iter().try_for_each(|need| need.result).map_err(|error| {
        error.kind.error(format!("the host logs in to make an iSCSI volume's filesystem, but {error}"))
    })
}

fn runner_for(mark: &Mark, patience: Duration) -> Result<Runner> {
    let lock = lock::node_folder().and_then(|folder| Lock::try_take(&folder, &format!("format {}", mark.volume)));
    let lock = lock.during("lock the volume")?.ok_or_else(|| Kind::Busy.error("an earlier mkfs is still at work"))?;
    Ok(Runner { lock, deadline: Instant::now() + patience })
}

/// Formats a new volume, or gives a copy's filesystem a size and a UUID of its own. `patience` is for the target.
pub(crate) fn prepare_filesystem(
    volume: &mut Volume,
    source: &Iscsi,
    chap: Option<&Chap>,
    kind: FsType,
    patience: Duration,
) -> Result<()> {
    let mark = volume.mark()?;
    let mut runner = runner_for(mark, patience)?;
    let access = TargetAccess {
        portal: source.portal,
        iqn: source.iqn.clone(),
        initiator: iscsiadm::own_name()?,
        filesystem: None,
        is_read_only: false,
        allowed_nodes: None,
    };
    let made = iscsiadm::log_in(&access, chap, &runner).and_then(|disk| {
        volume.fence.check()?;
        prepare(&disk.device(), mark, kind, &runner.lock)
    });
    runner.deadline = Instant::now() + patience;
    let left = iscsiadm::log_out(&access.iqn, &access.initiator, &runner);
    let kind = made?;
    left?;
    volume.update(|mark| mark.filesystem = Some(kind))
}

fn prepare(device: &str, mark: &Mark, kind: FsType, lock: &Lock) -> Result<FsType> {
    match (&mark.request.origin, &mark.copy) {
        (None, _) => filesystem::format(device, kind, MountedBy::AnyNode, lock).map(|()| kind),
        (Some(_), Some(Copying::Done { filesystem: Some(kind) })) => {
            filesystem::renew(device, *kind, &mark.volume, lock).map(|()| *kind)
        }
        (Some(_), _) => {
            Err(Kind::Failed.error("the plugin made no copy of the source's filesystem: use a plugin that can clone"))
        }
    }
}

/// For a volume that never had a PV: ends a log-in that a killed host left on this node.
pub(crate) fn leave(mark: &Mark) -> Result<()> {
    for disk in initiator::disks().into_iter().filter(|disk| iscsi::is_named_for(&disk.iqn, &mark.volume)) {
        let runner = runner_for(mark, Duration::from_secs(30))?;
        filesystem::leave_workbench(&disk.device(), &mark.volume, &runner.lock)?;
        iscsiadm::log_out(&disk.iqn, &disk.initiator, &runner)?;
    }
    Ok(())
}
