//! One volume in a root, under its lock.
//!
//! A record is born with an empty `dock/data`. Provision renames `data` to the volume's path, and
//! delete renames it back. So the directory at that path is ours exactly while the dock is there and
//! empty, and a stalled host that wakes after the record is gone has nothing to rename to or from.

use std::io;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Permissions, PermissionsExt};

use super::folder::{ARCHIVE, BALLAST, MARK_FILE, RESERVED, Root, VOLUMES};
use super::layout::{Holder, explain, taken};
use crate::fault;
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::system::lock::Lock;
use crate::system::ownership::{self, Ownership};
use crate::system::{ceph, copy, files, tree};

const DOCK: &str = "dock";
const DATA: &str = "data";
const TRASH: &str = "trash";

pub struct RootEntry {
    pub root: Root,
    pub volume: String,
    pub lock: Lock,
    /// Whether one share may lie inside another.
    pub nests_shares: bool,
}

impl RootEntry {
    /// Takes the volume's lock, whether or not it has a record yet.
    pub fn take(root: Root, volume: &str) -> Result<Self> {
        match root.try_lock(volume)? {
            Some(lock) => Ok(Self { root, volume: volume.into(), lock, nests_shares: false }),
            None => Err(Kind::Busy.error("another host, or an earlier call that hangs, is working on this volume")),
        }
    }

    pub fn mark(&self) -> Result<Option<Mark>> {
        self.root.mark(&self.volume)
    }

    /// Stores the mark, and makes the record with it if there is none.
    pub fn save(&self, mark: &Mark) -> Result<()> {
        match self.write(mark) {
            Err(error) if error.kind == Kind::NoSpace && matches!(mark.state, State::Deleting | State::Undoing) => {
                self.root.reserved.remove_file(BALLAST).if_found().during("free the root's ballast")?;
                self.write(mark)
            }
            written => written,
        }
    }

    fn write(&self, mark: &Mark) -> Result<()> {
        let write = || {
            let json = serde_json::to_vec(mark)?;
            if let Some(record) = self.open("").if_found()? {
                return files::replace(&record, MARK_FILE, &json);
            }
            let scratch = self.root.clear_scratch(&self.volume)?;
            scratch.create_dir_all(format!("{}/{DOCK}/{DATA}", self.volume))?;
            let draft = scratch.open_dir(&self.volume)?;
            files::sync(&draft.open_dir(DOCK)?)?;
            files::replace(&draft, MARK_FILE, &json)?;
            let volumes = self.root.folder(VOLUMES)?;
            scratch.rename(&self.volume, &volumes, &self.volume)?;
            files::sync(&volumes)
        };
        write().during(format_args!("write the volume's mark in {}", self.root.path))
    }

    /// Refuses a place that [`Self::occupy`] would refuse, and changes nothing.
    pub fn check_available(&self, place: &Place) -> Result<()> {
        let (path, holder) = self.reservation_for(place)?;
        self.root.check_unreserved(path, holder)?;
        match (place, self.root.look_at(path)?) {
            (_, None) => Ok(()),
            (Place::Share(_), Some(found)) if found.is_dir() => Ok(()),
            (_, Some(_)) => Err(taken(path)),
        }
    }

    /// Puts a directory at the place that the stored mark names, unless that has been done.
    pub fn occupy(&self, place: &Place, ownership: Option<Ownership>) -> Result<()> {
        let (path, holder) = self.reservation_for(place)?;
        let dock = self.open(DOCK).during("open the volume's record")?;
        if !files::exists(&dock, DATA).during("read the volume's record")? {
            return if self.root.has(place)? { Ok(()) } else { Err(self.missing(path)) };
        }
        let layout = self.root.lock_layout(path)?;
        self.check_available(place)?;
        if self.root.has(place)? {
            return self.root.reserve(path, holder, &layout);
        }
        ownership.map_or(Ok(()), |ownership| ownership::set(&dock, DATA, ownership))?;
        fault::around(&self.volume, "reserve the path", || self.root.reserve(path, holder, &layout))?;
        fault::around(&self.volume, "move into place", || self.root.move_in(&dock, DATA, path, &layout))
    }

    /// Refuses a directory that [`Self::adopt`] would refuse, and changes nothing.
    pub fn check_adoptable(&self, place: &Place) -> Result<()> {
        let (path, holder) = self.reservation_for(place)?;
        self.root.check_unreserved(path, holder)?;
        let lack = || Kind::Missing.error(format!("{} is no directory: check the path", path.below(&self.root.path)));
        self.root.has(place)?.then_some(()).ok_or_else(lack)
    }

    /// Makes the directory that lies at the stored mark's place this volume's.
    pub fn adopt(&self, place: &Place) -> Result<()> {
        let (path, holder) = self.reservation_for(place)?;
        let layout = self.root.lock_layout(path)?;
        self.check_adoptable(place)?;
        self.root.reserve(path, holder, &layout)?;
        let vacate =
            || self.open(DOCK).and_then(|dock| dock.remove_dir(DATA).if_found().and_then(|_| files::sync(&dock)));
        vacate().during("write to the volume's record")
    }

    /// Takes [`Self::adopt`] back, and leaves the directory where it is.
    pub fn disown(&self, place: &Place) -> Result<()> {
        self.root.release(place.path()?, &self.volume)?;
        self.forget()
    }

    /// Drops what a copy that was cut short left. The directory itself must stay, or the dock would look empty.
    pub fn empty_docked(&self) -> Result<()> {
        let empty = || {
            rustix::fs::chmodat(self.open(DOCK)?, DATA, rustix::fs::Mode::RWXU, rustix::fs::AtFlags::empty())?;
            tree::empty(&self.open(&format!("{DOCK}/{DATA}"))?)
        };
        empty().during("remove an unfinished copy")
    }

    /// Copies another volume's directory into the dock.
    pub fn fill_docked(&self, origin: &SubPath, may_go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let from = self.directory(origin)?;
        match self.open(DOCK).and_then(|dock| copy::tree(&from, &dock, DATA, may_go_on)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Kind::Failed.error(format!(
                "cannot copy {origin} with its owners ({error}): run the host as root, on an export that does not squash root"
            ))),
            copied => copied.during(format_args!("copy {origin}")),
        }
    }

    /// The path of the directory while it is still in its dock.
    pub fn docked(&self) -> Result<Option<String>> {
        let path = format!("{VOLUMES}/{}/{DOCK}/{DATA}", self.volume);
        let is_docked = files::exists(&self.root.reserved, &path).during("read the volume's record")?;
        Ok(is_docked.then(|| format!("{}/{RESERVED}/{path}", self.root.path)))
    }

    pub fn directory(&self, path: &SubPath) -> Result<Dir> {
        let parent = self.root.parent_of(path)?.ok_or_else(|| self.missing(path))?;
        parent.open_dir_nofollow(path.split().1).during(format_args!("open {}", path.below(&self.root.path)))
    }

    pub fn missing(&self, path: &SubPath) -> Error {
        Kind::Missing.error(format!("the directory {} is gone: restore it from a backup", path.below(&self.root.path)))
    }

    /// Takes the directory out of the root. [`Self::clear`] does the slow part.
    pub fn discard(&self, path: &SubPath) -> Result<()> {
        if self.withdraw(path)?.is_some() {
            self.open("")
                .and_then(|record| self.move_dock(&record, TRASH))
                .during("move the directory to the trash")?;
        }
        Ok(())
    }

    /// Moves the directory to `.wharfinger/archive/<volume>/data`, with its mark beside it.
    pub fn archive(&self, path: &SubPath, mark: &Mark) -> Result<()> {
        let Some(dock) = self.withdraw(path)? else { return Ok(()) };
        let keep = || {
            files::replace(&dock, MARK_FILE, &serde_json::to_vec(mark)?)?;
            self.move_dock(&self.root.folder(ARCHIVE)?, &self.volume)
        };
        keep().during("move the directory to the archive")
    }

    /// The mark goes last, so that an archive that is half removed is still listed.
    pub fn remove_archive(&self) -> Result<()> {
        let remove = || {
            let archives = self.root.folder(ARCHIVE)?;
            let Some(archive) = archives.open_dir_nofollow(&self.volume).if_found()? else { return Ok(()) };
            // The data's own top is the tenant's, and is no place to move deep directories to.
            archive.create_dir_all(TRASH)?;
            archive.rename(DATA, &archive, format!("{TRASH}/{DATA}")).if_found()?;
            tree::remove(&archive, TRASH).map_err(explain)?;
            let scratch = self.root.clear_scratch(&self.volume)?;
            archives.rename(&self.volume, &scratch, &self.volume)?;
            tree::remove(&scratch, &self.volume)
        };
        remove().during("remove the archive")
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
        fault::around(&self.volume, "empty the trash", || {
            tree::remove(&record, TRASH).map_err(explain).during(format_args!("remove the data that was at {path}"))
        })?;
        // Only now: until the trash is gone, a stalled deleter could still rename the path into it.
        self.root.release(path, &self.volume)
    }

    /// Removes the record, which must hold no data any more.
    pub fn forget(&self) -> Result<()> {
        let remove = || {
            let scratch = self.root.clear_scratch(&self.volume)?;
            self.root.folder(VOLUMES)?.rename(&self.volume, &scratch, &self.volume).if_found()?;
            tree::remove(&scratch, &self.volume)
        };
        remove().during("remove the volume's record")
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

    fn move_dock(&self, to: &Dir, name: &str) -> io::Result<()> {
        let record = self.open("")?;
        record.rename(DOCK, to, name)?;
        files::sync(to)?;
        files::sync(&record)
    }

    fn open(&self, part: &str) -> io::Result<Dir> {
        self.root.reserved.open_dir_nofollow(format!("{VOLUMES}/{}/{part}", self.volume))
    }

    fn reservation_for<'a>(&'a self, place: &'a Place) -> Result<(&'a SubPath, Holder<'a>)> {
        let share = Holder::Share { nests: self.nests_shares };
        Ok((place.path()?, if matches!(place, Place::Share(_)) { share } else { Holder::Volume(&self.volume) }))
    }
}
