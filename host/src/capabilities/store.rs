//! Where a backend's volumes and their marks lie.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};

use super::Volume;
use crate::config::Limits;
use crate::config::grants::Grants;
use crate::model::error::{Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::{Mark, State};
use crate::system::root::Root;

/// How long the storage may take over a small step before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// A mark, and whether its storage is there.
pub struct Listed {
    pub volume: String,
    pub state: State,
    pub cluster: String,
    pub provisioner: String,
    pub is_present: bool,
}

#[derive(Clone)]
pub struct Store {
    root: String,
    /// A thread that hangs on a dead NAS cannot be stopped, so each store gets only so many.
    threads: Arc<Semaphore>,
}

impl PartialEq for Store {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root
    }
}

impl Store {
    pub const MAX_THREADS: usize = Limits::MAX_CONCURRENCY + 1;

    pub fn granted(grants: &Grants) -> Option<Self> {
        Some(Self { root: grants.dirs.as_ref()?.root.clone(), threads: Arc::new(Semaphore::new(Self::MAX_THREADS)) })
    }

    pub fn name(&self) -> &str {
        &self.root
    }

    /// `None` if the store is blank.
    pub async fn id(&self) -> Result<Option<String>> {
        let root = self.root.clone();
        self.run(PATIENCE, move || Ok(Root::open(&root)?.map(|root| root.id))).await
    }

    pub async fn initialise(&self) -> Result<()> {
        let root = self.root.clone();
        self.run(PATIENCE, move || Root::initialise(&root)).await
    }

    /// Lists every mark that can be read. Another is logged, and holds up nothing.
    pub async fn list(&self, id: &str) -> Result<Vec<Listed>> {
        let open = self.opener(id);
        self.run(PATIENCE * 10, move || {
            let root = open()?;
            root.sweep()?;
            let list = |volume: String| -> Result<Option<Listed>> {
                let Some(Mark { state, cluster, provisioner, place, .. }) = root.mark(&volume)? else {
                    return Ok(None);
                };
                let is_present = place.is_some_and(|place| root.has(&place).unwrap_or(false));
                Ok(Some(Listed { volume, state, cluster, provisioner, is_present }))
            };
            let marks = root.volumes()?.into_iter().map(list);
            Ok(marks.filter_map(|mark| mark.inspect_err(|error| tracing::warn!("{error}")).ok().flatten()).collect())
        })
        .await
    }

    /// Locks a volume, and reads its mark.
    pub async fn hold(&self, id: &str, volume: &str, fence: Fence) -> Result<Hold> {
        let (open, name) = (self.opener(id), volume.to_string());
        let volume = self.run(PATIENCE, move || Volume::load(open()?.hold(&name)?, fence)).await?;
        Ok(Hold { store: self.clone(), mark: volume.stored().cloned(), volume: Arc::new(Mutex::new(volume)) })
    }

    /// Opens the root only if it is still the store with this id: absence counts nowhere else.
    fn opener(&self, id: &str) -> impl FnOnce() -> Result<Root> + use<> {
        let (path, id) = (self.root.clone(), id.to_string());
        move || {
            let root = Root::open(&path)?.filter(|root| root.id == id);
            root.ok_or_else(|| Kind::Retry.error(format!("{path} no longer holds store {id}: mount it again")))
        }
    }

    /// Runs `work` on a thread of its own, which goes on if the wait is given up.
    async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let finished = tokio::time::timeout(patience, async {
            let permit = self.threads.clone().acquire_owned().await;
            let span = tracing::Span::current();
            tokio::task::spawn_blocking(move || {
                let _held = (permit, span.enter());
                work()
            })
            .await
        });
        match finished.await {
            Ok(Ok(result)) => result,
            Ok(Err(error)) => Err(Kind::Retry.error(format!("the work was cut short: {error}"))),
            Err(_) => Err(Kind::Retry.error(format!("{} does not answer: check its disk or its mount", self.root))),
        }
    }
}

/// A locked volume. The lock outlives this for as long as a thread still works on the volume.
pub struct Hold {
    store: Store,
    volume: Arc<Mutex<Volume>>,
    mark: Option<Mark>,
}

impl Hold {
    /// The mark as it is stored.
    pub fn mark(&self) -> Option<&Mark> {
        self.mark.as_ref()
    }

    /// Takes a small step.
    pub async fn step<T: Send + 'static>(
        &mut self,
        step: impl FnOnce(&mut Volume) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.lend(PATIENCE, move |mut volume| step(&mut volume)).await
    }

    /// Hands the volume to `work`, and waits for it up to `patience`.
    pub async fn lend<T: Send + 'static>(
        &mut self,
        patience: Duration,
        work: impl FnOnce(OwnedMutexGuard<Volume>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let volume = self.volume.clone().try_lock_owned().map_err(|_| Kind::Retry.error("an earlier step hangs"))?;
        let result = self.store.run(patience, move || work(volume)).await;
        if let Ok(volume) = self.volume.try_lock() {
            self.mark = volume.stored().cloned();
        }
        result
    }
}
