//! Keeps volumes and shares from overlapping.
//!
//! `.wharfinger/paths` mirrors the root, with a symlink where a volume or a share lies. A name
//! cannot be both a symlink and a directory, so the filesystem itself refuses any overlap.

use std::io;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::folder::{PRIVATE, RESERVED, Root};
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::system::files;
use crate::system::lock::Lock;

const PATHS: &str = "paths";
/// The holder of a share's path. Any other holder is a volume's name, which has no `@`.
const SHARE: &str = "@share";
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

    /// Refuses a path that overlaps what anyone but `holder` holds.
    pub(super) fn check_unreserved(&self, path: &SubPath, holder: Holder) -> Result<()> {
        let nests = matches!(holder, Holder::Share { nests: true });
        let conflict = match self.reservation(path).during(format_args!("read {}/{RESERVED}/{PATHS}", self.path))? {
            Reservation::Free => return Ok(()),
            Reservation::Held { at, holder: found } if (at == path.to_string() || nests) && found == holder.name() => {
                return Ok(());
            }
            Reservation::HeldBelow { by_shares_alone: true } if nests => return Ok(()),
            Reservation::Held { at, holder } if holder == SHARE => format!("the share {at}"),
            Reservation::Held { at, holder } => format!("{at}, the directory of volume {holder}"),
            Reservation::HeldBelow { .. } => "a volume or share that lies inside it".into(),
        };
        Err(Kind::Failed.error(format!("the path {path} overlaps {conflict}: choose a path that differs for each")))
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
            let parent = ensure_dirs(self.folder(PATHS)?, &parents, PRIVATE)?;
            parent.remove_dir(leaf).if_found()?;
            parent.symlink(holder.name(), leaf)?;
            files::sync(&parent)
        };
        link().during(format_args!("reserve the path {path}"))
    }

    /// Moves `from/name` to `path`, where nothing may lie.
    pub(super) fn move_in(&self, from: &Dir, name: &str, path: &SubPath, _layout: &Lock) -> Result<()> {
        let (parents, leaf) = path.split();
        let rename = || {
            let parent = ensure_dirs(self.dir.try_clone()?, &parents, 0o755)?;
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
                Reservation::Free => descend(&self.folder(PATHS)?, &parents)?,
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
            if found.is_symlink() {
                return Ok(Reservation::Held { at, holder: dir.read_link(name)?.display().to_string() });
            }
            dir = dir.open_dir_nofollow(name)?;
            if files::exists(&dir, AROUND)? {
                return Ok(Reservation::Held { at, holder: SHARE.into() });
            }
        }
        Ok(match dir.entries()?.next() {
            Some(_) => Reservation::HeldBelow { by_shares_alone: holds_only_shares(&dir)? },
            None => Reservation::Free,
        })
    }
}

fn holds_only_shares(index: &Dir) -> io::Result<bool> {
    for name in files::names(index)? {
        let is_shares = match index.symlink_metadata(&name)?.is_symlink() {
            true => index.read_link(&name)?.as_os_str() == SHARE,
            false => holds_only_shares(&index.open_dir_nofollow(&name)?)?,
        };
        if !is_shares {
            return Ok(false);
        }
    }
    Ok(true)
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

fn ensure_dirs(top: Dir, names: &[&str], mode: u32) -> io::Result<Dir> {
    names.iter().try_fold(top, |dir, name| files::ensure_dir(&dir, name, mode))
}

fn is_no_directory(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::NOTDIR))
}
