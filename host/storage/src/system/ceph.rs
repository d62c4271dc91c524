//! CephFS quotas.

use cap_std::fs::Dir;
use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

use super::mounts;
use crate::model::error::{Kind, Result};

const MAX_BYTES: &str = "ceph.quota.max_bytes";

pub fn check_mounted(root: &str) -> Result<()> {
    match mounts::holding(root)? {
        mount if ["ceph", "fuse.ceph-fuse"].contains(&mount.fs_type.as_str()) => Ok(()),
        mount => Err(Kind::Retry.error(format!(
            "{root} lies on {} at {}, which is not a CephFS: mount the CephFS there",
            mount.fs_type, mount.path
        ))),
    }
}

/// Sets the quota, and reads it back.
pub fn limit(directory: &Dir, bytes: u64) -> Result<()> {
    // Some releases of Ceph take only these multiples. Zero would mean no limit.
    let bytes = bytes.max(1).next_multiple_of(if bytes > 4 << 20 { 4 << 20 } else { 4 << 10 }).to_string();
    let set = || {
        let file = directory.open(".")?;
        fsetxattr(&file, MAX_BYTES, bytes.as_bytes(), XattrFlags::empty())?;
        let mut found = [0; 32];
        let length = fgetxattr(&file, MAX_BYTES, &mut found)?;
        if found[..length] == *bytes.as_bytes() {
            Ok(())
        } else {
            Err(std::io::Error::other("it reads back otherwise"))
        }
    };
    set().map_err(|error| {
        Kind::Failed
            .error(format!("cannot set {MAX_BYTES} ({error}): give the mount's Ceph user the MDS caps `allow rwp`"))
    })
}

/// The kernel's client renames nothing across a quota, and removing a deep tree needs to.
pub fn lift(directory: &Dir) {
    let _ = directory.open(".").map(|file| fsetxattr(&file, MAX_BYTES, b"0", XattrFlags::empty()));
}

/// `false` if that cannot be told.
pub fn is_unlimited(directory: &str) -> bool {
    let mut found = [0; 32];
    match rustix::fs::lgetxattr(directory, MAX_BYTES, &mut found) {
        Ok(length) => found[..length] == *b"0",
        Err(error) => error == rustix::io::Errno::NODATA,
    }
}

/// `None` if it has none, or is not on CephFS.
pub fn quota(directory: &str) -> Option<u64> {
    read_number(directory, MAX_BYTES).filter(|bytes| *bytes > 0)
}

pub fn used(directory: &str) -> Option<u64> {
    read_number(directory, "ceph.dir.rbytes")
}

fn read_number(directory: &str, attribute: &str) -> Option<u64> {
    let mut found = [0; 32];
    let length = rustix::fs::lgetxattr(directory, attribute, &mut found).ok()?;
    str::from_utf8(&found[..length]).ok()?.parse().ok()
}
