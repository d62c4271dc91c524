//! The file or the device that the receiver is filling. It trusts no offset.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, FallocateFlags};
use rustix::io::Errno;

use super::blocks::{self, BLOCK, Buffer, PIECE};
use super::wire::breach;
use crate::model::error::Result;

/// Left to itself, the kernel would gather gigabytes, and stall the node's other writers for them.
const UNSTARTED: u64 = 8 << 20;

pub struct Target {
    pub file: File,
    /// What the sender has promised.
    length: u64,
    is_device: bool,
    /// Where the writes end that the disk has been told to start on.
    started: u64,
}

impl Target {
    pub fn new(file: File, length: u64, is_device: bool) -> Self {
        Self { file, length, is_device, started: 0 }
    }

    pub fn range(&self, offset: u64, length: u64) -> Result<Range<u64>> {
        let end = offset.checked_add(length).filter(|end| *end <= self.length);
        let end = end.ok_or_else(|| breach("more bytes than it had promised"))?;
        let is_aligned = |at: u64| at.is_multiple_of(BLOCK as u64) || at == self.length;
        if self.is_device && !(is_aligned(offset) && is_aligned(end)) {
            return Err(breach("a part of a block"));
        }
        Ok(offset..end)
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.file.write_all_at(data, offset)?;
        let unstarted = (offset + data.len() as u64).saturating_sub(self.started);
        if unstarted >= UNSTARTED && !self.is_device {
            // It starts the writing, and drops no page that is still to be written.
            rustix::fs::fadvise(&self.file, self.started, NonZeroU64::new(unstarted), Advice::DontNeed)?;
            self.started += unstarted;
        }
        Ok(())
    }

    /// Returns whether there was anything else. It fills no hole, and no block of a thin device.
    pub fn zero(&mut self, mut range: Range<u64>, buffer: &mut Buffer) -> io::Result<bool> {
        let mut has_changed = false;
        while !range.is_empty() {
            let data = if self.is_device { range.clone() } else { blocks::next_data(&self.file, range.clone()) };
            range.start = data.end;
            for (offset, length) in blocks::pieces(data, PIECE) {
                if !blocks::is_zero(buffer.read(&self.file, offset, length)?) {
                    has_changed = true;
                    self.clear(offset, buffer.part(length))?;
                }
            }
        }
        Ok(has_changed)
    }

    fn clear(&self, offset: u64, scratch: &mut [u8]) -> io::Result<()> {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match rustix::fs::fallocate(&self.file, punch, offset, scratch.len() as u64) {
            Err(Errno::NOTSUP) => {
                scratch.fill(0);
                self.file.write_all_at(scratch, offset)
            }
            punched => Ok(punched?),
        }
    }
}
