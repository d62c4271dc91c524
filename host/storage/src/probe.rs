//! Finds out that a store's folder hangs, at the cost of one thread however many ask.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::model::error::{IoResult, Kind, Result};
use crate::system::root;

/// Longer than a freeze for a snapshot lasts.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Attempt {
    deadline: Instant,
    /// Closes when its thread ends.
    running: watch::Receiver<()>,
}

#[derive(Clone, Default)]
pub struct Probe(Arc<Mutex<Option<Attempt>>>);

impl Probe {
    /// Passes if a write would end, even in an error.
    pub async fn check_answers(&self, folder: &str) -> Result<()> {
        let Attempt { deadline, mut running } = self.join_or_start(folder)?;
        timeout_at(deadline, running.changed()).await.map(drop).map_err(|_| {
            Kind::Retry.error(format!(
                "{folder} takes no writes, and does not answer: thaw its filesystem if that is frozen, or check its \
                 disk or its mount"
            ))
        })
    }

    fn join_or_start(&self, folder: &str) -> Result<Attempt> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(attempt) = last.as_ref().filter(|attempt| attempt.running.has_changed().is_ok()) {
            return Ok(attempt.clone());
        }
        let (end, running) = watch::channel(());
        let folder = folder.to_string();
        // Not one of the runtime's threads, for which it might have to queue.
        let probe = move || drop((root::check_writable(&folder), end));
        std::thread::Builder::new().name("probe".into()).spawn(probe).during("start a thread")?;
        Ok(last.insert(Attempt { deadline: Instant::now() + PATIENCE, running }).clone())
    }
}
