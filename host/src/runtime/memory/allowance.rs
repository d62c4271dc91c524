//! The memory of one call.
//!
//! Most calls use a fiftieth of their limit. So a call starts with what its plugin used last time, and grows while
//! there is room. If there is none it is cut short, and is made again once its whole limit is free.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wharfinger_storage::model::error::{Cause, Kind, Result};
use wharfinger_storage::model::size;

use super::budget::{Budget, Holder, Reservation};

/// The most that the host spends on a call: its stack, arguments, handles, text and output.
const HOST_BYTES: u64 = 4 << 20;

/// Where one plugin's calls get their memory.
pub struct CallMemory {
    budget: Budget,
    /// What a call costs besides its memories and tables.
    overhead: u64,
    last_used: Arc<AtomicU64>,
}

pub struct Allowance {
    reservation: Reservation,
    overhead: u64,
    limit: u64,
    used: u64,
    last_used: Arc<AtomicU64>,
}

impl CallMemory {
    pub fn new(budget: Budget, instance_bytes: u64) -> Self {
        Self { budget, overhead: HOST_BYTES + instance_bytes, last_used: Arc::default() }
    }

    /// For a fake plugin.
    #[cfg(test)]
    pub fn ample() -> Self {
        Self::new(Budget::new(1 << 40), 0)
    }

    /// Waits for as much as the last call used.
    pub async fn reserve_likely(&self, backend: &str, namespace: &str, limit: u64) -> Result<Allowance> {
        self.reserve(backend, namespace, self.last_used.load(Ordering::Relaxed).min(limit), limit).await
    }

    /// For a call that has failed with [`Cause::NoMemory`].
    pub async fn reserve_all(&self, backend: &str, namespace: &str, limit: u64) -> Result<Allowance> {
        self.reserve(backend, namespace, limit, limit).await
    }

    async fn reserve(&self, backend: &str, namespace: &str, bytes: u64, limit: u64) -> Result<Allowance> {
        let reservation =
            self.budget.reserve(Holder::Backend(backend.into()), namespace, self.overhead + bytes).await?;
        Ok(Allowance { reservation, overhead: self.overhead, limit, used: 0, last_used: self.last_used.clone() })
    }
}

impl Allowance {
    /// One limit covers all memories and tables, since a component may have many.
    pub fn grow(&mut self, bytes: u64) -> Result<()> {
        let wanted = self.used.saturating_add(bytes);
        if wanted > self.limit {
            let limit = size::format(self.limit);
            return Err(Kind::Retry.error(format!("it asked for more than {limit} of memory (limits.memory)")));
        }
        self.used = wanted;
        self.last_used.store(wanted, Ordering::Relaxed);
        if !self.reservation.grow_to(self.overhead + wanted) {
            let problem = "other plugins hold the memory that it asked for: raise runtime.memory";
            return Err(Kind::Retry.error(problem).because(Cause::NoMemory));
        }
        Ok(())
    }

    /// Once the instance is gone: see [`Reservation::keep_as_code`].
    pub fn keep_as_code(self, bytes: u64) -> Result<Reservation> {
        self.reservation.keep_as_code(bytes)
    }
}
