//! One volume or snapshot that is elsewhere, with its mark in the cluster.

use std::cell::RefCell;

use super::work::{Work, dependent_snapshot};
use crate::cluster::StoredMark;
use crate::model::error::{Kind, Result};
use crate::model::mark::{self, Mark};
use crate::model::place::Place;
use crate::model::snapshot;
use crate::model::text::sha256;
use crate::parts::Disk;
use crate::storage::{Saved, Storage};
use crate::system::memory_lock::MemoryLock;

/// The lock keeps out this host's other workers. What keeps out other hosts is that each write names the version
/// that was read.
pub struct RemoteStorage {
    pub work: Work,
    store: String,
    version: RefCell<Option<String>>,
    _lock: MemoryLock,
}

pub fn store_id(pool: &str) -> String {
    sha256(pool)[..32].into()
}

pub fn decode(stored: &StoredMark) -> Result<Mark> {
    mark::decode(stored.json.as_bytes(), Mark::VERSION, &format!("the mark of {}", stored.volume))
}

impl RemoteStorage {
    pub fn new(work: Work, store: String, lock: MemoryLock) -> Self {
        Self { work, store, version: RefCell::default(), _lock: lock }
    }

    /// Whether its mark lies among those of this pool.
    pub fn is_of(&self, pool: &str) -> bool {
        self.store == store_id(pool)
    }
}

impl Storage for RemoteStorage {
    fn load_mark(&self) -> Result<Option<Mark>> {
        let stored = self.work.link.cluster.read_mark(&self.store, &self.work.volume)?;
        self.version.replace(stored.as_ref().map(|stored| stored.version.clone()));
        stored.as_ref().map(decode).transpose()
    }

    fn save_mark(&mut self, mark: &Mark) -> Result<Saved> {
        let (json, version) = (serde_json::json!(mark).to_string(), self.version.get_mut());
        *version = Some(self.work.link.cluster.write_mark(&self.store, &self.work.volume, json, version.as_deref())?);
        Ok(Saved::Yes)
    }

    fn store_id(&self) -> Option<&str> {
        Some(&self.store)
    }

    fn mark_of(&self, volume: &str) -> Result<Option<Mark>> {
        self.work.link.cluster.read_mark(&self.store, volume)?.as_ref().map(decode).transpose()
    }

    fn disk(&self, _: &Mark) -> Result<Option<Disk>> {
        Ok(None)
    }

    fn is_size_enforced(&self) -> bool {
        self.work.backend.grants.templates().is_some_and(|all| all.run.values().any(|template| template.uses("bytes")))
    }

    fn check_present(&self, mark: &Mark, _: &Place) -> Result<()> {
        let gone = || Kind::Missing.error(format!("{} is gone from its server: restore it from a backup", mark.volume));
        self.work.tool(Some(mark), None)?.probe()?.then_some(()).ok_or_else(gone)
    }

    fn told_size(&self, mark: &Mark) -> Result<Option<u64>> {
        Ok(self.work.tool(Some(mark), None)?.find_itself()?.and_then(|found| found.bytes))
    }

    fn is_occupied(&self, _: &Place) -> Result<bool> {
        self.work.tool(None, None)?.probe()
    }

    /// Its label must be ours. What else goes with a volume is its server's to know.
    fn check_only_ours(&self, mark: Option<&Mark>, _: bool) -> Result<()> {
        match mark.filter(|mark| mark.made.is_some()) {
            Some(mark) => self.work.tool(Some(mark), None)?.probe().map(drop),
            None => Ok(()),
        }
    }

    fn needed_by(&self) -> Result<Option<String>> {
        dependent_snapshot(&self.work, || {
            let all = self.work.link.cluster.list_marks(&self.store)?;
            all.iter().filter(|stored| snapshot::is_name(&stored.volume)).map(decode).collect()
        })
    }

    fn is_given_up(&self, mark: &Mark, is_kept: bool) -> Result<bool> {
        if is_kept {
            return Ok(true);
        }
        let tool = self.work.tool(Some(mark), None)?;
        for name in tool.runner.templates.lookups.keys() {
            if tool.find(name)? {
                return Ok(false);
            }
        }
        Ok(!tool.probe()?)
    }

    /// The plugin's templates have done it all.
    fn destroy(&mut self, _: &Mark, _: bool) -> Result<()> {
        Ok(())
    }

    fn forget(&mut self) -> Result<()> {
        if let Some(version) = self.version.get_mut() {
            self.work.link.cluster.remove_mark(&self.store, &self.work.volume, version)?;
        }
        self.version.take();
        self.work.finished.clear();
        Ok(())
    }
}
