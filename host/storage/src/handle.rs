//! A store, as async code sees it.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::access::Access;
use crate::cluster::{Cluster, NoCluster};
use crate::config::BackendConfig;
use crate::config::grants::Grants;
use crate::features::Features;
use crate::health::{Finding, StoreHealth};
use crate::import::{Existing, Importer};
use crate::locked_volume::LockedVolume;
use crate::model::error::{Kind, Result};
use crate::model::mark::Mark;
use crate::probe::Probe;
use crate::snapshots::Snapshotter;
use crate::staging::Backing;
use crate::store::{Chaps, Lender, Listed, Reader, Reading, Store};
use crate::system::csi::Driver;
use crate::threads::{PATIENCE, Threads};
use crate::unlocker::Unlocker;
use crate::{exports, mounted, stores};

#[derive(Clone)]
pub struct StoreHandle {
    store: Arc<dyn Store>,
    threads: Threads,
    probe: Probe,
    unlocker: Unlocker,
}

impl PartialEq for StoreHandle {
    fn eq(&self, other: &Self) -> bool {
        let kind = |handle: &Self| (&*handle.store as &dyn Any).type_id();
        self.name() == other.name() && kind(self) == kind(other)
    }
}

impl StoreHandle {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { threads: Threads::new(store.name()), probe: Probe::default(), unlocker: Unlocker::default(), store }
    }

    /// `None` if no grant is for storage.
    pub fn granted(grants: &Grants, cluster: Arc<dyn Cluster>) -> Option<Self> {
        stores::granted(grants, cluster).map(Self::new)
    }

    /// For work that needs no Secret, and no mark that lies in the cluster.
    pub fn without_cluster(grants: &Grants) -> Option<Self> {
        Self::granted(grants, Arc::new(NoCluster))
    }

    /// The storage that an operator has named, if these grants cover it.
    pub fn find_existing(name: &str, is_share: bool, grants: &Grants) -> Result<Option<Existing>> {
        match stores::granted(grants, Arc::new(NoCluster)).and_then(|store| store.importer()) {
            Some(importer) => importer.covers(name, is_share, grants),
            None => Ok(None),
        }
    }

    pub fn name(&self) -> &str {
        self.store.name()
    }

    pub fn features(&self, grants: &Grants) -> Features {
        self.store.features(grants)
    }

    pub fn importer(&self) -> Result<&'static dyn Importer> {
        self.store.importer().ok_or_else(|| Kind::Unsupported.error(format!("{} takes no imports", self.name())))
    }

    pub fn snapshotter(&self) -> Result<&'static dyn Snapshotter> {
        self.store.snapshotter().ok_or_else(|| Kind::Unsupported.error(format!("{} takes no snapshots", self.name())))
    }

    pub fn lender(&self) -> Option<Lender> {
        self.store.lender()
    }

    /// Of the store, and of all else that the grants need. Changes nothing.
    pub async fn health(&self, backend: &Arc<BackendConfig>) -> StoreHealth {
        let backend = backend.clone();
        let checked = self.run(PATIENCE, move |store| {
            let grants = &backend.grants;
            let mut health = store.health(grants);
            if store.needs_root_user(grants) || grants.filesystem.is_some() || exports::needs_root_user(grants) {
                health.findings.insert(0, Finding::root_user());
            }
            health.findings.extend(mounted::findings(grants));
            health.findings.extend(exports::findings(grants));
            Ok(health)
        });
        checked.await.unwrap_or_else(|error| StoreHealth::lacking(self.name(), error))
    }

    /// Runs `work` with the store's [reader](Store::reader), and with the deadline that both have.
    pub async fn read<T: Send + 'static>(
        &self,
        backend: &Arc<BackendConfig>,
        work: impl FnOnce(Option<Box<dyn Reader>>, Instant) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let backend = backend.clone();
        let deadline = Instant::now() + backend.limits.timeout.min(PATIENCE / 2);
        self.run(PATIENCE, move |store| work(store.reader(&backend.grants, deadline)?, deadline)).await
    }

    /// Fails within seconds if the store is frozen or hangs, and from then on at once. It takes a few system calls.
    pub async fn check_answers(&self) -> Result<()> {
        match self.store.folder() {
            Some(folder) => self.probe.check_answers(folder).await,
            None => Ok(()),
        }
    }

    /// One finding for each mark that is of no use. If none can be listed, [`Self::health`] says why.
    pub async fn check_marks(&self) -> Vec<Finding> {
        let problems = self.run(PATIENCE * 10, |store| store.unusable_marks()).await;
        problems.into_iter().flatten().map(|problem| Finding::new("a mark", Err(problem))).collect()
    }

    /// See [`Store::initialise`].
    pub async fn initialise(&self) -> Result<String> {
        self.run(PATIENCE, |store| store.initialise()).await
    }

    /// See [`Store::sweep`].
    pub async fn sweep(&self, access: Access, cluster: String, node: String, chaps: Chaps) -> Result<Vec<Listed>> {
        self.run(PATIENCE * 10, move |store| store.sweep(&access, &cluster, &node, &chaps)).await
    }

    /// Those of volumes. See [`Store::marks`].
    pub async fn marks(
        &self,
        access: Access,
        reading: Reading,
        is_wanted: impl Fn(&Mark) -> bool + Send + 'static,
    ) -> Result<Vec<Mark>> {
        self.any_marks(access, reading, move |mark| mark.snapshot.is_none() && is_wanted(mark)).await
    }

    /// Those of volumes. See [`Store::marks_among`].
    pub async fn marks_among(
        &self,
        access: Access,
        is_picked: impl Fn(&str) -> bool + Send + 'static,
        is_wanted: impl Fn(&Mark) -> bool + Send + 'static,
    ) -> Result<Vec<Mark>> {
        let is_wanted = move |mark: &Mark| mark.snapshot.is_none() && is_wanted(mark);
        self.run(PATIENCE * 10, move |store| store.marks_among(&access, &is_picked, &is_wanted)).await
    }

    /// Of any cluster.
    pub async fn snapshot_marks(&self, access: Access) -> Result<Vec<Mark>> {
        self.any_marks(access, Reading::Fresh, |mark| mark.snapshot.is_some()).await
    }

    async fn any_marks(
        &self,
        access: Access,
        reading: Reading,
        is_wanted: impl Fn(&Mark) -> bool + Send + 'static,
    ) -> Result<Vec<Mark>> {
        // A blank store has never held a volume.
        if access.ids.is_empty() {
            return Ok(Vec::new());
        }
        self.run(PATIENCE * 10, move |store| store.marks(&access, reading, &is_wanted)).await
    }

    /// What to mount for a volume that pods reach on this node alone. `None` if it is not this backend's.
    pub async fn backing_of(&self, access: Access, volume: &str) -> Result<Option<Backing>> {
        let name = volume.to_string();
        let find = move |store: &dyn Store| {
            store.peek_mark(&access, &name)?.map(|mark| Backing::on_node(&mark, &access.backend.grants)).transpose()
        };
        self.run(PATIENCE, find).await
    }

    /// Locks a volume, and reads its mark.
    pub async fn lock_volume(&self, access: Access, volume: &str) -> Result<LockedVolume> {
        let name = volume.to_string();
        self.unlocker.wait_for(volume).await;
        let opened = self.run(PATIENCE, move |store| store.open_volume(&access, &name)).await?;
        let unlocker = self.store.folder().map(|_| &self.unlocker);
        Ok(LockedVolume::new(self.threads.clone(), volume, opened, unlocker))
    }

    /// The CSI driver, provided that it still is the one that a health check found.
    pub async fn driver(&self, ids: &[String]) -> Result<Arc<Driver>> {
        let socket = self.store.csi_socket().ok_or_else(|| Kind::Failed.error("the store is no CSI driver"))?;
        socket.driver_named(ids).await
    }

    async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce(&dyn Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Else each piece of work would leave one more thread waiting.
        self.check_answers().await?;
        let store = self.store.clone();
        self.threads.run(patience, move || work(&*store)).await
    }
}
