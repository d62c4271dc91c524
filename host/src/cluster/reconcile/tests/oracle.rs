//! Promises 1 and 2, judged by what has happened in the world, and not by what the host has written down.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::stores::fake::Contents;

use super::api_server::read_pv;
use super::objects::Objects;

/// The test numbers each order in this annotation, which goes back in time with its PV.
pub const ORDER: &str = "test/order";

pub type Verdict = Result<(), String>;

/// What a host has had its chance to see. A host has only the store to remember that in, so it goes back with that.
#[derive(Clone, Default)]
pub struct Witnessed {
    /// By volume, the name and the UID of the latest claim. UIDs rise with time.
    holders: BTreeMap<String, (String, String)>,
    /// By volume, the number of the last order that was given before it was seen under Retain.
    withdrawn: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Oracle {
    pub witnessed: Witnessed,
    /// The volumes that have held data, and that a restore of the cluster has left without a PV.
    pub lost: BTreeSet<String>,
    pub has_gone_back: bool,
    orders: u64,
    /// The volumes for which a current order has been taken.
    condemned: BTreeSet<String>,
}

fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(fault()) }
}

pub fn twins_of<'a>(cluster: &'a Objects, volume: &'a str) -> impl Iterator<Item = &'a String> {
    let path = format!("/fake/{volume}");
    let leads_there = move |pv: &Value| pv["spec"]["local"]["path"].as_str().is_some_and(|own| own.starts_with(&path));
    cluster.pvs.iter().filter(move |(name, pv)| *name != volume && leads_there(pv)).map(|(name, _)| name)
}

fn has_data(store: &Contents, volume: &str) -> bool {
    store.blobs.get(volume).is_some_and(|blob| !blob.data.is_empty())
}

impl Oracle {
    /// Returns its number. It renews any order that was withdrawn, since the last wish is now to delete.
    pub fn note_order(&mut self, volume: &str) -> u64 {
        self.witnessed.withdrawn.remove(volume);
        self.orders += 1;
        self.orders
    }

    /// After a host has looked at everything, with no fault.
    pub fn witness(&mut self, cluster: &Objects, store: &Contents) {
        let is_published = |name: &String| store.marks.get(name).is_some_and(|mark| mark.state == State::Published);
        for pv in cluster.pvs.values().map(read_pv).filter(|pv| is_published(&pv.name)) {
            let Some(claim) = pv.claim.clone() else { continue };
            // A cluster that has lost the volume's last claim cannot speak for it.
            let is_in_step = !self.has_gone_back || store.marks[&pv.name].holder().claim == claim;
            let latest = self.witnessed.holders.get(&pv.name).map(|(_, uid)| uid);
            if pv.is_bound() && is_in_step {
                self.witnessed.holders.insert(pv.name, (claim.name, claim.uid));
            } else if pv.phase == "Released" && pv.policy == Policy::Retain && latest == Some(&claim.uid) {
                self.witnessed.withdrawn.insert(pv.name, self.orders);
            }
        }
    }

    /// Judges one look at a volume. `cluster` is as it was before that.
    pub fn judge(&mut self, volume: &str, cluster: &Objects, before: &Contents, after: &Contents) -> Verdict {
        ensure(after.blobs.keys().all(|name| after.marks.contains_key(name)), || "storage has no mark".into())?;
        let state = |store: &Contents| store.marks.get(volume).map(|mark| mark.state);
        let is_removed = |store| matches!(state(store), None | Some(State::Deleting | State::Undoing));
        if has_data(before, volume) && !is_removed(before) && is_removed(after) {
            self.check_order(volume, cluster)?;
            self.condemned.insert(volume.into());
        }
        if has_data(before, volume) && !has_data(after, volume) {
            ensure(self.condemned.contains(volume), || format!("{volume} was destroyed with no order"))?;
            ensure(!cluster.is_bound(volume), || format!("{volume} was destroyed under its claim"))?;
            ensure(twins_of(cluster, volume).next().is_none(), || format!("{volume} was destroyed under its twin"))?;
        }
        match after.marks.get(volume).filter(|_| state(before).is_none()) {
            Some(new) => self.check_not_replaced(&new.request.claim.name, cluster, before),
            None => Ok(()),
        }
    }

    fn check_order(&self, volume: &str, cluster: &Objects) -> Verdict {
        let object = cluster.pvs.get(volume).ok_or_else(|| format!("{volume} was given up with no PV"))?;
        let pv = read_pv(object);
        ensure(pv.phase == "Released" && pv.policy == Policy::Delete, || format!("{volume} gave no order"))?;
        let number: u64 = object["metadata"]["annotations"][ORDER].as_str().unwrap().parse().unwrap();
        let is_withdrawn = self.witnessed.withdrawn.get(volume).is_some_and(|last| number <= *last);
        ensure(!is_withdrawn, || format!("the order for {volume} had been withdrawn"))?;
        let claim = pv.claim.unwrap();
        let is_earlier = |(name, uid): &(String, String)| claim.name != *name && claim.uid < *uid;
        ensure(!self.witnessed.holders.get(volume).is_some_and(is_earlier), || {
            format!("the order for {volume} came from an earlier claim")
        })
    }

    fn check_not_replaced(&self, claim: &str, cluster: &Objects, store: &Contents) -> Verdict {
        let is_its_data = |volume: &&String| {
            has_data(store, volume)
                && !cluster.pvs.contains_key(*volume)
                && !self.condemned.contains(*volume)
                && store.marks[*volume].holder().claim.name == claim
        };
        let old = self.lost.iter().find(is_its_data);
        ensure(old.is_none(), || format!("claim {claim} got an empty volume in place of {old:?}"))
    }

    /// When the twins are gone and the host has come to rest.
    pub fn judge_end(&self, cluster: &Objects, store: &Contents, warnings: &[(String, String)]) -> Verdict {
        let is_plain = !self.has_gone_back;
        let is_told =
            |name: &String, words: &str| warnings.iter().any(|(about, text)| about == name && text.contains(words));
        for (volume, mark) in &store.marks {
            let is_listed = mark.state == State::Published;
            ensure(is_listed || (!is_plain && is_told(volume, "")), || format!("{volume} stays {:?}", mark.state))?;
        }
        for pv in cluster.pvs.values().map(read_pv).filter(|pv| pv.orders_deletion()) {
            // A claim may have come and gone while no host ran.
            let is_explained = is_told(&pv.name, if is_plain { "not current" } else { "" });
            ensure(is_explained, || format!("the order of {} is ignored", pv.name))?;
        }
        for (name, _) in cluster.claims.iter().filter(|(_, claim)| claim["spec"]["volumeName"].is_null()) {
            ensure(!is_plain && is_told(name, ""), || format!("claim {name} waits"))?;
        }
        Ok(())
    }
}
