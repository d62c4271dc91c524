//! An iSCSI target that another machine serves. The host logs in to it once, before its volume has a PV, so that no
//! node ever has to format a published volume.
//!
//! Nothing shuts that node out, and its kernel may hold writes for as long as it is cut off. So the mark names it as the
//! `formatter` until it has logged out, and meanwhile no other host touches the volume.

use std::time::{Duration, Instant};

use uuid::Uuid;

use super::iscsi;
use crate::fault;
use crate::health::Finding;
use crate::model::attachment::TargetAccess;
use crate::model::chap::Chap;
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::{Copying, Mark};
use crate::model::source::{FsType, Iscsi};
use crate::system::command::Runner;
use crate::system::filesystem::{self, MountedBy};
use crate::system::initiator::{self, Disk};
use crate::system::lock::{self, Lock};
use crate::system::{iscsiadm, mounts};
use crate::volume::Volume;

/// For a log-in or a log-out.
const PATIENCE: Duration = Duration::from_secs(60);
/// For all of [`leave`].
pub const LEAVE_PATIENCE: Duration = PATIENCE.saturating_mul(2);

pub(crate) fn check_node() -> Result<()> {
    let needs = [Finding::root_user(), Finding::tool("iscsiadm", "open-iscsi or iscsi-initiator-utils")];
    needs.into_iter().try_for_each(|need| need.result).map_err(|error| {
        error.kind.error(format!("the host logs in to make an iSCSI volume's filesystem, but {error}"))
    })
}

fn runner_for(mark: &Mark) -> Result<Runner> {
    let lock = lock::node_folder().and_then(|folder| Lock::try_take(&folder, &format!("format {}", mark.volume)));
    let lock = lock.during("lock the volume")?.ok_or_else(|| Kind::Busy.error("an earlier mkfs is still at work"))?;
    Ok(Runner { lock, deadline: Instant::now() + PATIENCE })
}

/// Formats a new volume, or gives a copy's filesystem a size and a UUID of its own.
pub(crate) fn prepare_filesystem(
    volume: &mut Volume,
    node: &str,
    source: &Iscsi,
    chap: Option<&Chap>,
    kind: FsType,
) -> Result<()> {
    volume.update(|mark| mark.formatter = Some(node.into()))?;
    let made = log_in_and_prepare(volume, source, chap, kind);
    leave(volume)?;
    let kind = made?;
    volume.update(|mark| mark.filesystem = Some(kind))
}

fn log_in_and_prepare(volume: &Volume, source: &Iscsi, chap: Option<&Chap>, kind: FsType) -> Result<FsType> {
    let mark = volume.mark()?;
    let runner = runner_for(mark)?;
    let access = TargetAccess {
        portal: source.portal,
        iqn: source.iqn.clone(),
        initiator: iscsiadm::own_name()?,
        filesystem: None,
        is_read_only: false,
        allowed_nodes: None,
    };
    let disk = iscsiadm::log_in(&access, chap, &runner)?;
    volume.fence.check()?;
    fault::around(&mark.volume, "write the filesystem", || prepare(&disk.device(), mark, kind, &runner.lock))
}

fn prepare(device: &str, mark: &Mark, kind: FsType, lock: &Lock) -> Result<FsType> {
    match (&mark.request.origin, &mark.copy) {
        (None, _) => format_once(device, mark, kind, lock).map(|()| kind),
        (Some(_), Some(Copying::Done { filesystem: Some(kind) })) => {
            filesystem::renew(device, *kind, &mark.volume, lock).map(|()| *kind)
        }
        (Some(_), _) => {
            Err(Kind::Failed.error("the plugin made no copy of the source's filesystem: use a plugin that can clone"))
        }
    }
}

/// A mark goes back in time with a restore of etcd, so the disk itself must say whether it has been formatted.
fn format_once(device: &str, mark: &Mark, kind: FsType, lock: &Lock) -> Result<()> {
    let uuid = mark.made.as_ref().and_then(|made| Uuid::parse_str(&made.identity).ok());
    let uuid = uuid.ok_or_else(|| Error::misuse("format a volume that it has not made"))?;
    if filesystem::is_whole(device, uuid)? {
        return Ok(());
    }
    filesystem::format(device, kind, MountedBy::AnyNode, Some(uuid), lock)
}

/// On the `formatter`: logs out, and frees the volume for other hosts. It needs no Lease, since they all wait for this.
pub fn leave(volume: &mut Volume) -> Result<()> {
    let mark = volume.mark()?;
    let runner = runner_for(mark)?;
    let is_its = |iqn: &str| iscsi::is_named_for(iqn, &mark.volume);
    for session in initiator::sessions().filter(|session| is_its(&session.iqn)) {
        for device in session.disks().iter().map(Disk::device) {
            filesystem::leave_workbench(&device, &mark.volume, &runner.lock)?;
            if let Some(mount) = mounts::of_device(&device)?.first() {
                return Err(Kind::Busy.error(format!("the volume is mounted at {}: unmount it", mount.path)));
            }
        }
        iscsiadm::log_out(&session.iqn, &session.initiator, &runner)?;
    }
    iscsiadm::forget_unused(is_its, &runner)?;
    let fence = std::mem::replace(&mut volume.fence, Fence::always_open());
    let freed = volume.update(|mark| mark.formatter = None);
    volume.fence = fence;
    freed
}
