//! Runs a store's blocking work for async code.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::config::Limits;
use crate::model::error::{Kind, Result};
use crate::system::tool_slots;

/// How long the storage may take over a small step before it counts as hung.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A thread that hangs on a dead NAS cannot be stopped, so each store gets only so many.
#[derive(Clone)]
pub struct Threads {
    store_name: Arc<str>,
    permits: Arc<Semaphore>,
}

impl Threads {
    pub fn new(store_name: &str) -> Self {
        Self { store_name: store_name.into(), permits: Arc::new(Semaphore::new(Limits::MAX_CONCURRENCY + 1)) }
    }

    /// Runs `work` on a thread of its own, which goes on if the wait is given up.
    pub async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let finished = tokio::time::timeout(patience, async {
            let permit = self.permits.clone().acquire_owned().await;
            let store = self.store_name.clone();
            let span = tracing::Span::current();
            tokio::task::spawn_blocking(move || {
                let _held = (permit, span.enter());
                tool_slots::for_store(store, work)
            })
            .await
        });
        match finished.await {
            Ok(Ok(result)) => result,
            Ok(Err(error)) => Err(Kind::Retry.error(format!("the work was cut short: {error}"))),
            Err(_) => {
                Err(Kind::Retry.error(format!("{} does not answer: check its disk or its mount", self.store_name)))
            }
        }
    }
}

/// For blocking code. A host call runs inside the plugin's own `block_on`, which cannot be nested.
pub fn wait<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = std::sync::mpsc::channel();
    tokio::spawn(async move { sender.send(work.await) });
    receiver.recv().map_err(|_| Kind::Retry.error("the host is stopping"))
}
