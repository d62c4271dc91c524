//! Keeps volumes and shares from overlapping.
//!
//! `.wharfinger/paths` mirrors the root, with a symlink where a volume or a share lies. A name
//! cannot be both a symlink and a directory, so the filesystem itself refuses any overlap.
//! What a copying tool has left there in place of a link counts for nothing.

use std::collections::BTreeSet;
use std::io;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use rustix::fs::{AtFlags, FileType, RenameFlags};
use rustix::io::Errno;

use super::folder::{PRIVATE, RESERVED, Root, VOLUMES};
use crate::model::error::{Cause, Error, IoResult, Kind, Result};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::model::text::is_dns_name;
use crate::system::lock::Lock;
use crate::system::{files, tree};

const PATHS: &str = "paths";
/// The holder of a share's path. Any other holder is a volume's name, which has no `@`.
pub(super) const SHARE: &str = "@share";
/// Holds a directory of `paths` for a share that was opened after others inside it. No path has such a part.
const AROUND: &str = ".share";

#[derive(Clone, Copy)]
pub(super) enum Holder<'a> {
    Volume(&'a str),
    Share { nests: bool },
}

impl Holder<'_> {
    fn name(&self) -> &str {
        if let Self::Volume(name) = self { name } else { SHARE }
    }
}

#[derive(Debug, PartialEq)]
enum Reservation {
    Free,
    /// The path, or one above it, is held.
    Held {
        at: String,
        holder: String,
    },
    HeldBelow {
        by_shares_alone: bool,
    },
}

impl Root {
    /// Whether a directory lies at this place.
    pub fn has(&self, place: &Place) -> Result<bool> {
        Ok(self.look_at(place.path()?)?.is_some_and(|metadata| metadata.is_dir()))
    }

    /// Like [`Self::has`] in one system call, which follows a symlink on the way.
    pub fn seems_to_have(&self, place: &Place) -> bool {
        let look = |path: &SubPath| rustix::fs::statat(&self.dir, path.as_str(), AtFlags::SYMLINK_NOFOLLOW).ok();
        place.path().ok().and_then(look).is_some_and(|found| FileType::from_raw_mode(found.st_mode).is_dir())
    }

    /// Follows no symlink. `None` if it is not there.
    pub fn directory(&self, path: &SubPath) -> Result<Option<Dir>> {
        let Some(parent) = self.parent_of(path)? else { return Ok(None) };
        parent.open_dir_nofollow(path.split().1).if_found().during(format_args!("open {}", path.below(&self.path)))
    }

    /// Refuses a path that overlaps what anyone but `holder` holds.
    pub(super) fn check_unreserved(&self, path: &SubPath, holder: Holder) -> Result<()> {
        let nests = matches!(holder, Holder::Share { nests: true });
        match self.read_reservation(path)? {
            Reservation::Free => Ok(()),
            Reservation::Held { at, holder: found } if (at == path.to_string() || nests) && found == holder.name() => {
                Ok(())
            }
            Reservation::HeldBelow { by_shares_alone: true } if nests => Ok(()),
            Reservation::Held { at, holder } => Err(held(path, &at, &holder)),
            Reservation::HeldBelow { .. } => Err(conflict(path, "a volume or share that lies inside it")),
        }
    }

    fn read_reservation(&self, path: &SubPath) -> Result<Reservation> {
        self.reservation(path).during(format_args!("read {}/{RESERVED}/{PATHS}", self.path))
    }

    /// Whether `holder`'s link is there.
    pub(super) fn is_reserved(&self, path: &SubPath, holder: Holder) -> Result<bool> {
        Ok(self.holder_of(path)?.is_some_and(|found| found == holder.name()))
    }

    /// All that have a link.
    pub(super) fn holders(&self) -> Result<BTreeSet<String>> {
        let mut holders = BTreeSet::new();
        let index = self.reserved.open_dir_nofollow(PATHS).if_found();
        index
            .and_then(|index| index.map_or(Ok(()), |index| add_holders(&index, &mut holders)))
            .during(format_args!("read {}/{RESERVED}/{PATHS}", self.path))?;
        Ok(holders)
    }

    /// Removes the links at, above and below `path` whose volumes have no record, as a restore may leave them.
    pub(super) fn drop_stale_links(&self, path: &SubPath, _layout: &Lock) -> Result<()> {
        let unlink = || {
            let (parents, leaf) = path.split();
            let mut dir = self.folder(PATHS)?;
            for name in parents {
                self.drop_if_stale(&dir, name)?;
                match dir.open_dir_nofollow(name) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound || is_no_directory(&error) => return Ok(()),
                    opened => dir = opened?,
                }
            }
            self.drop_stale_at_and_below(&dir, leaf)
        };
        unlink().during(format_args!("repair {}/{RESERVED}/{PATHS}", self.path))
    }

    fn drop_stale_at_and_below(&self, parent: &Dir, name: &str) -> io::Result<()> {
        if !parent.symlink_metadata(name).if_found()?.is_some_and(|found| found.is_dir()) {
            return self.drop_if_stale(parent, name);
        }
        let dir = parent.open_dir_nofollow(name)?;
        files::names(&dir)?.iter().try_for_each(|name| self.drop_stale_at_and_below(&dir, name))
    }

    fn drop_if_stale(&self, parent: &Dir, name: &str) -> io::Result<()> {
        match holder_at(parent, name)? {
            Some(holder) if holder != SHARE && !files::exists(&self.reserved, &format!("{VOLUMES}/{holder}"))? => {
                parent.remove_file(name)
            }
            Some(_) | None => Ok(()),
        }
    }

    /// Whose link lies at this path or above it.
    pub(super) fn holder_of(&self, path: &SubPath) -> Result<Option<String>> {
        Ok(match self.read_reservation(path)? {
            Reservation::Held { holder, .. } => Some(holder),
            Reservation::Free | Reservation::HeldBelow { .. } => None,
        })
    }

    /// What lies at `path`. A symlink or a file on the way there is an error.
    pub(super) fn look_at(&self, path: &SubPath) -> Result<Option<Metadata>> {
        let Some(parent) = self.parent_of(path)? else { return Ok(None) };
        parent.symlink_metadata(path.split().1).if_found().during(format_args!("look at {}", path.below(&self.path)))
    }

    pub(super) fn parent_of(&self, path: &SubPath) -> Result<Option<Dir>> {
        let (parents, _) = path.split();
        match descend(&self.dir, &parents) {
            Ok(mut chain) => Ok(if chain.len() > parents.len() { chain.pop() } else { None }),
            Err(error) if is_no_directory(&error) => Err(Kind::Failed
                .error(format!("the path {path} leads through a symlink or a file: remove that, or choose another"))),
            Err(error) => Err(error).during(format_args!("open the parent of {}", path.below(&self.path))),
        }
    }

    /// Guards the paths that start with the same name as this one.
    pub(super) fn lock_layout(&self, path: &SubPath) -> Result<Lock> {
        let top = path.names().next().unwrap_or_default().to_lowercase();
        Lock::take_soon(&self.reserved, &format!("{PATHS}/{top}")).during(format_args!("lock the path {path}"))
    }

    pub(super) fn reserve(&self, path: &SubPath, holder: Holder, _layout: &Lock) -> Result<()> {
        self.check_unreserved(path, holder)?;
        let link = || {
            let (parents, leaf) = match self.reservation(path)? {
                Reservation::Free => path.split(),
                Reservation::Held { .. } => return Ok(()),
                Reservation::HeldBelow { .. } => (path.names().collect(), AROUND),
            };
            // No link lies on the way, so whatever else does may go.
            let mut parent = self.folder(PATHS)?;
            for name in parents {
                remove_unless_directory(&parent, name)?;
                parent = files::ensure_dir(&parent, name, PRIVATE)?;
            }
            remove_unless_directory(&parent, leaf)?;
            tree::remove(&parent, leaf)?;
            parent.symlink(holder.name(), leaf)?;
            files::sync(&parent)
        };
        link().during(format_args!("reserve the path {path}"))
    }

    /// Moves `from/name` to `path`, where nothing may lie.
    pub(super) fn move_in(&self, from: &Dir, name: &str, path: &SubPath, _layout: &Lock) -> Result<()> {
        let (parents, leaf) = path.split();
        let rename = || {
            let parent =
                parents.iter().try_fold(self.dir.try_clone()?, |dir, name| files::ensure_dir(&dir, name, 0o755))?;
            match rustix::fs::renameat_with(from, name, &parent, leaf, RenameFlags::NOREPLACE) {
                // NFS has no such flag. The reservation keeps other hosts away, and a plain rename
                // could replace no more than an empty directory.
                Err(Errno::INVAL | Errno::NOSYS) if files::exists(&parent, leaf)? => Err(Errno::EXIST)?,
                Err(Errno::INVAL | Errno::NOSYS) => from.rename(name, &parent, leaf)?,
                renamed => renamed?,
            }
            files::sync(&parent)?;
            files::sync(from)
        };
        match rename() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(taken(path)),
            renamed => {
                renamed.map_err(explain).during(format_args!("move the new directory to {}", path.below(&self.path)))
            }
        }
    }

    /// Ends `holder`'s reservation, if it has one, and removes the parents that this leaves empty.
    pub(super) fn release(&self, path: &SubPath, holder: &str) -> Result<()> {
        let _layout = self.lock_layout(path)?;
        let (parents, leaf) = path.split();
        let unlink = || {
            let ours = Reservation::Held { at: path.to_string(), holder: holder.into() };
            let index = match self.reservation(path)? {
                Reservation::Free => match self.reserved.open_dir(PATHS).and_then(|top| descend(&top, &parents)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound || is_no_directory(&error) => return Ok(()),
                    index => index?,
                },
                found if found == ours => {
                    let index = descend(&self.folder(PATHS)?, &parents)?;
                    index
                        .last()
                        .map_or(Ok(()), |parent| parent.remove_file(leaf).and_then(|()| files::sync(parent)))?;
                    index
                }
                Reservation::Held { .. } | Reservation::HeldBelow { .. } => return Ok(()),
            };
            let real = descend(&self.dir, &parents).unwrap_or_default();
            for (depth, name) in parents.iter().enumerate().take(index.len() - 1).rev() {
                if index[depth + 1].entries()?.next().is_some() {
                    break;
                }
                // A plain rmdir: it fails, rightly, if anything else lies there.
                real.get(depth).map(|parent| parent.remove_dir(name));
                index[depth].remove_dir(name)?;
            }
            io::Result::Ok(())
        };
        unlink().during(format_args!("release the path {path}"))
    }

    fn reservation(&self, path: &SubPath) -> io::Result<Reservation> {
        let Some(mut dir) = self.reserved.open_dir_nofollow(PATHS).if_found()? else { return Ok(Reservation::Free) };
        for (depth, name) in path.names().enumerate() {
            let Some(found) = dir.symlink_metadata(name).if_found()? else { return Ok(Reservation::Free) };
            let at = path.names().take(depth + 1).collect::<Vec<_>>().join("/");
            if !found.is_dir() {
                return Ok(holder_at(&dir, name)?.map_or(Reservation::Free, |holder| Reservation::Held { at, holder }));
            }
            dir = dir.open_dir_nofollow(name)?;
            if files::exists(&dir, AROUND)? {
                return Ok(Reservation::Held { at, holder: SHARE.into() });
            }
        }
        let mut holders = BTreeSet::new();
        add_holders(&dir, &mut holders)?;
        Ok(match holders.is_empty() {
            true => Reservation::Free,
            false => Reservation::HeldBelow { by_shares_alone: holders.iter().all(|holder| holder == SHARE) },
        })
    }
}

/// `None` unless a link of ours has that name.
fn holder_at(index: &Dir, name: &str) -> io::Result<Option<String>> {
    let target = match index.read_link_contents(name) {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::INVAL | Errno::NOENT)) => return Ok(None),
        target => target?.display().to_string(),
    };
    Ok((target == SHARE || is_dns_name(&target)).then_some(target))
}

fn add_holders(index: &Dir, holders: &mut BTreeSet<String>) -> io::Result<()> {
    for name in files::names(index)? {
        match index.open_dir_nofollow(&name).if_found() {
            Err(error) if is_no_directory(&error) && name == AROUND => drop(holders.insert(SHARE.into())),
            Err(error) if is_no_directory(&error) => holders.extend(holder_at(index, &name)?),
            below => below?.map_or(Ok(()), |below| add_holders(&below, holders))?,
        }
    }
    Ok(())
}

fn remove_unless_directory(parent: &Dir, name: &str) -> io::Result<()> {
    match parent.symlink_metadata(name).if_found()? {
        Some(found) if !found.is_dir() => parent.remove_file(name),
        Some(_) | None => Ok(()),
    }
}

/// `holder` has the path `at`.
pub(super) fn held(path: &SubPath, at: &str, holder: &str) -> Error {
    match holder {
        SHARE => conflict(path, &format!("the share {at}")),
        volume => conflict(path, &format!("{at}, the directory of volume {volume}")),
    }
}

fn conflict(path: &SubPath, other: &str) -> Error {
    Kind::Failed
        .error(format!("the path {path} overlaps {other}: choose a path that differs for each"))
        .because(Cause::PathTaken)
}

pub fn taken(path: &SubPath) -> Error {
    Kind::Failed.error(format!("something else already lies at {path}: move it away, or choose another path"))
}

/// Adds the fix to the errors whose own words would puzzle.
pub fn explain(error: io::Error) -> io::Error {
    #[expect(clippy::wildcard_enum_match_arm, reason = "the enum is std's")]
    let fix = match error.kind() {
        io::ErrorKind::CrossesDevices | io::ErrorKind::QuotaExceeded => {
            "if a quota or a mount lies on a directory between it and the root, remove that"
        }
        io::ErrorKind::DirectoryNotEmpty => "remove any snapshots of it, and stop whatever writes to it",
        io::ErrorKind::PermissionDenied => {
            "if `lsattr` shows i or a on it or on its directory, clear that with `chattr -ia`, and else give the host \
             the right to change both"
        }
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {fix}"))
}

/// `top`, then each directory of `names` in turn, as far as they exist.
fn descend(top: &Dir, names: &[&str]) -> io::Result<Vec<Dir>> {
    let mut chain = vec![top.try_clone()?];
    for (depth, name) in names.iter().enumerate() {
        let Some(dir) = chain[depth].open_dir_nofollow(name).if_found()? else { break };
        chain.push(dir);
    }
    Ok(chain)
}

fn is_no_directory(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::NOTDIR))
}
