//! What a plugin can have done to the filesystem on its device, whichever store made that.

use crate::config::grants::FilesystemGrant;
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::{Copying, Mark};
use crate::model::request::VolumeMode;
use crate::model::source::FsType;
use crate::model::transit::Role;
use crate::parts::{Directory, Disk};
use crate::system::filesystem::MountedBy;
use crate::system::ownership::{self, Ownership};
use crate::system::{files, filesystem};
use crate::volume::Volume;
use crate::{exports, mounted};

/// Formats a new device once, and never one that brings data.
pub fn format(volume: &mut Volume, disk: &Disk, kind: FsType) -> Result<()> {
    let mark = volume.mark()?;
    if mark.request.mode == VolumeMode::Block {
        return Err(Error::misuse("format a Block volume"));
    }
    // Its class may be older than an import, or be another than its source's.
    let kind = if let Some(Role::Arriving { filesystem: Some(coming) }) = mark.role() { coming } else { kind };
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
    let mounted_by = if volume.backend.grants.iscsi.is_some() { MountedBy::AnyNode } else { MountedBy::ThisNode };
    filesystem::format(&disk.path, kind, mounted_by, None, volume.node_lock()?)?;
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
    exports::check_may_mount(disk)?;
    volume.update(|mark| mark.mount = Some(path.clone()))?;
    mounted::ensure(disk, kind, &path, volume.node_lock()?)?;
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
    mounted::ensure(disk, *kind, path, lock)?;
    filesystem::grow(&disk.path, *kind, path, Some(lock))
}

pub fn unmount(volume: &Volume) -> Result<()> {
    if volume.mark()?.mount.is_some() {
        exports::check_may_unmount(&volume.disk()?)?;
    }
    mounted::remove(volume)
}
