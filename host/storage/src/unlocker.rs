//! Ends locks on threads of their own. Closing a lock's file waits for its filesystem, which may be a dead NAS.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

/// After this, the volume is simply found to be busy.
const PATIENCE: Duration = Duration::from_secs(10);

/// For one store.
#[derive(Clone, Default)]
pub struct Unlocker(Arc<Mutex<HashMap<String, CancellationToken>>>);

impl Unlocker {
    /// By volume. Each token fires when its lock has ended.
    fn under_way(&self) -> MutexGuard<'_, HashMap<String, CancellationToken>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a guard that keeps `holder` until it is dropped.
    pub fn guard<T: Send + Sync + 'static>(&self, volume: &str, holder: T) -> UnlockLater {
        UnlockLater {
            unlocker: self.clone(),
            runtime: Handle::current(),
            held: Some((volume.into(), Box::new(holder))),
        }
    }

    pub async fn wait_for(&self, volume: &str) {
        let Some(ended) = self.under_way().get(volume).cloned() else { return };
        let _ = tokio::time::timeout(PATIENCE, ended.cancelled()).await;
    }
}

pub struct UnlockLater {
    unlocker: Unlocker,
    runtime: Handle,
    held: Option<(String, Box<dyn Send + Sync>)>,
}

impl Drop for UnlockLater {
    fn drop(&mut self) {
        let Some((volume, holder)) = self.held.take() else { return };
        let (unlocker, ended) = (self.unlocker.clone(), CancellationToken::new());
        unlocker.under_way().insert(volume, ended.clone());
        self.runtime.spawn_blocking(move || {
            drop(holder);
            ended.cancel();
            unlocker.under_way().retain(|_, ended| !ended.is_cancelled());
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use futures::FutureExt;

    use super::*;

    struct HangsOnClose(Arc<Barrier>);

    impl Drop for HangsOnClose {
        fn drop(&mut self) {
            self.0.wait();
        }
    }

    #[tokio::test]
    async fn a_lock_that_hangs_as_it_ends_holds_up_its_own_volume_alone() {
        let (unlocker, recovery) = (Unlocker::default(), Arc::new(Barrier::new(2)));

        drop(unlocker.guard("a", HangsOnClose(recovery.clone())));

        assert!(unlocker.wait_for("b").now_or_never().is_some());
        assert!(unlocker.wait_for("a").now_or_never().is_none());
        recovery.wait();
        unlocker.wait_for("a").await;
        assert!(unlocker.wait_for("a").now_or_never().is_some());
    }
}
