//! Making, growing, copying and zeroing what lies on a device.

use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::time::Instant;

use rustix::fs::FallocateFlags;
use uuid::Uuid;

use super::lock::Lock;
use super::{command, mounts};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::source::FsType;

pub fn minimum_size(kind: FsType) -> u64 {
    match kind {
        // mkfs.xfs refuses less.
        FsType::Xfs => 300 << 20,
        // With 4 KiB blocks, the smallest that has room for a journal and for files.
        FsType::Ext4 => 16 << 20,
    }
}

/// Who will mount a new filesystem.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MountedBy {
    ThisNode,
    /// Its kernel may be as old as Linux 5.10, and its e2fsprogs as 1.44, whatever this node's mkfs would choose.
    AnyNode,
}

/// `none` clears what mke2fs.conf asks for.
const PORTABLE_EXT4: &str = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,\
                             sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum";
/// The features that came after Linux 5.10, with their flags. mkfs.xfs refuses to turn off one that it does not know.
const LATER_XFS: [(&str, &str); 4] = [("-i", "nrext64"), ("-i", "exchange"), ("-n", "parent"), ("-m", "metadir")];

pub fn format(device: &str, kind: FsType, mounted_by: MountedBy, uuid: Option<Uuid>, lock: &Lock) -> Result<()> {
    let run = |start: &[&str], options: &[String]| {
        let options = options.iter().map(String::as_str);
        let argv: Vec<&str> = start.iter().copied().chain(options).chain([device]).collect();
        command::run(&argv, Some(lock))
    };
    let mut options = match (mounted_by, kind) {
        (MountedBy::ThisNode, FsType::Xfs | FsType::Ext4) => Vec::new(),
        (MountedBy::AnyNode, FsType::Xfs) => portable_xfs_options(&run(&["mkfs.xfs", "-N", "-f"], &[])?),
        (MountedBy::AnyNode, FsType::Ext4) => vec!["-O".into(), PORTABLE_EXT4.into()],
    };
    options.extend(uuid.into_iter().flat_map(|uuid| match kind {
        FsType::Xfs => ["-m".into(), format!("uuid={uuid}")],
        FsType::Ext4 => ["-U".into(), uuid.to_string()],
    }));
    let start: &[&str] = match kind {
        FsType::Xfs => &["mkfs.xfs", "-q", "-f"],
        // No blocks are kept for root, and a small volume gets the layout of the large one that it may become.
        FsType::Ext4 => &["mkfs.ext4", "-q", "-F", "-m0", "-T", "default"],
    };
    run(start, &options).map(drop)
}

/// Whether a [`format`] with this UUID has run to its end. mkfs.ext4 writes its superblock last, and mkfs.xfs flags it.
pub fn is_whole(device: &str, uuid: Uuid) -> Result<bool> {
    const XFS_IN_PROGRESS: usize = 126;
    if probe(device, "UUID")? != uuid.to_string() {
        return Ok(false);
    }
    let mut start = [0; 512];
    std::fs::File::open(device)
        .and_then(|file| file.read_exact_at(&mut start, 0))
        .during(format_args!("read {device}"))?;
    Ok(!start.starts_with(b"XFSB") || start[XFS_IN_PROGRESS] == 0)
}

/// `plan` is what mkfs.xfs says that it would make.
fn portable_xfs_options(plan: &str) -> Vec<String> {
    let is_on = |feature: &str| plan.split([' ', ',', '\n']).any(|word| word.strip_suffix("=1") == Some(feature));
    let to_turn_off = LATER_XFS.iter().filter(|(_, feature)| is_on(feature));
    to_turn_off.flat_map(|(flag, feature)| [flag.to_string(), format!("{feature}=0")]).collect()
}

/// Grows a mounted filesystem to fill its device.
pub fn grow(device: &str, kind: FsType, mounted_at: &str, lock: Option<&Lock>) -> Result<()> {
    let argv: &[&str] = match kind {
        FsType::Xfs => &["xfs_growfs", mounted_at],
        FsType::Ext4 => &["resize2fs", device],
    };
    command::run(argv, lock).map(drop)
}

/// What blkid finds on a device for a tag, such as `xfs` for `TYPE`. Empty if nothing.
pub fn probe(device: &str, tag: &str) -> Result<String> {
    let finished = command::attempt(&["blkid", "--probe", "--match-tag", tag, "--output=value", device], None)?;
    match finished.failure {
        Some(failure) if finished.code != Some(2) || !finished.stderr.is_empty() => Err(Kind::Retry.error(failure)),
        _ => Ok(finished.stdout.trim().into()),
    }
}

/// Where [`renew`] mounts a copy for a moment.
fn workbench(volume: &str) -> String {
    format!("/run/wharfinger/copy-{volume}")
}

/// Has the copy of a filesystem that was in use replay its log, fill its device, and take a UUID of its own, without
/// which no node would mount it beside its origin.
pub fn renew(device: &str, kind: FsType, volume: &str, lock: &Lock) -> Result<()> {
    let run = |argv: &[&str]| command::run(argv, Some(lock)).map(drop);
    if kind == FsType::Ext4 {
        // 1 says that it mended something.
        let checked = command::attempt(&["e2fsck", "-f", "-p", device], Some(lock))?;
        if let Some(failure) = checked.failure.filter(|_| checked.code != Some(1)) {
            return Err(
                Kind::Failed.error(format!("the copy's filesystem is damaged, so check its origin's: {failure}"))
            );
        }
        return run(&["tune2fs", "-U", "random", device]).and_then(|()| run(&["resize2fs", "-f", device]));
    }
    let path = workbench(volume);
    if !mounts::is_mounted_at(device, &path)? {
        std::fs::create_dir_all(&path).during(format_args!("make {path}"))?;
        run(&["mount", "--types=xfs", &format!("--options=nouuid,noexec,{}", mounts::OPTIONS), device, &path])?;
    }
    let grown = grow(device, kind, &path, Some(lock));
    leave_workbench(device, volume, lock).and(grown)?;
    // It refuses some things with a status of 0.
    let said = command::run(&["xfs_admin", "-U", "generate", device], Some(lock))?;
    said.contains("new UUID")
        .then_some(())
        .ok_or_else(|| Kind::Retry.error(format!("xfs_admin gave no new UUID: {said:.300}")))
}

/// Also for a [`renew`] that was cut short.
pub fn leave_workbench(device: &str, volume: &str, lock: &Lock) -> Result<()> {
    mounts::ensure_unmounted(device, &workbench(volume), lock)
}

/// Copies `bytes` between devices, durably, or the start of them if time runs out. Returns where it got to.
pub fn copy(from: &str, to: &str, bytes: Range<u64>, has_time: impl Fn() -> bool) -> Result<u64> {
    const STEP: u64 = 4 << 20;
    /// Left to itself, the kernel would take gigabytes, and stall the node's other writers for them.
    const UNSYNCED: u64 = 64 << 20;
    let write = || {
        let (from, to) = (std::fs::File::open(from)?, std::fs::OpenOptions::new().write(true).open(to)?);
        let (mut at, mut buffer) = (bytes.start, vec![0; STEP as usize]);
        while at < bytes.end && (at == bytes.start || has_time()) {
            let piece = &mut buffer[..STEP.min(bytes.end - at) as usize];
            from.read_exact_at(piece, at).and_then(|()| to.write_all_at(piece, at))?;
            at += piece.len() as u64;
            if at.is_multiple_of(UNSYNCED) {
                to.sync_data()?;
            }
        }
        to.sync_all().map(|()| at)
    };
    write().during(format_args!("copy {from}"))
}

/// `None` if there is no such file.
pub fn device_size(device: &str) -> Result<Option<u64>> {
    let measure = || {
        let mut file = std::fs::File::open(device)?;
        match file.metadata()?.file_type().is_block_device() {
            true => file.seek(SeekFrom::End(0)),
            false => Err(std::io::Error::other("it is not a block device")),
        }
    };
    measure().if_found().during(format_args!("measure {device}"))
}

/// Zeroes `bytes` of a device, durably, or the start of them if time runs out. Returns where it got to.
pub fn zero(device: &str, bytes: Range<u64>, until: Instant) -> Result<u64> {
    const STEP: u64 = 64 << 20;
    let write = || {
        let file = std::fs::OpenOptions::new().write(true).open(device)?;
        let mut at = bytes.start;
        while at < bytes.end && (at == bytes.start || Instant::now() < until) {
            let length = STEP.min(bytes.end - at);
            rustix::fs::fallocate(&file, FallocateFlags::ZERO_RANGE | FallocateFlags::KEEP_SIZE, at, length)?;
            at += length;
        }
        file.sync_all().map(|()| at)
    };
    write().during(format_args!("zero {device}"))
}

#[cfg(test)]
mod tests {
    use super::portable_xfs_options;

    #[test]
    fn only_the_later_xfs_features_that_mkfs_would_turn_on_are_named() {
        assert_eq!(portable_xfs_options("reflink=1    bigtime=1 inobtcount=1 nrext64=0\n"), [""; 0]);
        let plan =
            "inobtcount=1 nrext64=1\n   =   exchange=1   metadir=0\nnaming =version 2 ascii-ci=0, ftype=1, parent=1\n";
        assert_eq!(portable_xfs_options(plan).join(" "), "-i nrext64=0 -i exchange=0 -n parent=0");
    }
}
