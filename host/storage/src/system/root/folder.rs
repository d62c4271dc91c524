//! A root's id, and the folders in its `.wharfinger/`.

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::{self, Mark};
use crate::system::lock::Lock;
use crate::system::{files, tree};

pub(super) const RESERVED: &str = ".wharfinger";
const ID_FILE: &str = "id";
pub(super) const VOLUMES: &str = "volumes";
/// Records on their way in or out. Never holds a tenant's data.
const SCRATCH: &str = "scratch";
pub(super) const ARCHIVE: &str = "archive";
pub(super) const MARK_FILE: &str = "mark.json";
/// Room that is given up when the disk is too full to mark a volume for deletion.
pub(super) const BALLAST: &str = "ballast";
pub(super) const PRIVATE: u32 = 0o700;

#[derive(Serialize, Deserialize)]
struct IdFile {
    version: u32,
    id: String,
}

/// An open root. If its mount goes away, this still refers to the mount, never to the bare directory.
pub struct Root {
    pub id: String,
    pub path: String,
    pub(super) dir: Dir,
    pub(super) reserved: Dir,
}

impl Root {
    /// `None` if the folder is there but has no id.
    pub fn open(path: &str) -> Result<Option<Self>> {
        let dir = open_folder(path)?;
        let what = format!("{path}/{RESERVED}/{ID_FILE}");
        let read = || {
            let reserved = dir.open_dir_nofollow(RESERVED)?;
            std::io::Result::Ok((reserved.read(ID_FILE)?, reserved))
        };
        let Some((json, reserved)) = read().if_found().during(format_args!("read {what}"))? else { return Ok(None) };
        let IdFile { id, .. } = mark::decode(&json, 1, &what)?;
        Ok(Some(Self { id, path: path.into(), dir, reserved }))
    }

    /// Gives the folder an id, unless it has one.
    pub fn initialise(path: &str) -> Result<()> {
        let dir = open_folder(path)?;
        let write = || {
            let reserved = files::ensure_dir(&dir, RESERVED, PRIVATE)?;
            let _lock = Lock::take_soon(&reserved, ID_FILE)?;
            if files::exists(&reserved, ID_FILE)? {
                return Ok(());
            }
            let id = IdFile { version: 1, id: uuid::Uuid::new_v4().to_string() };
            files::replace(&reserved, ID_FILE, &serde_json::to_vec(&id)?)
        };
        write().during(format_args!("write to {path}, which the host's user must be able to"))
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

    pub fn archived_mark(&self, volume: &str) -> Result<Option<Mark>> {
        self.mark_in(format!("{ARCHIVE}/{volume}"))
    }

    fn mark_in(&self, record: String) -> Result<Option<Mark>> {
        let what = format!("{}/{RESERVED}/{record}/{MARK_FILE}", self.path);
        match self.reserved.read(format!("{record}/{MARK_FILE}")) {
            Ok(json) => mark::decode(&json, Mark::VERSION, &what).map(Some),
            // A record comes and goes with its mark in it, so one without is damaged, not absent.
            Err(_) if files::exists(&self.reserved, &record).is_ok_and(|found| !found) => Ok(None),
            Err(error) => Err(error).during(format_args!("read {what}")),
        }
    }

    /// Clears away what a killed host left half made or half removed.
    pub fn sweep(&self) -> Result<()> {
        // If the disk is still full, the next sweep tries again.
        let _ = self.lay_ballast();
        for volume in self.list(SCRATCH)? {
            if let Some(_lock) = self.try_lock(&volume)? {
                self.clear_scratch(&volume).during(format_args!("clear {}/{RESERVED}/{SCRATCH}", self.path))?;
            }
        }
        Ok(())
    }

    /// Guards the root's NFS export.
    pub fn lock_export(&self) -> Result<Lock> {
        Lock::take_soon(&self.reserved, "export").during("lock the root's export")
    }

    fn lay_ballast(&self) -> std::io::Result<()> {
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
        Ok(names.if_found().during(format_args!("list {}/{RESERVED}/{folder}", self.path))?.unwrap_or_default())
    }

    pub(super) fn folder(&self, name: &str) -> std::io::Result<Dir> {
        files::ensure_dir(&self.reserved, name, PRIVATE)
    }

    /// Returns the scratch folder, with nothing of this volume in it.
    pub(super) fn clear_scratch(&self, volume: &str) -> std::io::Result<Dir> {
        let scratch = self.folder(SCRATCH)?;
        tree::remove(&scratch, volume)?;
        Ok(scratch)
    }
}

/// The root is never made: a missing one may be a missing mount.
fn open_folder(path: &str) -> Result<Dir> {
    let dir = Dir::open_ambient_dir(path, cap_std::ambient_authority());
    let dir = dir.if_found().during(format_args!("open the root {path}"))?;
    dir.ok_or_else(|| Kind::Retry.error(format!("the root {path} does not exist: mount it, or make it")))
}
