//! Removes or measures a tree that a tenant built.
//!
//! The standard library's `remove_dir_all` overflows the stack on a deep tree, stops at a
//! read-only directory, and empties whatever is mounted inside.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, MetadataExt, Permissions, PermissionsExt};
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};

use crate::model::error::IoResult;
use crate::model::text::clip;

/// A directory this deep is moved to the top, which bounds both the stack and the open files.
const MAX_DEPTH: usize = 16;

/// Removes the directory `name`, which must be one of ours, and all in it. Follows no symlink.
pub fn remove(parent: &Dir, name: &str) -> io::Result<()> {
    let Some(top) = parent.open_dir_nofollow(name).if_found()? else { return Ok(()) };
    empty(&top).and_then(|()| parent.remove_dir(name)).map_err(|error| below(name, error))
}

pub fn empty(top: &Dir) -> io::Result<()> {
    empty_except(top, None)
}

pub fn empty_except(top: &Dir, kept: Option<&str>) -> io::Result<()> {
    while remove_entries(top, top, 0, kept)? {}
    Ok(())
}

/// What could not be removed. The path is put together on the way up, so a removal that succeeds keeps none.
#[derive(Debug)]
struct Stuck {
    path: PathBuf,
    cause: io::Error,
}

impl fmt::Display for Stuck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A Warning has little room, and the fix comes last.
        write!(f, "{} stays: {}", clip(&format!("{:?}", self.path), 500), self.cause)
    }
}

impl std::error::Error for Stuck {}

/// Puts `folder` before the path that a removal's error names.
pub fn below(folder: impl AsRef<Path>, error: io::Error) -> io::Error {
    let stuck = match error.downcast::<Stuck>() {
        Ok(Stuck { path, cause }) => Stuck { path: folder.as_ref().join(path), cause },
        Err(cause) => Stuck { path: folder.as_ref().into(), cause },
    };
    io::Error::new(stuck.cause.kind(), stuck)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// What its files take up. One with several names counts once.
    pub bytes: u64,
    /// The lengths of its files, with their holes, and once for each name.
    pub lengths: u64,
    /// What its directories take up themselves.
    pub directory_bytes: u64,
    pub inodes: u64,
}

pub fn usage(top: &Dir) -> io::Result<Usage> {
    let mut meter = Meter::default();
    meter.visit(top, 0)?;
    let Meter { bytes, lengths, directory_bytes, inodes, .. } = meter;
    Ok(Usage { bytes: bytes.round() as u64, lengths, directory_bytes, inodes: inodes.round() as u64 })
}

#[derive(Default)]
struct Meter {
    bytes: f64,
    lengths: u64,
    directory_bytes: u64,
    inodes: f64,
    /// The first files that have several names, by inode.
    seen: HashSet<u64>,
}

impl Meter {
    const MAX_SEEN: usize = 50_000;

    fn visit(&mut self, dir: &Dir, depth: usize) -> io::Result<()> {
        check_depth(depth)?;
        // A block, and each name with its header in blocks that are half full.
        let mut most_for_names = 4096;
        for entry in dir.entries()? {
            let entry = entry?;
            let name = entry.file_name();
            most_for_names += 2 * (name.len() as u64 + 16);
            let Some(found) = entry.metadata().if_found()? else { continue };
            if found.is_dir() {
                self.inodes += 1.0;
                let below = check_not_mounted(dir, &name).and_then(|()| dir.open_dir_nofollow(&name));
                below.and_then(|below| self.visit(&below, depth + 1)).if_found()?;
            } else {
                let share = self.share_of(found.ino(), found.nlink());
                self.bytes += share * found.blocks() as f64 * 512.0;
                self.lengths = self.lengths.saturating_add(found.len());
                self.inodes += share;
            }
        }
        // CephFS gives a directory the size of all that is in it, and ext4 never shrinks one.
        self.directory_bytes += dir.dir_metadata()?.blocks().saturating_mul(512).min(most_for_names);
        Ok(())
    }

    /// How much of a file one of its names stands for.
    fn share_of(&mut self, inode: u64, names: u64) -> f64 {
        if names <= 1 {
            1.0
        } else if self.seen.contains(&inode) {
            0.0
        } else if self.seen.len() < Self::MAX_SEEN {
            self.seen.insert(inode);
            1.0
        } else {
            // This needs no table, and is as exact unless some of its names lie outside the tree.
            1.0 / names as f64
        }
    }
}

/// Whether any file in the tree is one of these.
pub fn has_inode(dir: &Dir, inodes: &BTreeSet<u64>, depth: usize) -> io::Result<bool> {
    check_depth(depth)?;
    for entry in dir.entries()? {
        let entry = entry?;
        let name = entry.file_name();
        let Some(found) = entry.metadata().if_found()? else { continue };
        let is_below =
            || dir.open_dir_nofollow(&name).and_then(|below| has_inode(&below, inodes, depth + 1)).if_found();
        if inodes.contains(&found.ino()) || (found.is_dir() && is_below()? == Some(true)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Bounds the stack and the open files of a walk that cannot move directories up.
pub(crate) fn check_depth(depth: usize) -> io::Result<()> {
    const MOST: usize = 200;
    if depth > MOST {
        return Err(io::Error::other(format!("it is more than {MOST} directories deep; flatten it")));
    }
    Ok(())
}

/// Returns whether there were any.
fn remove_entries(top: &Dir, dir: &Dir, depth: usize, kept: Option<&str>) -> io::Result<bool> {
    let mut any = false;
    for entry in dir.entries()? {
        let name = entry?.file_name();
        if kept.is_none_or(|kept| name != kept) {
            any = true;
            remove_entry(top, dir, &name, depth).if_found().map_err(|error| below(&name, error))?;
        }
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
    if depth >= MAX_DEPTH {
        match dir.rename(name, top, uuid::Uuid::new_v4().to_string()) {
            // The top has no room for one more name. What is removed further down will make some.
            Err(error) if is_full(&error) && check_depth(depth).is_ok() => {}
            moved => return moved,
        }
    }
    remove_entries(top, &dir.open_dir_nofollow(name)?, depth + 1, None)?;
    dir.remove_dir(name)
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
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
    fn a_file_with_several_names_counts_once_however_full_the_table_is() {
        let mut meter = Meter::default();
        let files = Meter::MAX_SEEN as u64 * 3;
        let counted: f64 = (0..4).flat_map(|_| 0..files).map(|inode| meter.share_of(inode, 4)).sum();
        assert_eq!((counted, meter.seen.len()), (files as f64, Meter::MAX_SEEN));
    }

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
