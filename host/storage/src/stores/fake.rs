//! A store in memory that can fail at any step, for tests of the life cycle. It is in no release build.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::access::Access;
use crate::config::grants::Grants;
use crate::features::{Cloning, Features, MarkHome, Snapshots};
use crate::health::StoreHealth;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::place::Place;
use crate::parts::Disk;
use crate::storage::{Saved, Storage};
use crate::store::{Chaps, Listed, Reading, Store};
use crate::system::memory_lock::{MemoryLock, MemoryLocks};
use crate::volume::Volume;

pub const ID: &str = "fake-store";

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    /// Counted from 0.
    pub step: usize,
    /// Whether the step happens, and only its answer is lost.
    pub takes_effect: bool,
    /// Whether every later step fails too, as if the host were dead, until [`Steps::heal`].
    pub is_fatal: bool,
}

/// Counts the steps of a store, and of any other fake that shares this, and fails the chosen one.
#[derive(Clone, Default)]
pub struct Steps(Arc<Mutex<StepLog>>);

#[derive(Default)]
struct StepLog {
    names: Vec<String>,
    fault: Option<Fault>,
}

impl Steps {
    pub fn failing(fault: Fault) -> Self {
        Self(Arc::new(Mutex::new(StepLog { names: Vec::new(), fault: Some(fault) })))
    }

    pub fn names(&self) -> Vec<String> {
        locked(&self.0).names.clone()
    }

    pub fn has_struck(&self) -> bool {
        let log = locked(&self.0);
        log.fault.is_some_and(|fault| fault.step < log.names.len())
    }

    /// Counts the fault's step from now.
    pub fn fail_later(&self, fault: Fault) {
        let mut log = locked(&self.0);
        log.fault = Some(Fault { step: log.names.len() + fault.step, ..fault });
    }

    pub fn heal(&self) {
        locked(&self.0).fault = None;
    }

    pub fn take<T>(&self, name: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let (number, fault) = {
            let mut log = locked(&self.0);
            log.names.push(name.into());
            (log.names.len() - 1, log.fault)
        };
        let Some(fault) = fault.filter(|fault| number == fault.step || (fault.is_fatal && number > fault.step)) else {
            return step();
        };
        if fault.takes_effect && number == fault.step {
            let _ = step();
        }
        Err(Kind::Retry.error(format!("cannot {name}, as the test asked")))
    }
}

/// One volume's storage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blob {
    pub bytes: u64,
    /// What a pod has written.
    pub data: String,
}

/// All that outlives a host, by volume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub marks: BTreeMap<String, Mark>,
    pub blobs: BTreeMap<String, Blob>,
}

#[derive(Clone)]
pub struct FakeStore {
    marks: MarkHome,
    steps: Steps,
    contents: Arc<Mutex<Contents>>,
    locks: MemoryLocks,
}

impl FakeStore {
    pub fn new(marks: MarkHome, steps: Steps) -> Self {
        Self { marks, steps, contents: Arc::default(), locks: MemoryLocks::default() }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        locked(&self.contents)
    }

    fn step<T>(&self, name: &str, step: impl FnOnce(&mut Contents) -> Result<T>) -> Result<T> {
        self.steps.take(name, || step(&mut self.contents()))
    }
}

impl Store for FakeStore {
    fn name(&self) -> &str {
        "the fake store"
    }

    fn features(&self, _: &Grants) -> Features {
        Features {
            marks: self.marks,
            cloning: Cloning::Ungranted,
            snapshots: Snapshots::None,
            can_be_mistaken: false,
            has_archives: false,
        }
    }

    fn needs_root_user(&self, _: &Grants) -> bool {
        false
    }

    fn health(&self, _: &Grants) -> StoreHealth {
        StoreHealth::new(Ok(vec![ID.into()]), Vec::new())
    }

    fn marks(&self, _: &Access, _: Reading, is_wanted: &dyn Fn(&Mark) -> bool) -> Result<Vec<Mark>> {
        self.step("list the marks", |all| Ok(all.marks.values().filter(|mark| is_wanted(mark)).cloned().collect()))
    }

    fn sweep(&self, access: &Access, cluster: &str, _: &str, _: &Chaps) -> Result<Vec<Listed>> {
        let list = |mark: Mark| {
            let is_sound = mark.state == State::Published && self.contents().blobs.contains_key(&mark.volume);
            Listed::new(mark, is_sound, None)
        };
        Ok(self.marks(access, Reading::Fresh, &|mark| mark.cluster == cluster)?.into_iter().map(list).collect())
    }

    fn lock(&self, _: &Access, volume: &str) -> Result<Box<dyn Storage>> {
        let lock = self.locks.take(volume)?;
        Ok(Box::new(FakeStorage { store: self.clone(), name: volume.into(), is_given_up: false, _lock: lock }))
    }
}

struct FakeStorage {
    store: FakeStore,
    name: String,
    is_given_up: bool,
    _lock: MemoryLock,
}

fn missing() -> Error {
    Kind::Missing.error("the volume's blob is gone")
}

impl Storage for FakeStorage {
    fn load_mark(&self) -> Result<Option<Mark>> {
        self.mark_of(&self.name)
    }

    fn save_mark(&mut self, mark: &Mark) -> Result<Saved> {
        if self.store.marks == MarkHome::OnStorage && !self.store.contents().blobs.contains_key(&self.name) {
            return Ok(Saved::NotYet);
        }
        self.store.step(&format!("mark {:?}", mark.state), |all| {
            all.marks.insert(self.name.clone(), mark.clone());
            Ok(Saved::Yes)
        })
    }

    fn store_id(&self) -> Option<&str> {
        Some(ID)
    }

    fn mark_of(&self, volume: &str) -> Result<Option<Mark>> {
        self.store.step("read the mark", |all| Ok(all.marks.get(volume).cloned()))
    }

    fn disk(&self, _: &Mark) -> Result<Option<Disk>> {
        Ok(None)
    }

    fn is_size_enforced(&self) -> bool {
        true
    }

    fn check_present(&self, _: &Mark, place: &Place) -> Result<()> {
        if self.is_occupied(place)? { Ok(()) } else { Err(missing()) }
    }

    fn is_occupied(&self, _: &Place) -> Result<bool> {
        self.store.step("look for the storage", |all| Ok(all.blobs.contains_key(&self.name)))
    }

    fn holds_files(&self, _: &Mark) -> Result<bool> {
        self.store.step("look for data", |all| Ok(all.blobs.get(&self.name).is_some_and(|blob| !blob.data.is_empty())))
    }

    fn is_given_up(&self, _: &Mark, _: bool) -> Result<bool> {
        Ok(self.is_given_up)
    }

    fn destroy(&mut self, _: &Mark, is_kept: bool) -> Result<()> {
        if is_kept {
            return Ok(());
        }
        self.store.step("destroy the storage", |all| {
            all.blobs.remove(&self.name);
            if self.store.marks == MarkHome::OnStorage {
                all.marks.remove(&self.name);
            }
            Ok(())
        })
    }

    fn forget(&mut self) -> Result<()> {
        self.store.step("remove the mark", |all| {
            all.marks.remove(&self.name);
            Ok(())
        })
    }
}

/// Makes the volume's blob, unless that has been done. Its mark is stored no later than that.
pub fn create(volume: &mut Volume, bytes: u64) -> Result<()> {
    let name = volume.mark()?.volume.clone();
    volume.update(|mark| mark.place = Some(Place::Handle(name.clone())))?;
    let mark = volume.mark()?.clone();
    let store = &volume.storage::<FakeStorage>()?.store;
    store.step("make the storage", |all| {
        all.blobs.entry(name.clone()).or_insert(Blob { bytes, data: String::new() });
        if store.marks == MarkHome::OnStorage {
            all.marks.insert(name, mark.clone());
        }
        Ok(())
    })?;
    volume.note_stored(mark);
    Ok(())
}

pub fn grow(volume: &Volume, bytes: u64) -> Result<()> {
    let storage = volume.storage::<FakeStorage>()?;
    storage.store.step("grow the storage", |all| {
        all.blobs.get_mut(&storage.name).ok_or_else(missing)?.bytes = bytes;
        Ok(())
    })
}

pub fn give_up(volume: &mut Volume) -> Result<()> {
    volume.storage_mut::<FakeStorage>()?.is_given_up = true;
    Ok(())
}
