//! Owner and mode of a volume's top directory.

use std::io;

use cap_std::fs::{Dir, MetadataExt};
use rustix::fs::{AtFlags, Gid, Mode, Uid};

use crate::model::error::{IoResult, Kind, Result};

#[derive(Clone, Copy, Debug)]
pub struct Ownership {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: u32,
}

impl Default for Ownership {
    /// Open to all, since a pod may run as anyone.
    fn default() -> Self {
        Self { uid: None, gid: None, mode: 0o777 }
    }
}

impl Ownership {
    pub fn check(self) -> Result<()> {
        // To chown, the highest id means "leave it".
        if self.mode > 0o7777 || [self.uid, self.gid].contains(&Some(u32::MAX)) {
            return Err(Kind::Invalid.error("mode must be at most 7777, and uid and gid at most 4294967294"));
        }
        Ok(())
    }
}

/// Gives the directory `name` exactly this owner and mode.
pub fn set(parent: &Dir, name: &str, Ownership { uid, gid, mode }: Ownership) -> Result<()> {
    let apply = || {
        if uid.is_some() || gid.is_some() {
            rustix::fs::chownat(parent, name, uid.map(Uid::from_raw), gid.map(Gid::from_raw), AtFlags::empty())?;
        }
        // After chown, which may clear the setgid bit.
        rustix::fs::chmodat(parent, name, Mode::from_raw_mode(mode), AtFlags::empty())?;
        // chmod itself drops that bit in silence, for a user outside the group.
        match parent.symlink_metadata(name)?.mode() & 0o7777 {
            found if found == mode => Ok(()),
            found => Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("the mode became {found:04o}"))),
        }
    };
    match apply() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Kind::Failed.error(format!(
            "cannot give the directory its uid, gid and mode ({error}): run the host as root, on an export that does \
             not squash root, or leave those parameters out"
        ))),
        applied => applied.during("set the directory's owner and mode"),
    }
}
