//! Gives each volume at most one worker, so that its steps happen strictly in order.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// From `BackendConfig::key`.
    pub backend: String,
    pub volume: String,
}

impl Key {
    pub fn new(backend: &str, volume: &str) -> Self {
        Self { backend: backend.into(), volume: volume.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Something changed that may cure a failure, so a backoff is cut short.
    Now,
    /// A volume that is backing off finishes its wait.
    InTurn,
}

#[derive(Default)]
struct Entry {
    is_stale: bool,
    hurry: CancellationToken,
}

#[derive(Default)]
pub struct Queue(Mutex<HashMap<Key, Entry>>);

impl Queue {
    fn entries(&self) -> MutexGuard<'_, HashMap<Key, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn depth(&self, backend: &str) -> usize {
        self.entries().keys().filter(|key| key.backend == backend).count()
    }

    pub fn has(&self, key: &Key) -> bool {
        self.entries().contains_key(key)
    }

    /// Returns whether the caller must start a worker.
    pub fn add(&self, key: &Key, urgency: Urgency) -> bool {
        let mut entries = self.entries();
        let is_new = !entries.contains_key(key);
        let entry = entries.entry(key.clone()).or_default();
        entry.is_stale = true;
        if urgency == Urgency::Now {
            entry.hurry.cancel();
        }
        is_new
    }

    /// Called before the worker looks at the volume. The token fires if an urgent change follows.
    pub fn begin(&self, key: &Key) -> CancellationToken {
        let entry = Entry::default();
        let hurry = entry.hurry.clone();
        self.entries().insert(key.clone(), entry);
        hurry
    }

    /// Returns whether the worker may end, which it may not if anything changed since `begin`.
    pub fn finish(&self, key: &Key) -> bool {
        let mut entries = self.entries();
        let is_done = entries.get(key).is_none_or(|entry| !entry.is_stale);
        if is_done {
            entries.remove(key);
        }
        is_done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_during_work_goes_to_the_same_worker() {
        let (queue, key) = (Queue::default(), Key::new("p", "v"));
        assert!(queue.add(&key, Urgency::Now));
        let hurry = queue.begin(&key);
        assert!(!queue.add(&key, Urgency::InTurn) && !hurry.is_cancelled());
        assert!(!queue.add(&key, Urgency::Now) && hurry.is_cancelled());
        assert!(!queue.finish(&key));
        assert!(!queue.begin(&key).is_cancelled() && queue.finish(&key));
        assert!(queue.add(&key, Urgency::InTurn));
    }
}
