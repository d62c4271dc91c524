//! Removes or measures a tree that a tenant built.
//!
//! The standard library's `remove_dir_all` overflows the stack on a deep tree, stops at a
//! read-only directory, and empties whatever is mounted inside.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, MetadataExt, Permissions, PermissionsExt};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};

use crate::model::error::IoResult;

/// A directory this deep is moved to the top, which bounds both the stack and the open files.
const MAX_DEPTH: usize = 16;

/// Removes the directory `name`, which must be one of ours, and all in it. Follows no symlink.
pub fn remove(parent: &Dir, name: &str) -> io::Result<()> {
    let Some(top) = parent.open_dir_nofollow(name).if_found()? else { return Ok(()) };
    empty(&top)?;
    parent.remove_dir(name)
}

pub fn empty(top: &Dir) -> io::Result<()> {
    while remove_entries(top, top, 0)? {}
    Ok(())
}

/// The bytes that a tree's files take up. One with several names counts once.
pub fn size(top: &Dir) -> io::Result<u64> {
    fn visit(dir: &Dir, seen: &mut HashSet<u64>, depth: usize) -> io::Result<u64> {
        check_depth(depth)?;
        let mut bytes = 0;
        for entry in dir.entries()? {
            let name = entry?.file_name();
            let Some(found) = dir.symlink_metadata(&name).if_found()? else { continue };
            // CephFS gives a directory the size of all that is in it.
            if found.is_dir() {
                let mut below = || {
                    check_not_mounted(dir, &name).and_then(|()| visit(&dir.open_dir_nofollow(&name)?, seen, depth + 1))
                };
                bytes += below().if_found()?.unwrap_or(0);
            } else if found.nlink() == 1 || seen.insert(found.ino()) {
                bytes += found.blocks() * 512;
            }
        }
        Ok(bytes)
    }
    visit(top, &mut HashSet::new(), 0)
}

/// Bounds the stack and the open files of a walk that cannot move directories up.
pub(super) fn check_depth(depth: usize) -> io::Result<()> {
    const MOST: usize = 200;
    if depth > MOST {
        return Err(io::Error::other(format!("it is more than {MOST} directories deep; flatten it")));
    }
    Ok(())
}

/// Returns whether there were any.
fn remove_entries(top: &Dir, dir: &Dir, depth: usize) -> io::Result<bool> {
    let mut any = false;
    for entry in dir.entries()? {
        any = true;
        remove_entry(top, dir, &entry?.file_name(), depth).if_found()?;
    }
    Ok(any)
}

fn remove_entry(top: &Dir, dir: &Dir, name: &OsStr, depth: usize) -> io::Result<()> {
    let metadata = dir.symlink_metadata(name)?;
    if !metadata.is_dir() {
        return dir.remove_file(name);
    }
    check_not_mounted(dir, name)?;
    if metadata.mode() & 0o700 != 0o700 {
        dir.set_permissions(name, Permissions::from_mode(0o700))?;
    }
    if depth == MAX_DEPTH {
        return dir.rename(name, top, uuid::Uuid::new_v4().to_string());
    }
    remove_entries(top, &dir.open_dir_nofollow(name)?, depth + 1)?;
    dir.remove_dir(name)
}

pub(super) fn check_not_mounted(dir: &Dir, name: &OsStr) -> io::Result<()> {
    if is_mount_point(dir, name)? {
        return Err(io::Error::other(format!("something is mounted at {name:?} inside it; unmount that")));
    }
    Ok(())
}

fn is_mount_point(dir: &Dir, name: &OsStr) -> io::Result<bool> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    match rustix::fs::statx(dir, name, flags, StatxFlags::empty()) {
        Ok(stat) if stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) => {
            Ok(stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        }
        // Before Linux 5.8, which cannot tell a bind mount from a directory.
        _ => Ok(dir.symlink_metadata(name)?.dev() != dir.dir_metadata()?.dev()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_locked_tree_goes_and_what_its_links_name_stays() {
        let folder = tempfile::tempdir().unwrap();
        let parent = Dir::open_ambient_dir(&folder, cap_std::ambient_authority()).unwrap();
        parent.create_dir_all("trash/locked/inner").unwrap();
        parent.create_dir("other").unwrap();
        parent.write("other/file", "kept").unwrap();
        parent.symlink("../../other", "trash/locked/link").unwrap();
        parent.set_permissions("trash/locked", Permissions::from_mode(0o000)).unwrap();
        let mut deepest = parent.open_dir("trash").unwrap();
        for _ in 0..20_000 {
            deepest.create_dir("d").unwrap();
            deepest = deepest.open_dir("d").unwrap();
        }
        drop(deepest);

        remove(&parent, "trash").unwrap();

        assert!(!parent.exists("trash"));
        assert_eq!(parent.read_to_string("other/file").unwrap(), "kept");
    }
}
