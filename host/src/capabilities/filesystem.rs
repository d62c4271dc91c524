//! The `filesystem` import: formats, mounts and grows the volume's device.

use cap_std::fs::Dir;

use super::disk::Disk;
use super::volume::LongJob;
use super::{Call, Directory, iscsi};
use crate::config::grants::FilesystemGrant;
use crate::model::error::{IoResult, Kind, Result};
use crate::model::request::VolumeMode;
use crate::model::source::FsType;
use crate::system::lock::Lock;
use crate::system::ownership::{self, Ownership};
use crate::system::{exports, files, filesystem, fstab, lio, mounts};

fn grant(call: &Call) -> Result<&FilesystemGrant> {
    call.granted(&call.backend.grants.filesystem, "filesystem", "{}")
}

fn parse(kind: &str) -> Result<FsType> {
    FsType::parse(kind).map_err(|problem| Kind::Invalid.error(format!("filesystem: {problem}")))
}

fn misuse<T>(what: &str) -> Result<T> {
    Err(Kind::Denied.error(format!("a plugin may not {what}: fix the plugin")))
}

pub fn minimum_size(call: &Call, kind: &str) -> Result<u64> {
    grant(call)?;
    parse(kind).map(filesystem::minimum_size)
}

pub fn format(call: &mut Call, kind: &str) -> Result<()> {
    grant(call)?;
    call.only_in("provision", "format")?;
    let kind = parse(kind)?;
    if call.mark()?.request.mode == VolumeMode::Block {
        return misuse("format a Block volume");
    }
    match call.mark()?.filesystem {
        Some(_) if call.mark()?.brings_data() => Ok(()),
        None if call.mark()?.imported.is_some() => misuse("format an imported device"),
        None if call.mark()?.request.origin.is_some() => {
            call.volume.long_job = Some(LongJob::RenewFilesystem);
            Err(Kind::Pending.error("Checking the copy's filesystem"))
        }
        Some(earlier) if earlier == kind => Ok(()),
        Some(_) => misuse("format a device twice"),
        None => {
            filesystem::format(&call.volume.disk()?.path, kind, call.volume.lock()?)?;
            // Even past the call's deadline, or a slow mkfs would be run for ever.
            call.volume.update(|mark| mark.filesystem = Some(kind))
        }
    }
}

pub fn mount(call: &mut Call, ownership: Ownership) -> Result<Directory> {
    let usual = format!("{}/{}", grant(call)?.mount_root, call.mark()?.volume);
    let path = call.mark()?.mount.clone().unwrap_or(usual);
    call.only_in("provision", "mount")?;
    ownership.check()?;
    let Some(kind) = call.mark()?.filesystem else { return misuse("mount a device that it has not formatted") };
    if lio::exists(&iscsi::iqn(&call.volume.disk()?)) {
        return misuse("mount a device that it serves over iSCSI");
    }
    call.volume.update(|mark| mark.mount = Some(path.clone()))?;
    ensure_mounted(&call.volume.disk()?, kind, &path, call.volume.lock()?)?;
    if call.mark()?.brings_data() {
        return Ok(Directory::Mounted(path));
    }
    let top = Dir::open_ambient_dir(&path, cap_std::ambient_authority()).during(format_args!("open {path}"))?;
    ownership::set(&top, ".", ownership)?;
    files::sync(&top).during(format_args!("sync {path}"))?;
    Ok(Directory::Mounted(path))
}

pub fn grow(call: &mut Call) -> Result<()> {
    grant(call)?;
    call.only_in("expand", "grow a filesystem")?;
    let (Some(path), Some(kind)) = (call.mark()?.mount.clone(), call.mark()?.filesystem) else {
        return misuse("touch a filesystem that another node may have mounted");
    };
    let (disk, lock) = (call.volume.disk()?, call.volume.lock()?);
    ensure_mounted(&disk, kind, &path, lock)?;
    filesystem::grow(&disk.path, kind, &path, Some(lock))
}

pub fn unmount(call: &mut Call) -> Result<()> {
    grant(call)?;
    call.only_in("delete", "unmount")?;
    let Some(path) = call.mark()?.mount.clone() else { return Ok(()) };
    let disk = call.volume.disk()?;
    if exports::exists(&disk.identity)? {
        return misuse("unmount a filesystem that is still exported");
    }
    mounts::ensure_unmounted(&disk.path, &path, call.volume.lock()?)?;
    fstab::remove(&path)
}

pub(super) fn ensure_mounted(disk: &Disk, kind: FsType, path: &str, lock: &Lock) -> Result<()> {
    mounts::ensure_mounted(&disk.path, kind, path, lock)?;
    fstab::ensure(&disk.lasting_path, kind, path)
}
