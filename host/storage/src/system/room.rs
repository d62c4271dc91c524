//! What a copy may take of its filesystem. One that filled it would fail the writes of every volume there.

use std::io;

use cap_std::fs::Dir;

/// A copy leaves a hundredth of the filesystem free, but no more than this.
const MAX_RESERVE: u64 = 1 << 30;

#[derive(Clone, Copy, Default)]
pub struct Room {
    pub bytes: u64,
    pub inodes: u64,
}

/// `None` where the filesystem cannot tell, as a CephFS with no manager.
fn spare_in(folder: &Dir) -> io::Result<Option<Room>> {
    let disk = rustix::fs::fstatvfs(folder)?;
    let reserve = (disk.f_blocks.saturating_mul(disk.f_frsize) / 100).min(MAX_RESERVE);
    let bytes = disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(reserve);
    // Those that make inodes as they need them report none.
    let inodes = if disk.f_ffree == 0 { u64::MAX } else { disk.f_ffree - disk.f_ffree / 100 };
    Ok((disk.f_blocks > 0).then_some(Room { bytes, inodes }))
}

pub fn fits(folder: &Dir, need: Room) -> io::Result<bool> {
    Ok(spare_in(folder)?.is_none_or(|spare| need.bytes <= spare.bytes && need.inodes <= spare.inodes))
}

/// Stops a copy that was to fit, if its source grows or pods take the room meanwhile.
pub(crate) struct Allowance<'a> {
    folder: &'a Dir,
    /// What may be written before the next look.
    bytes: u64,
}

impl<'a> Allowance<'a> {
    /// The most that is written between two looks.
    pub const PIECE: u64 = 8 << 20;

    pub fn new(folder: &'a Dir) -> Self {
        Self { folder, bytes: 0 }
    }

    /// `bytes` is at most [`Self::PIECE`].
    pub fn take(&mut self, bytes: u64) -> io::Result<()> {
        if bytes > self.bytes {
            let spare = spare_in(self.folder)?.map_or(u64::MAX, |spare| spare.bytes);
            if bytes > spare {
                return Err(io::Error::new(io::ErrorKind::StorageFull, "the root is nearly full, so free some room"));
            }
            // Only a part, since `bytes` is an estimate and others write too.
            self.bytes = (spare / 4).min(Self::PIECE).max(bytes);
        }
        self.bytes -= bytes;
        Ok(())
    }
}
