//! The filesystem on a volume's device, and this node's mount of it.

use crate::config::grants::{FilesystemGrant, Grants};
use crate::exports::{iscsi, nfs};
use crate::health::Finding;
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::{Copying, Mark};
use crate::model::request::VolumeMode;
use crate::model::source::FsType;
use crate::parts::{Directory, Disk};
use crate::system::lock::Lock;
use crate::system::ownership::{self, Ownership};
use crate::system::{files, filesystem, fstab, mounts};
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

/// Formats a new device once, and never one that brings data.
pub fn format(volume: &mut Volume, disk: &Disk, kind: FsType) -> Result<()> {
    let mark = volume.mark()?;
    if mark.request.mode == VolumeMode::Block {
        return Err(Error::misuse("format a Block volume"));
    }
    if let Some(earlier) = mark.filesystem {
        return if mark.brings_data() || earlier == kind {
            Ok(())
        } else {
            Err(Error::misuse("format a device twice"))
        };
    }
    if mark.imported.is_some() {
        return Err(Error::misuse("format an imported device"));
    }
    if mark.request.origin.is_some() {
        volume.ask_for_long_job(|volume| volume.effect("renew the filesystem", renew));
        return Err(Kind::Pending.error("Checking the copy's filesystem"));
    }
    filesystem::format(&disk.path, kind, volume.node_lock()?)?;
    // Even past the call's deadline, or a slow mkfs would be run for ever.
    volume.update(|mark| mark.filesystem = Some(kind))
}

/// For a copy, this takes the place of formatting.
fn renew(volume: &mut Volume) -> Result<()> {
    let Some(Copying::Done { filesystem: Some(kind) }) = volume.mark()?.copy else {
        return Err(
            Kind::Failed.error("the plugin made no copy of the source's filesystem: use a plugin that can clone")
        );
    };
    filesystem::renew(&volume.disk()?.path, kind, &volume.mark()?.volume, volume.node_lock()?)?;
    volume.update(|mark| mark.filesystem = Some(kind))
}

pub fn mount(volume: &mut Volume, disk: &Disk, grant: &FilesystemGrant, ownership: Ownership) -> Result<Directory> {
    let mark = volume.mark()?;
    let path = mark.mount.clone().unwrap_or_else(|| format!("{}/{}", grant.mount_root, mark.volume));
    let kind = mark.filesystem.ok_or_else(|| Error::misuse("mount a device that it has not formatted"))?;
    if iscsi::is_served(disk) {
        return Err(Error::misuse("mount a device that it serves over iSCSI"));
    }
    volume.update(|mark| mark.mount = Some(path.clone()))?;
    ensure_mounted(disk, kind, &path, volume.node_lock()?)?;
    if !volume.mark()?.brings_data() {
        let top = files::open_dir(&path)?;
        ownership::set(&top, ".", ownership)?;
        files::sync(&top).during(format_args!("sync {path}"))?;
    }
    Ok(Directory::Mounted(path))
}

pub fn grow(volume: &Volume, disk: &Disk) -> Result<()> {
    let Mark { mount: Some(path), filesystem: Some(kind), .. } = volume.mark()? else {
        return Err(Error::misuse("touch a filesystem that another node may have mounted"));
    };
    let lock = volume.node_lock()?;
    ensure_mounted(disk, *kind, path, lock)?;
    filesystem::grow(&disk.path, *kind, path, Some(lock))
}

pub fn unmount(volume: &Volume) -> Result<()> {
    let Some(path) = &volume.mark()?.mount else { return Ok(()) };
    let disk = volume.disk()?;
    if nfs::is_served(&disk)? {
        return Err(Error::misuse("unmount a filesystem that is still exported"));
    }
    mounts::ensure_unmounted(&disk.path, path, volume.node_lock()?)?;
    fstab::remove(path)
}

/// Puts back the mount that the mark names, if it names one.
pub(crate) fn restore(volume: &Volume) -> Result<()> {
    let Mark { mount: Some(path), filesystem: Some(kind), .. } = volume.mark()? else { return Ok(()) };
    ensure_mounted(&volume.disk()?, *kind, path, volume.node_lock()?)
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

fn ensure_mounted(disk: &Disk, kind: FsType, path: &str, lock: &Lock) -> Result<()> {
    mounts::ensure_mounted(&disk.path, kind, path, lock)?;
    fstab::ensure(&disk.lasting_path, kind, path)
}
