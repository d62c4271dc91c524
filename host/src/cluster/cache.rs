//! What the watches have shown of the objects that this host may act on.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use wharfinger_storage::config::BackendConfig;

use super::bound_claims::BoundClaims;
use super::objects::{Attachment, Claim, Class, Content, Move, Node, Peer, Pv, SeenMove};
use super::pv_index::PvIndex;
use super::renewals::Renewals;
use super::rewound::Rewound;
use super::table::Table;
use super::waiting_clones::WaitingClones;
use super::waiting_room::WaitingRoom;
use crate::metrics;

/// For this long after it came, a claim is taken to be as the cache shows it, unless it has been seen to have a PV.
const YOUNG: Duration = Duration::from_mins(5);
/// Kubernetes binds the PV first and the claim next, and retries a failure of that within 15 s.
const BINDING: Duration = Duration::from_secs(20);
/// To be out of sync for less than this is no trouble to tell of.
const CATCHING_UP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Cache {
    /// Claims that wait, grow or are being cloned, by `pvc-<uid>`.
    pub claims: Table<Claim>,
    pub bound_claims: BoundClaims,
    pub waiting_clones: WaitingClones,
    pub waiting_room: WaitingRoom,
    pub pvs: Table<Pv>,
    pub all_pvs: PvIndex,
    pub rewound: Rewound,
    pub classes: Table<Class>,
    /// This host's node alone.
    pub nodes: Table<Node>,
    /// The hosts of the provisioners that this one serves, by Lease name. Quiet renewals do not show here.
    pub peers: Table<Peer>,
    /// This host's among those, with every renewal.
    pub own_leases: Table<Peer>,
    pub renewals: Renewals,
    /// These two are of the backends with `csiDriver`. No other work waits for them.
    pub attachments: Table<Attachment>,
    pub contents: Table<Content>,
    /// Those to or from this node, by volume, while moves are on. They only say when to read the record itself.
    pub moves: Table<SeenMove>,
    /// Counts the times that all tables were to be listed. What was worked out in an earlier round may be false.
    round: watch::Sender<u64>,
    /// Since when, and why, the tables are in doubt.
    doubt: Mutex<Option<(Instant, String)>>,
    /// When each young claim that waits came, by its UID.
    arrivals: Mutex<HashMap<String, Instant>>,
    /// The UIDs of the claims that have lately been seen to have a PV.
    served: Mutex<HashMap<uuid::Uuid, Instant>>,
    /// By claim, the PV of ours that is reserved for it, and since when it no longer is.
    reserved: Mutex<HashMap<String, (String, Option<Instant>)>>,
}

pub enum Reservation {
    Open(String),
    /// The claim may be about to show that it has been bound.
    JustEnded,
}

impl Cache {
    fn reserved(&self) -> MutexGuard<'_, HashMap<String, (String, Option<Instant>)>> {
        self.reserved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_reservation(&self, old: Option<&Pv>, new: Option<&Pv>) {
        for (pv, ended) in [(old, Some(Instant::now())), (new, None)] {
            self.reserved().extend(pv.and_then(|pv| Some((pv.reserved_for.clone()?, (pv.name.clone(), ended)))));
        }
    }

    pub fn reservation(&self, claim: &str) -> Option<Reservation> {
        match self.reserved().get(claim)? {
            (pv, None) => Some(Reservation::Open(pv.clone())),
            (_, Some(ended)) => (ended.elapsed() < BINDING).then_some(Reservation::JustEnded),
        }
    }

    fn served(&self) -> MutexGuard<'_, HashMap<uuid::Uuid, Instant>> {
        self.served.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_served(&self, claim_uid: &str) {
        self.served().extend(claim_uid.parse().ok().map(|uid| (uid, Instant::now())));
    }

    fn arrivals(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.arrivals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_arrival(&self, old: Option<&Claim>, new: Option<&Claim>) {
        match (old, new.filter(|claim| claim.is_waiting())) {
            (None, Some(new)) => drop(self.arrivals().insert(new.id.uid.clone(), Instant::now())),
            (Some(old), None) => drop(self.arrivals().remove(&old.id.uid)),
            (None, None) | (Some(_), Some(_)) => {}
        }
    }

    /// When a waiting claim came, if that was lately.
    pub fn arrival(&self, claim: &Claim) -> Option<Instant> {
        self.arrivals().get(&claim.id.uid).copied().filter(|time| time.elapsed() < YOUNG)
    }

    /// Whether a waiting claim can be served with no live read. One that has had a PV may be long gone, and
    /// only a late event says otherwise.
    pub fn is_fresh(&self, claim: &Claim) -> bool {
        let is_young = self.arrival(claim).is_some();
        // Silent peers may mean that it is our own watches that have stalled.
        let is_in_touch = self.peers.find(|peer| peer.alive().is_none()).is_none();
        is_young && is_in_touch && claim.id.uid.parse().is_ok_and(|uid| !self.served().contains_key(&uid))
    }

    pub fn expire(&self) {
        self.arrivals().retain(|_, time| time.elapsed() < YOUNG);
        self.served().retain(|_, seen| seen.elapsed() < YOUNG * 2);
        self.reserved().retain(|_, (_, ended)| ended.is_none_or(|ended| ended.elapsed() < BINDING));
    }

    fn flags(&self) -> [&watch::Sender<bool>; 6] {
        [
            &self.claims.is_synced,
            &self.pvs.is_synced,
            &self.classes.is_synced,
            &self.nodes.is_synced,
            &self.peers.is_synced,
            &self.own_leases.is_synced,
        ]
    }

    /// The move that a volume of this backend has under way.
    pub fn move_of(&self, backend: &BackendConfig, volume: &str) -> Option<Move> {
        self.moves.get(volume)?.0.clone().filter(|found| found.backend == backend.key() && !found.phase.has_ended())
    }

    /// Whether a host of one of this host's provisioners runs there.
    pub fn has_host_on(&self, node: &str) -> bool {
        self.peers.find(|peer| peer.alive().is_some_and(|host| host.node == node)).is_some()
    }

    pub fn is_synced(&self) -> bool {
        self.flags().iter().all(|flag| *flag.borrow())
    }

    pub async fn synced(&self) {
        while let Some(flag) = self.flags().into_iter().find(|flag| !*flag.borrow()) {
            let _ = flag.subscribe().wait_for(|is_synced| *is_synced).await;
        }
    }

    /// Holds work back until every table has been listed again.
    pub fn invalidate(&self, cause: String) {
        self.renewals.note_silent(&self.peers.all());
        self.last_doubt().get_or_insert((Instant::now(), cause));
        for flag in self.flags() {
            flag.send_replace(false);
        }
        self.round.send_modify(|round| *round += 1);
    }

    /// Something may have been missed, or the cluster may have gone back in time. Every table is listed again.
    pub fn doubt(&self, cause: String) {
        tracing::warn!("listing the cluster again, since {cause}");
        metrics::count_relist();
        self.renewals.expect(&self.peers.all());
        self.invalidate(cause);
    }

    fn last_doubt(&self) -> MutexGuard<'_, Option<(Instant, String)>> {
        self.doubt.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Once every table has been listed.
    pub fn end_doubt(&self) {
        *self.last_doubt() = None;
    }

    /// Why the tables have been out of sync for more than a moment.
    pub fn lasting_doubt(&self) -> Option<String> {
        let (since, cause) = self.last_doubt().clone()?;
        (since.elapsed() > CATCHING_UP).then_some(cause)
    }

    pub fn round(&self) -> u64 {
        *self.round.borrow()
    }

    pub async fn round_ends(&self, round: u64) {
        let _ = self.round.subscribe().wait_for(|now| *now != round).await;
    }
}

#[cfg(test)]
mod tests {
    use kube::runtime::watcher::Event;

    use super::*;
    use crate::cluster::objects::{Advert, Awaited, Lease};

    #[test]
    fn a_list_that_the_host_chose_to_make_is_a_trouble_too_if_it_lasts() {
        let cache = Cache::default();
        cache.invalidate("of a reload".into());
        assert_eq!(cache.lasting_doubt(), None);

        cache.last_doubt().iter_mut().for_each(|(since, _)| *since -= CATCHING_UP * 2);

        assert_eq!(cache.lasting_doubt().as_deref(), Some("of a reload"));
    }

    #[test]
    fn no_list_brings_a_dead_peer_to_life_or_loses_its_old_data() {
        let awaited = Awaited::new(["team/db".into()].into_iter());
        let lease = Advert { node: "dead".into(), awaited, ..Default::default() }.lease();
        let peer = || Peer::from(serde_json::from_value::<Lease>(lease.clone()).unwrap());
        let cache = Cache::default();
        cache.peers.set("dead", Some(Peer { seen: Instant::now() - Advert::DURATION, ..peer() }));

        for _ in 0..2 {
            cache.invalidate("of a crowd".into());
            let mut events = [Event::Init, Event::InitApply(peer()), Event::InitDone];
            events.iter_mut().for_each(|event| cache.renewals.observe("me", event));

            let [_, Event::InitApply(listed), _] = events else { unreachable!() };
            assert!(listed.alive().is_none() && listed.keeper().is_some());
            cache.peers.set("dead", Some(listed));
        }
    }
}
