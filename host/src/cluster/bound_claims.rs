//! Which claims of the cluster are Bound, so that a host need not ask about a clone's source that is not.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

use kube::runtime::watcher::Event;

use super::objects::Claim;

/// Keeps eight bytes of each.
#[derive(Default)]
pub struct BoundClaims {
    hasher: RandomState,
    hashes: Mutex<HashSet<u64>>,
}

impl BoundClaims {
    fn hashes(&self) -> MutexGuard<'_, HashSet<u64>> {
        self.hashes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hash(&self, namespace: &str, name: &str) -> u64 {
        self.hasher.hash_one((namespace, name))
    }

    /// Takes in all that the watch of claims brings. Returns the claim, if it has just been bound.
    pub fn observe<'a>(&self, event: &'a Event<Claim>) -> Option<&'a Claim> {
        let hash = |claim: &Claim| self.hash(&claim.id.namespace, &claim.id.name);
        match event {
            Event::Init => self.hashes().clear(),
            Event::InitApply(claim) => self.hashes().extend(claim.resize.is_some().then(|| hash(claim))),
            Event::InitDone => {}
            Event::Apply(claim) if claim.resize.is_some() => return self.hashes().insert(hash(claim)).then_some(claim),
            Event::Apply(claim) | Event::Delete(claim) => drop(self.hashes().remove(&hash(claim))),
        }
        None
    }

    pub fn includes(&self, namespace: &str, name: &str) -> bool {
        self.hashes().contains(&self.hash(namespace, name))
    }
}
