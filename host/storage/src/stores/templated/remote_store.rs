//! A pool that is elsewhere, and all the volumes whose marks the cluster holds for it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use tracing::debug;

use super::link::Link;
use super::node_store::{features, findings};
use super::remote_storage::{RemoteStorage, decode, store_id};
use super::runner::Runner;
use super::snapshots::TemplateSnapshotter;
use super::tool::Tool;
use super::work::Work;
use crate::access::Access;
use crate::cluster::Cluster;
use crate::config::grants::{Grants, RemoteGrant};
use crate::features::{Features, MarkHome};
use crate::health::{Finding, StoreHealth};
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Mark, State};
use crate::snapshots::Snapshotter;
use crate::storage::Storage;
use crate::store::{Chaps, Listed, Reader, Reading, Store};
use crate::system::memory_lock::MemoryLocks;
use crate::threads::PATIENCE;

pub struct RemoteStore {
    name: String,
    link: Arc<Link>,
    locks: MemoryLocks,
    /// As the last health check found it.
    last_id: Mutex<Option<String>>,
}

impl RemoteStore {
    pub fn new(RemoteGrant { templates, .. }: &RemoteGrant, cluster: Arc<dyn Cluster>) -> Self {
        let by_program = || format!("the pool behind {}", templates.store.program().unwrap_or_default());
        let name = templates.endpoint().map_or_else(by_program, |endpoint| endpoint.url.clone());
        Self { name, link: Link::new(cluster), locks: MemoryLocks::default(), last_id: Mutex::default() }
    }

    fn id_in(&self, access: &Access) -> Result<String> {
        access.ids.first().cloned().ok_or_else(|| Kind::Retry.error(format!("{} has not answered yet", self.name)))
    }
}

impl Store for RemoteStore {
    fn name(&self) -> &str {
        &self.name
    }

    fn features(&self, grants: &Grants) -> Features {
        Features { marks: MarkHome::InCluster, can_be_mistaken: false, ..features(grants) }
    }

    fn needs_root_user(&self, _: &Grants) -> bool {
        false
    }

    fn health(&self, grants: &Grants) -> StoreHealth {
        let pool = Runner::new(grants, &self.link, Instant::now() + PATIENCE / 2).and_then(|runner| runner.pool());
        let mut findings = findings(grants);
        findings.push(Finding::new("the pool", pool.clone().map(drop)));
        let id = pool.map(|pool| store_id(&pool));
        *self.last_id.lock().unwrap_or_else(PoisonError::into_inner) = id.clone().ok();
        StoreHealth::new(id.map(|id| vec![id]), findings)
    }

    fn unusable_marks(&self) -> Result<Vec<Error>> {
        let Some(id) = self.last_id.lock().unwrap_or_else(PoisonError::into_inner).clone() else {
            return Ok(Vec::new());
        };
        Ok(self.link.cluster.list_marks(&id)?.iter().filter_map(|stored| decode(stored).err()).collect())
    }

    fn reader(&self, grants: &Grants, deadline: Instant) -> Result<Option<Box<dyn Reader>>> {
        Ok(Some(Box::new(Runner::new(grants, &self.link, deadline)?)))
    }

    fn marks(&self, access: &Access, _: Reading, is_wanted: &dyn Fn(&Mark) -> bool) -> Result<Vec<Mark>> {
        let stored = self.link.cluster.list_marks(&self.id_in(access)?)?.into_iter();
        Ok(stored
            .filter_map(|stored| access.own_mark(decode(&stored).map(Some), &stored.volume))
            .filter(is_wanted)
            .collect())
    }

    fn peek_mark(&self, access: &Access, volume: &str) -> Result<Option<Mark>> {
        let found = self.link.cluster.read_mark(&self.id_in(access)?, volume)?.as_ref().map(decode).transpose()?;
        Ok(access.own_mark(Ok(found), volume))
    }

    /// Probes each published volume. The host serves none of them, so there is nothing to put back.
    fn sweep(&self, access: &Access, cluster: &str, _: &str, _: &Chaps) -> Result<Vec<Listed>> {
        let marks = self.marks(access, Reading::Fresh, &|mark| mark.cluster == cluster)?;
        let runner = Runner::new(&access.backend.grants, &self.link, Instant::now())?;
        let mut answers = true;
        let mut listed = Vec::new();
        for mark in marks {
            if let Some(snapshot) = Listed::if_snapshot(&mark) {
                listed.push(snapshot);
                continue;
            }
            let mut is_sound = mark.state == State::Published;
            if is_sound && answers {
                let mut tool = Tool::new(runner.clone(), &mark.volume, None, Some(&mark));
                tool.runner.deadline = Instant::now() + PATIENCE / 2;
                is_sound = tool.probe().inspect_err(|error| debug!(volume = mark.volume, "{error}")) == Ok(true);
                // A server that has gone says nothing of the other volumes. The next health check tells of it.
                answers = is_sound || tool.check_pool().is_ok();
            }
            listed.push(Listed::new(mark, is_sound, None));
        }
        Ok(listed)
    }

    fn snapshotter(&self) -> Option<&'static dyn Snapshotter> {
        Some(&TemplateSnapshotter)
    }

    fn lock(&self, access: &Access, volume: &str) -> Result<Box<dyn Storage>> {
        let work = Work::new(access, volume, &self.link, None);
        Ok(Box::new(RemoteStorage::new(work, self.id_in(access)?, self.locks.take(volume)?)))
    }
}
