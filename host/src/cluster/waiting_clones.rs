//! Which waiting claims are clones of which, so that a claim that is bound need not be held against all that wait.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use wharfinger_storage::model::csi::OriginKind;
use wharfinger_storage::model::request::ClaimRef;

use super::objects::{Claim, DataSource, volume_name};

/// A namespace, a source's name, and a clone's key in the cache.
type Entry = (String, String, String);

#[derive(Default)]
pub struct WaitingClones(Mutex<BTreeSet<Entry>>);

fn entry(claim: &Claim) -> Option<Entry> {
    let Some(DataSource::Copy(OriginKind::Claim, source)) = &claim.spec.data_source else { return None };
    claim.is_waiting().then(|| (claim.id.namespace.clone(), source.clone(), volume_name(&claim.id.uid)))
}

impl WaitingClones {
    fn entries(&self) -> MutexGuard<'_, BTreeSet<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in each change of the cache's claims.
    pub fn note(&self, old: Option<&Claim>, new: Option<&Claim>) {
        let mut entries = self.entries();
        if let Some(old) = old.and_then(entry) {
            entries.remove(&old);
        }
        entries.extend(new.and_then(entry));
    }

    /// Their keys in the cache.
    pub fn of(&self, source: &ClaimRef) -> Vec<String> {
        let (entries, first) = (self.entries(), (source.namespace.clone(), source.name.clone(), String::new()));
        let its = entries
            .range(first..)
            .take_while(|(namespace, name, _)| *namespace == source.namespace && *name == source.name);
        its.map(|(.., clone)| clone.clone()).collect()
    }
}
