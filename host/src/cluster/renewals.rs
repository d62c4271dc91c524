//! The peers that have yet to be heard from, since the cluster may have gone back in time.
//!
//! A restored Lease does not tell of the old data that its host is about to find. Only a later renewal does.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use kube::runtime::watcher::Event;

use super::objects::{Advert, Peer};

struct Host {
    node: String,
    provisioner: String,
}

impl Host {
    /// Under cluster scope every host has the same store, so none knows more than this one.
    fn of(peer: &Peer) -> Option<(String, Self)> {
        let advert = peer.advert.as_ref().filter(|advert| advert.leadership.is_none())?;
        Some((peer.lease.clone(), Self { node: advert.node.clone(), provisioner: advert.provisioner.clone() }))
    }
}

/// The maps are by the name of the Lease.
#[derive(Default)]
struct State {
    /// Whether the hosts of the next list are to be waited for.
    is_due: bool,
    has_listed: bool,
    listed: BTreeMap<String, Host>,
    awaited: BTreeMap<String, Host>,
    /// When the wait began.
    since: Option<Instant>,
    /// The version of each Lease that has been seen to stand still. A new list must not bring its host to life.
    silent: HashMap<String, String>,
    still_silent: HashMap<String, String>,
}

impl State {
    fn waits_after_list(&self, own_node: &str) -> bool {
        // A host that stops deletes its Lease. So it was killed, or the Lease has come back from a backup.
        self.is_due || (!self.has_listed && self.listed.values().any(|host| host.node == own_node))
    }

    fn is_waiting(&self) -> bool {
        !self.awaited.is_empty() && self.since.is_some_and(|since| since.elapsed() < Advert::DURATION)
    }

    fn note_silent(&mut self, known: &[Arc<Peer>]) {
        let silent = known.iter().filter(|peer| peer.alive().is_none());
        self.silent.extend(silent.map(|peer| (peer.lease.clone(), peer.version.clone())));
    }
}

#[derive(Default)]
pub struct Renewals(Mutex<State>);

impl Renewals {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `known` are the peers so far. The next list lacks any that started after the backup.
    pub fn expect(&self, known: &[Arc<Peer>]) {
        let state = &mut *self.state();
        // Else their silence may be this host's own deafness.
        if std::mem::replace(&mut state.is_due, true) {
            return;
        }
        state.awaited.retain(|_, _| state.since.is_some_and(|since| since.elapsed() < Advert::DURATION));
        state.awaited.extend(known.iter().filter(|peer| peer.alive().is_some()).filter_map(|peer| Host::of(peer)));
        state.note_silent(known);
    }

    /// Before any new list, whether or not its hosts are to be waited for.
    pub fn note_silent(&self, known: &[Arc<Peer>]) {
        let mut state = self.state();
        if !state.is_due {
            state.note_silent(known);
        }
    }

    /// Takes in all that the watch of peers brings, and marks a peer that is known to be silent.
    pub fn observe(&self, own_node: &str, event: &mut Event<Peer>) {
        let state = &mut *self.state();
        match event {
            Event::Init => {
                state.listed.clear();
                state.still_silent.clear();
            }
            Event::InitApply(peer) if state.silent.get(&peer.lease) == Some(&peer.version) => {
                state.still_silent.insert(peer.lease.clone(), peer.version.clone());
                peer.is_silent = true;
            }
            // In a first list the witness's word may be from a backup, and that host may have served since.
            Event::InitApply(peer) if peer.is_silent && state.has_listed => {}
            Event::InitApply(peer) => state.listed.extend(Host::of(peer)),
            Event::InitDone => {
                if state.waits_after_list(own_node) {
                    state.awaited.append(&mut state.listed);
                    state.awaited.retain(|_, host| host.node != own_node);
                    state.since = Some(Instant::now());
                }
                state.silent = std::mem::take(&mut state.still_silent);
                state.is_due = false;
                state.has_listed = true;
            }
            // A witness wrote these, and may not know of the restore.
            Event::Apply(peer) | Event::Delete(peer) if peer.advert.is_none() => {}
            Event::Apply(peer) if peer.alive().is_none_or(|advert| advert.is_behind) => {}
            Event::Apply(peer) | Event::Delete(peer) => drop(state.awaited.remove(&peer.lease)),
        }
    }

    /// A node whose host has yet to renew. It is waited for no longer than it takes to count as gone.
    pub fn awaited_node(&self, provisioner: &str) -> Option<String> {
        let state = self.state();
        let host = state.awaited.values().find(|host| host.provisioner == provisioner);
        host.filter(|_| state.is_waiting()).map(|host| host.node.clone())
    }

    /// Whether a watch of peers that begins now must bring their quiet renewals too.
    pub fn are_needed(&self, own_node: &str) -> bool {
        let state = self.state();
        state.waits_after_list(own_node) || state.is_waiting()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::objects::Lease;

    fn peer(node: &str, is_behind: bool) -> Peer {
        let advert = Advert { node: node.into(), provisioner: "p".into(), is_behind, ..Default::default() };
        serde_json::from_value::<Lease>(advert.lease()).unwrap().into()
    }

    fn list(renewals: &Renewals, nodes: &[&str]) {
        let rows = nodes.iter().map(|node| Event::InitApply(peer(node, false)));
        [Event::Init]
            .into_iter()
            .chain(rows)
            .chain([Event::InitDone])
            .for_each(|mut event| renewals.observe("me", &mut event));
    }

    #[test]
    fn a_clean_start_and_a_reload_wait_for_nobody() {
        let renewals = Renewals::default();
        list(&renewals, &["a"]);
        list(&renewals, &["a", "me"]);
        assert_eq!(renewals.awaited_node("p"), None);
        assert!(!renewals.are_needed("me"));
    }

    #[test]
    fn a_host_that_a_backup_calls_silent_is_awaited_only_at_the_start() {
        let renewals = Renewals::default();
        let list_with_silent_peer = || {
            let rows = [peer("me", false), Peer { is_silent: true, ..peer("a", false) }].map(Event::InitApply);
            let events = [Event::Init].into_iter().chain(rows).chain([Event::InitDone]);
            events.for_each(|mut event| renewals.observe("me", &mut event));
        };
        list_with_silent_peer();
        assert_eq!(renewals.awaited_node("p").as_deref(), Some("a"));

        renewals.state().since = Some(Instant::now() - Advert::DURATION);
        renewals.expect(&[]);
        list_with_silent_peer();
        assert_eq!(renewals.awaited_node("p"), None);
    }

    #[test]
    fn what_a_witness_writes_is_no_renewal() {
        let renewals = Renewals::default();
        list(&renewals, &["a", "me"]);

        renewals.observe("me", &mut Event::Apply(Peer { is_silent: true, ..peer("a", false) }));
        renewals.observe("me", &mut Event::Apply(Peer { advert: None, ..peer("a", false) }));
        renewals.observe("me", &mut Event::Delete(Peer { advert: None, ..peer("a", false) }));

        assert_eq!(renewals.awaited_node("p").as_deref(), Some("a"));
        assert!(renewals.are_needed("me"));
    }

    #[test]
    fn a_peer_is_awaited_though_the_backup_lacks_it_and_until_it_has_caught_up() {
        let renewals = Renewals::default();
        list(&renewals, &[]);
        renewals.expect(&[peer("newcomer", false).into()]);
        list(&renewals, &["me", "old"]);

        renewals.observe("me", &mut Event::Apply(peer("old", false)));
        renewals.observe("me", &mut Event::Apply(peer("newcomer", true)));
        assert_eq!(renewals.awaited_node("p").as_deref(), Some("newcomer"));
        assert_eq!(renewals.awaited_node("another provisioner"), None);

        renewals.observe("me", &mut Event::Apply(peer("newcomer", false)));
        assert_eq!(renewals.awaited_node("p"), None);
    }
}
