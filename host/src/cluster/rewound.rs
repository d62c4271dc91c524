//! The CSI PVs that this host has seen go back in time, as they do when etcd is restored.
//!
//! A CSI volume has no mark, so only a host's memory can show that the order which such a PV gives is an old one.

use std::collections::{HashSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use kube::runtime::watcher::Event;
use wharfinger_storage::model::request::Policy;

use super::objects::Pv;
use super::table::Table;

/// How many retained PVs are remembered after they have gone.
const MAX_GONE: usize = 10_000;

#[derive(Default)]
pub struct Rewound(Mutex<Uids>);

#[derive(Default)]
struct Uids {
    rewound: HashSet<String>,
    gone: HashSet<String>,
    /// Of `gone`, oldest first.
    order: VecDeque<String>,
}

impl Rewound {
    fn uids(&self) -> MutexGuard<'_, Uids> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in an event before the cache does.
    pub fn observe(&self, event: &Event<Pv>, cached: &Table<Pv>) {
        let (Event::InitApply(pv) | Event::Apply(pv) | Event::Delete(pv)) = event else { return };
        if pv.csi.is_none() || pv.record.is_ok() {
            return;
        }
        let old = cached.get(&pv.name).filter(|old| old.uid == pv.uid);
        let mut uids = self.uids();
        if matches!(event, Event::Delete(_)) {
            uids.rewound.remove(&pv.uid);
            if old.is_some() && pv.policy == Policy::Retain {
                uids.note_gone(&pv.uid);
            }
            return;
        }
        // The API server never gives a UID out twice.
        let is_back = uids.gone.remove(&pv.uid);
        if pv.policy == Policy::Retain {
            uids.rewound.remove(&pv.uid);
        } else if is_back || old.is_some_and(|old| was_overtaken(pv, &old)) {
            uids.rewound.insert(pv.uid.clone());
        }
    }

    /// Whether the PV says Delete, and is from before its volume was retained or went to another claim.
    pub fn includes(&self, pv: &Pv) -> bool {
        self.uids().rewound.contains(&pv.uid)
    }

    pub fn forget(&self, pv: &Pv) {
        self.uids().rewound.remove(&pv.uid);
    }
}

impl Uids {
    fn note_gone(&mut self, uid: &str) {
        if self.order.len() == MAX_GONE
            && let Some(oldest) = self.order.pop_front()
        {
            self.gone.remove(&oldest);
        }
        self.order.push_back(uid.into());
        self.gone.insert(uid.into());
    }
}

/// A restored object keeps the resourceVersion that it had in the backup, even if etcd's revision is bumped.
fn was_overtaken(pv: &Pv, seen: &Pv) -> bool {
    let number = |pv: &Pv| pv.version.parse::<u128>().ok();
    let is_older = number(pv).zip(number(seen)).is_some_and(|(now, then)| now < then);
    is_older && (seen.policy == Policy::Retain || seen.claim != pv.claim)
}
