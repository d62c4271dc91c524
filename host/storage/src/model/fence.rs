//! The time until which this host may act.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::error::{Kind, Result};

/// Checked before each effect. It is a time and not a flag, so a host that was frozen finds it
/// shut on waking, before any task has had the chance to notice a lost Lease.
#[derive(Clone, Debug)]
pub struct Fence(Option<Arc<Mutex<Instant>>>);

impl Fence {
    /// For work that needs no Lease.
    pub fn always_open() -> Self {
        Self(None)
    }

    pub fn shut() -> Self {
        Self(Some(Arc::new(Mutex::new(Instant::now()))))
    }

    pub fn open_until(&self, time: Instant) {
        if let Some(until) = &self.0 {
            *until.lock().unwrap_or_else(PoisonError::into_inner) = time;
        }
    }

    pub fn is_open(&self) -> bool {
        self.0.as_ref().is_none_or(|until| Instant::now() < *until.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn check(&self) -> Result<()> {
        if self.is_open() { Ok(()) } else { Err(Kind::Busy.error("this host no longer holds the backend's Lease")) }
    }
}
