//! What a host remembers of one backend's volumes between looks. The marks have the last word.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use wharfinger_storage::Listed;
use wharfinger_storage::model::request::ClaimRef;
use wharfinger_storage::model::summary::MarkSummary;

use super::objects::{Pv, Refusal};

/// Bounds the advert, whatever tenants ask for.
const MAX_ADVERTISED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// Published, present and served.
    Sound(MarkSummary),
    /// It may have a mark, which must be read.
    Unsettled,
    Missing,
    Unserved,
}

#[derive(Default)]
struct Entries {
    volumes: HashMap<String, Condition>,
    /// Those that are missing or unserved, so that an advert costs no scan.
    unhealthy: BTreeSet<String>,
    /// The volumes whose PV the watch has shown deleted since their last look, each with that PV's claim.
    deleted_pvs: HashMap<String, Option<ClaimRef>>,
    surveyed_list: u64,
    known_since_survey: usize,
    making: BTreeMap<String, Instant>,
    refusals: BTreeMap<String, (Refusal, Instant)>,
}

#[derive(Default)]
pub struct VolumeIndex(Mutex<Entries>);

impl VolumeIndex {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if the volume had no mark here at the last sweep, and has not been begun since.
    pub fn get(&self, volume: &str) -> Option<Condition> {
        self.entries().volumes.get(volume).copied()
    }

    pub fn set(&self, volume: &str, condition: Option<Condition>) {
        if matches!(condition, Some(Condition::Missing | Condition::Unserved)) {
            self.entries().unhealthy.insert(volume.into());
        } else {
            self.entries().unhealthy.remove(volume);
        }
        match condition {
            Some(condition) => self.entries().volumes.insert(volume.into(), condition),
            None => {
                self.forget_deleted_pv(volume);
                self.entries().volumes.remove(volume)
            }
        };
    }

    pub fn note_deleted_pv(&self, pv: &Pv) {
        let mut entries = self.entries();
        if entries.volumes.contains_key(&pv.name) {
            entries.deleted_pvs.insert(pv.name.clone(), pv.claim.clone());
        }
    }

    pub fn deleted_pv(&self, volume: &str) -> Option<Option<ClaimRef>> {
        self.entries().deleted_pvs.get(volume).cloned()
    }

    pub fn forget_deleted_pv(&self, volume: &str) {
        self.entries().deleted_pvs.remove(volume);
    }

    /// Takes in a sweep. Only a look at the volume itself clears a doubt, since the sweep may be older than that.
    pub fn absorb(&self, listed: &[Listed]) {
        let served = listed.iter().filter(|found| found.is_for_a_host() && found.snapshot_bytes.is_none());
        let swept: HashMap<&String, Option<MarkSummary>> =
            served.map(|found| (&found.volume, found.is_sound.then_some(found.summary))).collect();
        let volumes = &mut self.entries().volumes;
        for (volume, condition) in volumes.iter_mut() {
            if matches!(condition, Condition::Sound(_)) && !matches!(swept.get(volume), Some(Some(_))) {
                *condition = Condition::Unsettled;
            }
        }
        for (volume, summary) in swept {
            if !volumes.contains_key(volume) {
                volumes.insert(volume.clone(), summary.map_or(Condition::Unsettled, Condition::Sound));
            }
        }
    }

    /// Which list of the PVs the marks were last held against.
    pub fn surveyed_list(&self) -> u64 {
        self.entries().surveyed_list
    }

    pub fn note_survey(&self, list: u64) {
        let mut entries = self.entries();
        entries.surveyed_list = list;
        entries.known_since_survey = 0;
    }

    pub fn count_known_volume(&self) {
        self.entries().known_since_survey += 1;
    }

    /// How many entries the list of known volumes has gained since it was last pruned.
    pub fn known_since_survey(&self) -> usize {
        self.entries().known_since_survey
    }

    /// The first few by name, and how many there are.
    pub fn unhealthy(&self) -> (Vec<String>, usize) {
        let unhealthy = &self.entries().unhealthy;
        (unhealthy.iter().take(MAX_ADVERTISED).cloned().collect(), unhealthy.len())
    }

    /// Those missing, and those unserved.
    pub fn count_unhealthy(&self) -> (usize, usize) {
        let count = |wanted| self.entries().volumes.values().filter(|condition| **condition == wanted).count();
        (count(Condition::Missing), count(Condition::Unserved))
    }

    /// `false` if there is no room to remember it.
    pub fn refuse(&self, kind: String, refusal: Refusal) -> bool {
        let refusals = &mut self.entries().refusals;
        match refusals.get(&kind) {
            None if refusals.len() >= MAX_ADVERTISED => return false,
            Some((old, _)) if old.bytes <= refusal.bytes => {}
            _ => drop(refusals.insert(kind, (refusal, Instant::now()))),
        }
        true
    }

    pub fn set_making(&self, volume: &str, is_making: bool) {
        let making = &mut self.entries().making;
        if is_making {
            making.entry(volume.into()).or_insert_with(Instant::now);
        } else {
            making.remove(volume);
        }
    }

    /// Quick ones are left out, so that a burst costs no writes to the advert.
    pub fn slow_volumes(&self) -> Vec<String> {
        let entries = self.entries();
        let slow = entries.making.iter().filter(|(_, since)| since.elapsed() > Duration::from_secs(2));
        slow.take(MAX_ADVERTISED).map(|(volume, _)| volume.clone()).collect()
    }

    pub fn refusals(&self) -> BTreeMap<String, Refusal> {
        self.entries().refusals.iter().map(|(kind, (refusal, _))| (kind.clone(), refusal.clone())).collect()
    }

    /// Lets the kinds of claim that were refused this long ago be tried again.
    pub fn forgive(&self, age: Duration) {
        self.entries().refusals.retain(|_, (_, time)| time.elapsed() < age);
    }
}
