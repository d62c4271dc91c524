//! One volume's directory, or its part in a share.

use std::sync::Arc;

use super::limits;
use crate::config::BackendConfig;
use crate::config::grants::Quota;
use crate::exports::nfs;
use crate::model::error::{Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::parts::{Data, Disk};
use crate::storage::{Saved, Storage};
use crate::system::lock::Lock;
use crate::system::root::RootEntry;
use crate::system::{files, quota};
use crate::volume::Volume;

pub struct DirStorage {
    pub entry: RootEntry,
    pub backend: Arc<BackendConfig>,
    /// Whether a quota has been set since the lock was taken.
    pub is_limited: bool,
}

pub fn entry_of(volume: &Volume) -> Result<&RootEntry> {
    Ok(&volume.storage::<DirStorage>()?.entry)
}

fn own_path(mark: &Mark) -> Result<&SubPath> {
    let Some(Place::Directory(path)) = &mark.place else {
        return Err(Kind::Unsupported.error("the volume is a share, which other claims use too: copy it by hand"));
    };
    Ok(path)
}

impl Storage for DirStorage {
    fn load_mark(&self) -> Result<Option<Mark>> {
        self.entry.mark()
    }

    fn save_mark(&mut self, mark: &Mark) -> Result<Saved> {
        self.entry.save(mark)?;
        Ok(Saved::Yes)
    }

    fn store_id(&self) -> Option<&str> {
        Some(&self.entry.root.id)
    }

    fn mark_of(&self, volume: &str) -> Result<Option<Mark>> {
        self.entry.root.mark(volume)
    }

    fn node_lock(&self) -> Result<&Lock> {
        Ok(&self.entry.lock)
    }

    fn disk(&self, _: &Mark) -> Result<Option<Disk>> {
        Ok(None)
    }

    fn is_size_enforced(&self) -> bool {
        self.is_limited
    }

    fn check_present(&self, _: &Mark, place: &Place) -> Result<()> {
        // What lies at its path until then is someone else's.
        if matches!(place, Place::Directory(_)) && self.entry.docked()?.is_some() {
            return Err(Kind::Missing.error("the volume's directory is not in its place yet"));
        }
        if self.entry.root.has(place)? { Ok(()) } else { Err(self.entry.missing(place.path()?)) }
    }

    fn is_occupied(&self, place: &Place) -> Result<bool> {
        self.entry.root.has(place)
    }

    fn activate(&mut self) -> Result<()> {
        nfs::restore_root(&self.entry.root, &self.backend)?;
        let Some(mark) = self.entry.mark()?.filter(|mark| mark.state == State::Published) else { return Ok(()) };
        self.entry.repair()?;
        self.entry.check_alone(&mark)?;
        limits::restore(&self.entry, &mark, self.backend.grants.quota())
    }

    fn data(&mut self, mark: &Mark) -> Result<Data> {
        let (entry, path) = (&self.entry, own_path(mark)?);
        let (top, whole) = match entry.root.docked_directory(&entry.volume)?.zip(entry.docked()?) {
            Some(docked) => docked,
            None => (entry.directory(path)?, path.below(&entry.root.path)),
        };
        Ok(Data::Directory { top, pool: files::open_dir(&entry.root.path)?, bindable: Some(whole) })
    }

    fn put_away(&self, mark: &Mark) -> Result<()> {
        self.entry.put_away(own_path(mark)?)
    }

    fn put_back(&self, mark: &Mark) -> Result<()> {
        self.entry.occupy(&Place::Directory(own_path(mark)?.clone()), None)
    }

    /// An archive takes the directory out of the root too, so what is kept is no exception.
    fn check_only_ours(&self, mark: Option<&Mark>, _: bool) -> Result<()> {
        match mark {
            Some(mark @ Mark { place: Some(Place::Directory(path)), .. }) => self.entry.check_only_ours(path, mark),
            Some(_) => Ok(()),
            None => self.entry.check_archive_only_ours(),
        }
    }

    /// What a share holds may be any claim's.
    fn holds_files(&self, mark: &Mark) -> Result<bool> {
        let Some(Place::Directory(path)) = &mark.place else { return Ok(false) };
        Ok(!self.entry.is_empty(path)?)
    }

    /// A share stays, so there is nothing to give up.
    fn is_given_up(&self, mark: &Mark, _: bool) -> Result<bool> {
        let Some(Place::Directory(_)) = &mark.place else { return Ok(true) };
        self.entry.is_discarded()
    }

    /// What is to be kept is in the archive by now.
    fn destroy(&mut self, mark: &Mark, _: bool) -> Result<()> {
        let Some(Place::Directory(path)) = &mark.place else { return Ok(()) };
        self.entry.clear(path, self.backend.grants.quota() == Quota::Ceph)?;
        let root = &self.entry.root.path;
        // With quotas switched off there is no limit left to lift.
        if let Some(project) = mark.project
            && quota::check_enforced(root).is_ok()
        {
            quota::lift(root, project, &self.entry.lock)?;
        }
        Ok(())
    }

    fn forget(&mut self) -> Result<()> {
        self.entry.forget()?;
        nfs::restore_root(&self.entry.root, &self.backend)
    }

    fn destroy_archive(&mut self) -> Result<()> {
        self.entry.remove_archive()
    }
}
