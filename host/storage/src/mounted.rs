//! This node's mount of a volume's own filesystem.

use crate::config::grants::Grants;
use crate::health::Finding;
use crate::model::error::{Kind, Result};
use crate::model::fill::Usage;
use crate::model::mark::Mark;
use crate::model::source::{FsType, Source};
use crate::parts::Disk;
use crate::system::lock::Lock;
use crate::system::mounts::Mount;
use crate::system::{filesystem, fstab, mounts};
use crate::volume::Volume;

const MAKERS: [(&str, &str); 4] =
    [("mkfs.xfs", "xfsprogs"), ("mkfs.ext4", "e2fsprogs"), ("mount", "util-linux"), ("umount", "util-linux")];
const GROWERS: [(&str, &str); 2] = [("xfs_growfs", "xfsprogs"), ("resize2fs", "e2fsprogs")];

pub fn tools_for_growth() -> [Finding; 2] {
    GROWERS.map(|(program, package)| Finding::tool(program, package))
}

pub(crate) fn findings(grants: &Grants) -> Vec<Finding> {
    if grants.filesystem.is_none() {
        return Vec::new();
    }
    let makers = MAKERS.map(|(program, package)| Finding::tool(program, package));
    makers.into_iter().chain(tools_for_growth()).collect()
}

/// Ends the mount that the mark names, if it names one.
pub(crate) fn remove(volume: &Volume) -> Result<()> {
    let Some(path) = &volume.mark()?.mount else { return Ok(()) };
    mounts::ensure_unmounted(&volume.disk()?.path, path, volume.node_lock()?)?;
    fstab::remove(path)
}

/// Puts back the mount that the mark names, if it names one.
pub(crate) fn restore(volume: &Volume) -> Result<()> {
    let Mark { mount: Some(path), filesystem: Some(kind), .. } = volume.mark()? else { return Ok(()) };
    ensure(&volume.disk()?, *kind, path, volume.node_lock()?)
}

/// Of a filesystem that the host or kubelet has mounted on this node, from the volume's own device.
pub(crate) fn usage(mark: &Mark, mounts: &[Mount]) -> Option<Usage> {
    let fill = match mark.source()? {
        Source::Device { path, .. } => mounts::fill_of_device(path, mounts),
        Source::Local { .. } | Source::Nfs { .. } | Source::Iscsi(_) | Source::Published(_) | Source::Csi(_) => {
            mounts::fill(mark.mount.as_ref()?)
        }
    };
    fill.map(Usage::Filesystem)
}

pub(crate) fn check_unmounted(disk: &Disk, lock: &Lock) -> Result<()> {
    filesystem::leave_workbench(&disk.path, &disk.volume, lock)?;
    match mounts::of_device(&disk.path)?.first() {
        Some(mount) => {
            Err(Kind::Busy.error(format!("the device is still mounted at {}, so it stays: unmount that", mount.path)))
        }
        None => Ok(()),
    }
}

pub(crate) fn ensure(disk: &Disk, kind: FsType, path: &str, lock: &Lock) -> Result<()> {
    mounts::ensure_mounted(&disk.path, kind, path, lock)?;
    fstab::ensure(&disk.lasting_path, kind, path)
}
