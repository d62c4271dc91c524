//! Limits how many claims that are not Bound the host keeps in mind. A tenant can make any number of them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube::runtime::watcher::Event;
use wharfinger_storage::model::request::ClaimRef;

use super::objects::Claim;

const PER_NAMESPACE: usize = 5_000;
const IN_ALL: usize = 6_000;
/// A namespace may have this many, however full the room is.
const ASSURED: usize = 100;
/// Only a new list brings back a claim that was left out, and that holds up all work. So it is made once half of the
/// namespace's claims have been seen to, or after this long if any has.
const LONGEST_WAIT: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct WaitingRoom(Mutex<State>);

#[derive(Default)]
struct State {
    /// By namespace and UID, the last list that the claim was seen in or after.
    seated: HashMap<String, HashMap<String, u64>>,
    /// Counts the lists that have begun.
    list: u64,
    count: usize,
    /// By namespace.
    overflows: HashMap<String, Overflow>,
}

struct Overflow {
    since: Instant,
    /// How many claims the namespace had in the room then.
    seated: usize,
    /// The last claim that was left out, and its provisioner, until it has been told.
    untold: Option<(ClaimRef, String)>,
}

pub fn refusal() -> String {
    format!(
        "too many claims are waiting: a host takes {PER_NAMESPACE} of one namespace, and {IN_ALL} in all. This one \
         is served after those. Delete any that cannot be served"
    )
}

impl WaitingRoom {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in an event before the cache does.
    pub fn observe(&self, event: &Event<Claim>, needs_seat: impl Fn(&Claim) -> bool) {
        let mut state = self.state();
        match event {
            // The seats are kept, since work on their claims may be under way.
            Event::Init => {
                state.list += 1;
                state.overflows.clear();
            }
            Event::InitDone => state.unseat_unlisted(),
            Event::InitApply(claim) | Event::Apply(claim) if needs_seat(claim) => state.seat(claim),
            Event::InitApply(claim) | Event::Apply(claim) | Event::Delete(claim) => state.unseat(&claim.id),
        }
    }

    pub fn holds(&self, claim: &ClaimRef) -> bool {
        self.state().holds(claim)
    }

    /// For each namespace, the last claim that was left out since the last call, and its provisioner.
    pub fn take_untold(&self) -> Vec<(ClaimRef, String)> {
        self.state().overflows.values_mut().filter_map(|overflow| overflow.untold.take()).collect()
    }

    /// Whether it is time to fetch the claims that were left out.
    pub fn wants_list(&self) -> bool {
        let state = self.state();
        state.overflows.iter().any(|(namespace, Overflow { since, seated, .. })| {
            let is_due = state.count_of(namespace) <= seated / 2 || since.elapsed() > LONGEST_WAIT;
            is_due && state.has_room_for(namespace)
        })
    }
}

impl State {
    fn holds(&self, claim: &ClaimRef) -> bool {
        self.seated.get(&claim.namespace).is_some_and(|uids| uids.contains_key(&claim.uid))
    }

    fn count_of(&self, namespace: &str) -> usize {
        self.seated.get(namespace).map_or(0, HashMap::len)
    }

    fn has_room_for(&self, namespace: &str) -> bool {
        self.count_of(namespace) < if self.count < IN_ALL { PER_NAMESPACE } else { ASSURED }
    }

    fn seat(&mut self, Claim { id, spec, .. }: &Claim) {
        if let Some(list) = self.seated.get_mut(&id.namespace).and_then(|uids| uids.get_mut(&id.uid)) {
            *list = self.list;
            return;
        }
        if self.has_room_for(&id.namespace) {
            self.seated.entry(id.namespace.clone()).or_default().insert(id.uid.clone(), self.list);
            self.count += 1;
            return;
        }
        let first = Overflow { since: Instant::now(), seated: self.count_of(&id.namespace), untold: None };
        self.overflows.entry(id.namespace.clone()).or_insert(first).untold =
            Some((id.clone(), spec.provisioner.clone()));
    }

    fn unseat_unlisted(&mut self) {
        self.seated.values_mut().for_each(|uids| uids.retain(|_, list| *list == self.list));
        self.seated.retain(|_, uids| !uids.is_empty());
        self.count = self.seated.values().map(HashMap::len).sum();
    }

    fn unseat(&mut self, claim: &ClaimRef) {
        let Some(uids) = self.seated.get_mut(&claim.namespace) else { return };
        if uids.remove(&claim.uid).is_some() {
            self.count -= 1;
        }
        if uids.is_empty() {
            self.seated.remove(&claim.namespace);
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::PersistentVolumeClaim;

    use super::*;

    fn claim(namespace: &str, index: usize) -> Claim {
        let id = ClaimRef { namespace: namespace.into(), name: format!("c{index}"), uid: index.to_string() };
        Claim { id, ..PersistentVolumeClaim::default().into() }
    }

    /// Returns how many get in.
    fn add(room: &WaitingRoom, namespace: &str, count: usize) -> usize {
        (0..count).for_each(|index| room.observe(&Event::Apply(claim(namespace, index)), |_| true));
        (0..count).filter(|index| room.holds(&claim(namespace, *index).id)).count()
    }

    #[test]
    fn namespaces_that_fill_it_leave_some_room_for_every_other() {
        let room = WaitingRoom::default();
        let admitted = ["a", "a", "b", "c"].map(|namespace| add(&room, namespace, PER_NAMESPACE + 2));
        assert_eq!(admitted, [PER_NAMESPACE, PER_NAMESPACE, IN_ALL - PER_NAMESPACE, ASSURED]);
        let told = room.take_untold();
        assert!(told.len() == 3 && told.iter().all(|(claim, _)| claim.uid == (PER_NAMESPACE + 1).to_string()));
        assert!(room.take_untold().is_empty());
    }

    #[test]
    fn a_list_is_wanted_once_half_of_a_full_namespaces_claims_are_served_or_gone() {
        let room = WaitingRoom::default();
        add(&room, "a", PER_NAMESPACE + 1);
        (1..PER_NAMESPACE / 2).for_each(|index| room.observe(&Event::Apply(claim("a", index)), |_| false));
        assert!(!room.wants_list());
        room.observe(&Event::Delete(claim("a", 0)), |_| true);
        assert!(room.wants_list());
        room.observe(&Event::Init, |_| true);
        room.observe(&Event::InitDone, |_| true);
        assert!(!room.wants_list() && room.state().count == 0);
    }

    #[test]
    fn a_claim_keeps_its_seat_wherever_a_new_list_has_it() {
        let room = WaitingRoom::default();
        add(&room, "a", PER_NAMESPACE);

        room.observe(&Event::Init, |_| true);
        (1..PER_NAMESPACE + 10).rev().for_each(|index| room.observe(&Event::InitApply(claim("a", index)), |_| true));
        room.observe(&Event::InitDone, |_| true);

        assert!((1..PER_NAMESPACE).all(|index| room.holds(&claim("a", index).id)));
        assert!(!room.holds(&claim("a", 0).id));
    }
}
