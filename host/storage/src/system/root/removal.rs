//! Takes a volume out of its root. No step needs a new block or inode, since a pod may have taken the last.

use std::io;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Permissions, PermissionsExt};

use super::entry::RootEntry;
use super::folder::{ARCHIVE, DATA, DOCK, MARK_FILE, TRASH, VOLUMES};
use super::layout::{Holder, explain};
use crate::fault;
use crate::model::error::{IoResult, Result};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::system::{ceph, files, tree};

impl RootEntry {
    /// Takes the directory out of the root. [`Self::clear`] does the slow part.
    pub fn discard(&self, path: &SubPath) -> Result<()> {
        let trash = || {
            let record = self.open("")?;
            match record.open_dir_nofollow(TRASH).if_found()? {
                // A restore has put the volume back beside what an earlier delete left.
                Some(trash) => self.move_dock(&trash, &uuid::Uuid::new_v4().to_string()),
                None => self.move_dock(&record, TRASH),
            }
        };
        self.root.with_ballast(|| match self.withdraw(path)? {
            Some(_) => trash().during("move the directory to the trash"),
            None => Ok(()),
        })
    }

    /// Takes the directory back to its dock, from where [`Self::occupy`] would put it in place again.
    pub fn put_away(&self, path: &SubPath) -> Result<()> {
        let dock = self.root.with_ballast(|| self.withdraw(path))?.ok_or_else(|| self.missing(path))?;
        files::sync(&dock).during("write to the volume's record")
    }

    /// Moves the directory to `.wharfinger/archive/<volume>/data`, with its mark beside it.
    pub fn archive(&self, path: &SubPath) -> Result<()> {
        let keep = |dock: &Dir| {
            let (record, mark) = (self.open("")?, self.mark_file()?);
            dock.remove_file(MARK_FILE).if_found()?;
            // Not every filesystem has hard links.
            record
                .hard_link(mark, dock, MARK_FILE)
                .or_else(|_| files::replace(dock, MARK_FILE, &record.read(mark)?))?;
            files::sync(dock)?;
            self.move_dock(&self.root.folder(ARCHIVE)?, &self.volume)
        };
        self.root.with_ballast(|| match self.withdraw(path)? {
            Some(dock) => keep(&dock).during("move the directory to the archive"),
            None => Ok(()),
        })
    }

    /// The mark goes last, so that an archive that is half removed is still listed.
    pub fn remove_archive(&self) -> Result<()> {
        let remove = || {
            let archives = self.root.folder(ARCHIVE)?;
            let Some(archive) = archives.open_dir_nofollow(&self.volume).if_found()? else { return Ok(()) };
            tree::empty_except(&archive, Some(MARK_FILE)).map_err(|error| self.locate(ARCHIVE, error))?;
            let scratch = self.root.clear_scratch(&self.volume)?;
            archives.rename(&self.volume, &scratch, &self.volume)?;
            tree::remove(&scratch, &self.volume)
        };
        self.root.with_ballast(|| remove().during("remove the archive"))
    }

    /// Whether the directory has been discarded or archived.
    pub fn is_discarded(&self) -> Result<bool> {
        Ok(!self.open("").and_then(|record| files::exists(&record, DOCK)).during("read the volume's record")?)
    }

    /// Destroys what was discarded, however long that takes, and frees its path.
    pub fn clear(&self, path: &SubPath, has_ceph_quota: bool) -> Result<()> {
        let record = self.open("").during("open the volume's record")?;
        if has_ceph_quota {
            record.open_dir_nofollow(format!("{TRASH}/{DATA}")).iter().for_each(ceph::lift);
        }
        let empty = || {
            tree::remove(&record, TRASH)
                .map_err(|error| self.locate(VOLUMES, error))
                .during(format_args!("remove the data that was at {path}"))
        };
        fault::around(&self.volume, "empty the trash", || self.root.with_ballast(empty))?;
        // Only now: until the trash is gone, a stalled deleter could still rename the path into it.
        self.root.release(path, &self.volume)
    }

    /// For a directory that never left its dock.
    pub fn remove_dock(&self) -> Result<()> {
        let remove = || tree::remove(&self.open("")?, DOCK).map_err(|error| self.locate(VOLUMES, error));
        self.root.with_ballast(|| remove().during("remove the snapshot's files"))
    }

    /// Removes the record, which must hold no data any more.
    pub fn forget(&self) -> Result<()> {
        let remove = || {
            let scratch = self.root.clear_scratch(&self.volume)?;
            self.root.folder(VOLUMES)?.rename(&self.volume, &scratch, &self.volume).if_found()?;
            tree::remove(&scratch, &self.volume)
        };
        self.root.with_ballast(|| remove().during("remove the volume's record"))?;
        self.root.note_place(&self.volume, None);
        Ok(())
    }

    /// Brings the directory back to the dock, if it ever left. `None` once the dock is gone.
    fn withdraw(&self, path: &SubPath) -> Result<Option<Dir>> {
        let Some(dock) = self.open(DOCK).if_found().during("open the volume's record")? else { return Ok(None) };
        if files::exists(&dock, DATA).during("read the volume's record")? {
            return Ok(Some(dock));
        }
        self.root.check_unreserved(path, Holder::Volume(&self.volume))?;
        if let Some(parent) = self.root.parent_of(path)? {
            let leaf = path.split().1;
            let rename = || {
                match parent.rename(leaf, &dock, DATA).if_found() {
                    // To move a directory, a user other than root needs write permission on it.
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        parent.set_permissions(leaf, Permissions::from_mode(0o700))?;
                        parent.rename(leaf, &dock, DATA)?;
                    }
                    renamed => renamed.map(drop)?,
                }
                files::sync(&parent)
            };
            fault::around(&self.volume, "move out of place", || {
                rename().map_err(explain).during(format_args!("move {} out of the root", path.below(&self.root.path)))
            })?;
        }
        Ok(Some(dock))
    }

    /// For what stays in the volume's part of `folder`. The data has been moved, so nobody could guess where.
    fn locate(&self, folder: &str, error: io::Error) -> io::Error {
        explain(tree::below(self.path_in(folder, &self.volume), error))
    }

    fn move_dock(&self, to: &Dir, name: &str) -> io::Result<()> {
        let record = self.open("")?;
        record.rename(DOCK, to, name)?;
        files::sync(to)?;
        files::sync(&record)
    }

    /// Takes [`Self::adopt`] back, and leaves the directory where it is.
    pub fn disown(&self, place: &Place) -> Result<()> {
        self.root.release(place.path()?, &self.volume)?;
        self.forget()
    }
}
