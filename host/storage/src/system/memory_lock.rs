//! Named locks within this process, for a store that has no folder to lock in.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::error::{Kind, Result};

#[derive(Clone, Default)]
pub struct MemoryLocks(Arc<Mutex<HashSet<String>>>);

pub struct MemoryLock {
    all: MemoryLocks,
    volume: String,
}

impl MemoryLocks {
    pub fn take(&self, volume: &str) -> Result<MemoryLock> {
        if !self.taken().insert(volume.into()) {
            return Err(Kind::Busy.error("an earlier call is working on this volume"));
        }
        Ok(MemoryLock { all: self.clone(), volume: volume.into() })
    }

    fn taken(&self) -> MutexGuard<'_, HashSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for MemoryLock {
    fn drop(&mut self) {
        self.all.taken().remove(&self.volume);
    }
}
