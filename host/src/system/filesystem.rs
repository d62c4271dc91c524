//! Making, growing and zeroing what lies on a device.

use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::time::Instant;

use rustix::fs::FallocateFlags;

use super::command;
use super::lock::Lock;
use crate::model::error::{IoResult, Result};
use crate::model::source::FsType;

pub fn minimum_size(kind: FsType) -> u64 {
    match kind {
        // mkfs.xfs refuses less.
        FsType::Xfs => 300 << 20,
        // With 4 KiB blocks, the smallest that has room for a journal and for files.
        FsType::Ext4 => 16 << 20,
    }
}

pub fn format(device: &str, kind: FsType, lock: &Lock) -> Result<()> {
    let argv: &[&str] = match kind {
        FsType::Xfs => &["mkfs.xfs", "-q", "-f", device],
        // No blocks are kept for root, and a small volume gets the layout of the large one that it may become.
        FsType::Ext4 => &["mkfs.ext4", "-q", "-F", "-m0", "-T", "default", device],
    };
    command::run(argv, Some(lock)).map(drop)
}

/// Grows a mounted filesystem to fill its device.
pub fn grow(device: &str, kind: FsType, mounted_at: &str, lock: Option<&Lock>) -> Result<()> {
    let argv: &[&str] = match kind {
        FsType::Xfs => &["xfs_growfs", mounted_at],
        FsType::Ext4 => &["resize2fs", device],
    };
    command::run(argv, lock).map(drop)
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
