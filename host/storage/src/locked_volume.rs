//! A locked volume, as async code sees it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::model::error::{Kind, Result};
use crate::model::mark::Mark;
use crate::threads::{PATIENCE, Threads};
use crate::unlocker::{UnlockLater, Unlocker};
use crate::volume::Volume;

/// The lock outlives this for as long as a thread still works on the volume.
pub struct LockedVolume {
    threads: Threads,
    volume: Arc<Mutex<Volume>>,
    mark: Option<Mark>,
    /// After `volume`, so that it has the last reference.
    _unlock: Option<UnlockLater>,
}

impl LockedVolume {
    /// Without an `unlocker`, the lock ends on the thread that drops this.
    pub(crate) fn new(threads: Threads, name: &str, volume: Volume, unlocker: Option<&Unlocker>) -> Self {
        let mark = volume.stored_mark().cloned();
        let volume = Arc::new(Mutex::new(volume));
        Self { threads, mark, _unlock: unlocker.map(|unlocker| unlocker.guard(name, volume.clone())), volume }
    }

    /// The mark as it is stored.
    pub fn mark(&self) -> Option<&Mark> {
        self.mark.as_ref()
    }

    /// Takes a step that cannot block.
    pub fn touch<T>(&mut self, step: impl FnOnce(&mut Volume) -> Result<T>) -> Result<T> {
        let mut volume = self.volume.try_lock().map_err(|_| Kind::Retry.error("an earlier step hangs"))?;
        let result = step(&mut volume);
        self.mark = volume.stored_mark().cloned();
        result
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
        let result = self.threads.run(patience, move || work(volume)).await;
        if let Ok(volume) = self.volume.try_lock() {
            self.mark = volume.stored_mark().cloned();
        }
        result
    }
}
