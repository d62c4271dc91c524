//! A root's id, and the folders in its `.wharfinger/`.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, MetadataExt};
use rustix::fs::AtFlags;
use serde::{Deserialize, Serialize};

use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::{self, Mark, State};
use crate::model::text::is_dns_name;
use crate::system::lock::Lock;
use crate::system::{files, tree};

pub(super) const RESERVED: &str = ".wharfinger";
const ID_FILE: &str = "id";
pub(super) const VOLUMES: &str = "volumes";
/// Records on their way in or out. Never holds a tenant's data.
pub(super) const SCRATCH: &str = "scratch";
pub(super) const ARCHIVE: &str = "archive";
pub(super) const MARK_FILE: &str = "mark.json";
/// On a full disk a mark enters these states by taking another name, which needs no block and no inode.
pub(super) const RENAMED_MARKS: [(State, &str); 2] =
    [(State::Deleting, "deleting.json"), (State::Undoing, "undoing.json")];
pub(super) const DOCK: &str = "dock";
pub(super) const DATA: &str = "data";
pub(super) const TRASH: &str = "trash";
/// Room that is given up on a filesystem that needs some even to rename or to remove.
const BALLAST: &str = "ballast";
pub(super) const PRIVATE: u32 = 0o700;

#[derive(Serialize, Deserialize)]
struct IdFile {
    version: u32,
    id: String,
}

/// Differs once a mark's file has been replaced or changed.
#[derive(Clone, Copy, PartialEq)]
pub struct MarkStamp(u64);

/// An open root. If its mount goes away, this still refers to the mount, never to the bare directory.
pub struct Root {
    pub id: String,
    pub path: String,
    pub(super) dir: Dir,
    pub(super) reserved: Dir,
}

impl Root {
    /// `None` if the folder is there but is blank. One that has lost its id has the id that its marks name.
    pub fn open(path: &str) -> Result<Option<Self>> {
        let dir = open_folder(path)?;
        let what = format!("{path}/{RESERVED}/{ID_FILE}");
        let reserved = dir.open_dir_nofollow(RESERVED).if_found().during(format_args!("read {what}"))?;
        let Some(reserved) = reserved else { return Ok(None) };
        let root = Self { id: String::new(), path: path.into(), dir, reserved };
        let id = match root.reserved.read(ID_FILE).if_found().during(format_args!("read {what}"))? {
            Some(json) => Some(mark::decode::<IdFile>(&json, 1, &what)?.id),
            None => root.id_in_marks()?,
        };
        Ok(id.map(|id| Self { id, ..root }))
    }

    /// Gives the folder an id, unless it has one.
    pub fn initialise(path: &str) -> Result<()> {
        let dir = open_folder(path)?;
        let id = Self::open(path)?.map_or_else(|| uuid::Uuid::new_v4().to_string(), |root| root.id);
        files::ensure_dir(&dir, RESERVED, PRIVATE)
            .and_then(|reserved| ensure_id(&reserved, id))
            .during(format_args!("write to {path}, which the host's user must be able to"))
    }

    /// The one store that the marks name. `None` if there are no records.
    fn id_in_marks(&self) -> Result<Option<String>> {
        let (mut ids, mut unreadable) = (BTreeSet::new(), None);
        for mark in self.all_marks()? {
            match mark {
                Ok(mark) => drop(ids.insert(mark.store)),
                Err(error) => unreadable = Some(error),
            }
        }
        let problem = match (ids.len(), unreadable) {
            (0, None) | (1, _) => return Ok(ids.pop_first()),
            (0, Some(error)) => error.message,
            (count, _) => format!("its marks name {count} stores: restore that file from a backup"),
        };
        Err(Kind::Retry.error(format!("{} has lost {RESERVED}/{ID_FILE}, and {problem}", self.path)))
    }

    /// Those of the volumes and of the archives, whichever backend's or cluster's.
    fn all_marks(&self) -> Result<impl Iterator<Item = Result<Mark>>> {
        let current = self.volumes()?.into_iter().map(|volume| self.mark(&volume));
        let archived = self.archives()?.into_iter().map(|volume| self.archived_mark(&volume));
        Ok(current.chain(archived).filter_map(Result::transpose))
    }

    /// Why some marks are of no use to any host.
    pub fn unusable_marks(&self) -> Result<Vec<Error>> {
        let problem = |mark: Result<Mark>| match mark {
            Ok(mark) if mark.store == self.id => None,
            Ok(Mark { volume, store, .. }) => Some(Kind::Retry.error(format!(
                "the mark of {volume} names store {store}, and {}/{RESERVED}/{ID_FILE} says {}: restore the right one",
                self.path, self.id
            ))),
            Err(error) => Some(error),
        };
        Ok(self.all_marks()?.filter_map(problem).collect())
    }

    /// The volumes that have a record.
    pub fn volumes(&self) -> Result<Vec<String>> {
        self.list(VOLUMES)
    }

    pub fn has_volumes(&self) -> Result<bool> {
        let any = self.reserved.read_dir(VOLUMES).map(|mut entries| entries.next().is_some());
        Ok(any.if_found().during(format_args!("list {}/{RESERVED}/{VOLUMES}", self.path))? == Some(true))
    }

    pub fn archives(&self) -> Result<Vec<String>> {
        self.list(ARCHIVE)
    }

    pub fn mark(&self, volume: &str) -> Result<Option<Mark>> {
        self.mark_in(format!("{VOLUMES}/{volume}"))
    }

    /// It takes one system call. `None` if there is no such file, as for a mark that has been renamed.
    pub fn mark_stamp(&self, volume: &str) -> Option<MarkStamp> {
        let path = format!("{VOLUMES}/{volume}/{MARK_FILE}");
        let file = rustix::fs::statat(&self.reserved, path, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let traits = (file.st_ino, file.st_size, file.st_ctime, file.st_ctime_nsec);
        Some(MarkStamp(BuildHasherDefault::<DefaultHasher>::new().hash_one(traits)))
    }

    pub fn archived_mark(&self, volume: &str) -> Result<Option<Mark>> {
        self.mark_in(format!("{ARCHIVE}/{volume}"))
    }

    fn mark_in(&self, record: String) -> Result<Option<Mark>> {
        let renamed = RENAMED_MARKS.map(|(state, file)| (Some(state), file));
        for (state, file) in [(None, MARK_FILE)].into_iter().chain(renamed) {
            let what = format!("{}/{RESERVED}/{record}/{file}", self.path);
            let json = self.reserved.read(format!("{record}/{file}")).if_found().during(format_args!("read {what}"))?;
            let Some(json) = json else { continue };
            let mark: Mark = mark::decode(&json, Mark::VERSION, &what)?;
            return Ok(Some(Mark { state: state.unwrap_or(mark.state), ..mark }));
        }
        // A record comes and goes with its mark in it, so one without is damaged, not absent.
        let what = format!("{}/{RESERVED}/{record}/{MARK_FILE}", self.path);
        match files::exists(&self.reserved, &record).during(format_args!("read {what}"))? {
            true => Err(Kind::Retry.error(format!("{what} is missing: restore it from a backup"))),
            false => Ok(None),
        }
    }

    /// Clears away what a killed host left half made or half removed.
    pub fn sweep(&self) -> Result<()> {
        self.forget_places();
        // A full disk must not stop the sweep, which finds the deletes that would free it.
        if let Err(error) = self.restore_own_files() {
            tracing::warn!("cannot repair {}/{RESERVED}: {error}", self.path);
        }
        // If the disk is still full, the next sweep tries again.
        let _ = self.lay_ballast();
        for volume in self.list(SCRATCH)? {
            if let Some(_lock) = self.try_lock(&volume)? {
                self.clear_scratch(&volume).during(format_args!("clear {}/{RESERVED}/{SCRATCH}", self.path))?;
            }
        }
        Ok(())
    }

    /// Puts back what a copy of the root may have dropped or changed, and makes what a delete will need.
    fn restore_own_files(&self) -> io::Result<()> {
        // Else every client of an exported root could read the archives.
        if self.reserved.dir_metadata()?.mode() & 0o077 != 0 {
            rustix::fs::fchmod(self.reserved.open(".")?, rustix::fs::Mode::from_raw_mode(PRIVATE))?;
        }
        if !files::exists(&self.reserved, ID_FILE)? {
            ensure_id(&self.reserved, self.id.clone())?;
        }
        [SCRATCH, ARCHIVE].into_iter().try_for_each(|name| self.folder(name).map(drop))
    }

    /// Takes a step of a delete. If even that needs room, gives up the ballast, and takes the step again.
    pub(super) fn with_ballast<T>(&self, step: impl Fn() -> Result<T>) -> Result<T> {
        match step() {
            Err(error) if error.kind == Kind::NoSpace => {
                self.reserved.remove_file(BALLAST).if_found().during("free the root's ballast")?;
                step()
            }
            result => result,
        }
    }

    /// Guards the root's NFS export.
    pub fn lock_export(&self) -> Result<Lock> {
        Lock::take_soon(&self.reserved, "export").during("lock the root's export")
    }

    fn lay_ballast(&self) -> io::Result<()> {
        const BYTES: usize = 256 << 10;
        if self.reserved.metadata(BALLAST).is_ok_and(|file| file.len() == BYTES as u64) {
            return Ok(());
        }
        // Random, since a filesystem may compress.
        let noise = std::iter::repeat_with(|| uuid::Uuid::new_v4().into_bytes()).flatten();
        self.reserved.write(BALLAST, noise.take(BYTES).collect::<Vec<u8>>())
    }

    pub(super) fn try_lock(&self, volume: &str) -> Result<Option<Lock>> {
        Lock::try_take(&self.reserved, &format!("{VOLUMES}/{volume}"))
            .during(format_args!("lock {}/{RESERVED}/lock", self.path))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let names = self.reserved.open_dir_nofollow(folder).and_then(|dir| files::names(&dir));
        let names = names.if_found().during(format_args!("list {}/{RESERVED}/{folder}", self.path))?;
        // A NAS or an archiver may leave files of its own, such as `@eaDir` and `._name`.
        Ok(names.into_iter().flatten().filter(|name| is_dns_name(name)).collect())
    }

    pub(super) fn folder(&self, name: &str) -> io::Result<Dir> {
        files::ensure_dir(&self.reserved, name, PRIVATE)
    }

    /// Returns the scratch folder, with nothing of this volume in it.
    pub(super) fn clear_scratch(&self, volume: &str) -> io::Result<Dir> {
        let scratch = self.folder(SCRATCH)?;
        tree::remove(&scratch, volume)?;
        Ok(scratch)
    }
}

fn ensure_id(reserved: &Dir, id: String) -> io::Result<()> {
    let _lock = Lock::take_soon(reserved, ID_FILE)?;
    if files::exists(reserved, ID_FILE)? {
        return Ok(());
    }
    files::replace(reserved, ID_FILE, &serde_json::to_vec(&IdFile { version: 1, id })?)
}

/// The root is never made: a missing one may be a missing mount.
fn open_folder(path: &str) -> Result<Dir> {
    let dir = Dir::open_ambient_dir(path, cap_std::ambient_authority());
    let dir = dir.if_found().during(format_args!("open the root {path}"))?;
    dir.ok_or_else(|| Kind::Retry.error(format!("the root {path} does not exist: mount it, or make it")))
}
