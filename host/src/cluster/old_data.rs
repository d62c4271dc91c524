//! Holds back a claim whose data lies in a store, since the cluster has forgotten its volume.

use std::collections::HashSet;
use std::sync::Arc;

use kube::runtime::watcher::Event;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::{Access, Reading};

use super::backend_state::BackendState;
use super::cache::Reservation;
use super::context::Context;
use super::known_volumes::{Known, KnownVolumes};
use super::objects::{Advert, Awaited, Claim, LOCATION_LABEL, Pv, claim_digest};
use super::pv_index::{IndexedPv, PvIndex};
use super::verified_store::VerifiedStore;
use crate::backend::{Backend, conformance};

/// The list of known volumes is pruned when it has gained this many entries.
const PRUNE_AFTER: usize = 1000;

/// Takes in all that the watch of PVs brings.
pub fn observe(context: &Context, event: &Event<Pv>) {
    for state in context.backends.borrow().values() {
        match event {
            Event::Delete(pv) => state.index.note_deleted_pv(pv),
            Event::Apply(pv) | Event::InitApply(pv) => state.index.forget_deleted_pv(&pv.name),
            Event::InitDone => state.recheck.notify_one(),
            Event::Init => {}
        }
    }
    context.cache.all_pvs.observe(event);
}

/// Each new list of the PVs may show that the cluster has gone back in time.
pub fn is_survey_due(context: &Context, state: &BackendState) -> bool {
    state.index.surveyed_list() != context.cache.all_pvs.lists() || state.index.known_since_survey() >= PRUNE_AFTER
}

/// The claims for which the store has old data. `is_whole` says that no part of the store is missing.
pub async fn survey(
    context: &Context,
    state: &BackendState,
    store: &VerifiedStore,
    backend: &Backend,
    is_whole: bool,
) -> Result<Awaited> {
    let (pvs, list) = (&context.cache.all_pvs, context.cache.all_pvs.lists());
    if backend.features().is_forwarded() {
        state.index.note_survey(list);
        return Ok(Awaited::default());
    }
    let access = Access { ids: store.ids.clone(), backend: backend.config.clone(), fence: Fence::always_open() };
    let known_volumes = KnownVolumes::of(&context.kube, backend, &context.node_name);
    let known = known_volumes.read(&store.ids).await?;
    let marks = store.handle.marks(access.clone(), Reading::AfterHealthCheck, |_| true).await?;
    let is_own =
        |mark: &Mark| mark.cluster == store.cluster && (!store.is_node_bound || mark.host == context.node_name);
    let is_foreign = |mark: &&Mark| {
        mark.state == State::Published && mark.cluster != store.cluster && mark.cluster != conformance::CLUSTER
    };
    let mut claims: Vec<String> = marks.iter().filter(is_foreign).map(Mark::last_claim).collect();

    // An offer whose claim still waits is about to get its PV, and a PV that was seen to go is about to be noted.
    let is_doubtful = |mark: &&Mark| {
        let waits =
            mark.state == State::Offered && context.cache.claims.get(&mark.volume).is_some_and(|c| c.is_waiting());
        let is_noted = pvs.get(&mark.volume).is_none() && state.index.deleted_pv(&mark.volume).is_some();
        is_own(mark) && !waits && !is_noted && is_forgotten(mark, pvs, &known)
    };
    let doubtful: HashSet<String> = marks.iter().filter(is_doubtful).map(|mark| mark.volume.clone()).collect();
    for mark in marks.iter().filter(|mark| is_own(mark) && lacks_entry(mark, pvs, &known)) {
        known_volumes.add(&mark.store, &mark.volume, &mark.holder().claim.uid).await?;
    }
    if !doubtful.is_empty() {
        // A volume may have been made, retained or deleted meanwhile.
        // Each of those shows in one of these, in this order.
        let live = PvIndex::read(&context.kube, &format!("{LOCATION_LABEL}={}", store.location)).await?;
        let known = known_volumes.read(&store.ids).await?;
        let again = store.handle.marks(access, Reading::Fresh, move |mark| doubtful.contains(&mark.volume)).await?;
        claims.extend(again.iter().filter(|mark| is_forgotten(mark, &live, &known)).map(Mark::last_claim));
    }
    if is_whole {
        known_volumes.prune(&known, marks.iter().map(|mark| &*mark.volume)).await?;
    }
    state.index.note_survey(list);
    Ok(Awaited::new(claims.into_iter()))
}

/// Whether the cluster has gone back to before the volume went to its last claim.
fn is_forgotten(mark: &Mark, pvs: &PvIndex, known: &Known) -> bool {
    match (mark.state, pvs.get(&mark.volume)) {
        (State::Offered | State::Published, None) => known.has_lost(mark),
        (State::Published, Some(pv)) => pv.claim.is_some_and(|claim| known.is_behind(mark, &claim, pv.was_bound)),
        _ => false,
    }
}

/// A host of release 0.1.0 takes the finalizer off, and notes nothing.
fn lacks_entry(mark: &Mark, pvs: &PvIndex, known: &Known) -> bool {
    let is_needed = mark.is_tracked() || !mark.was_made_for(&mark.holder().claim.uid);
    let is_free = |pv: IndexedPv| !pv.has_finalizer && pv.claim.is_some_and(|claim| mark.is_held_by(&claim));
    mark.state == State::Published && is_needed && pvs.get(&mark.volume).is_some_and(is_free) && !known.has(mark)
}

/// An empty volume would look to the claim's pods as if their data were lost, and they would write on.
pub fn check_none_for(context: &Context, claim: &Claim) -> Result<()> {
    const OR_FRESH: &str = "For an empty volume, annotate the claim with wharfinger.dev/fresh=true";
    match context.cache.reservation(&claim.id.full_name()) {
        Some(Reservation::Open(pv)) => {
            return Err(Kind::Invalid.error(format!(
                "PV {pv} is reserved for this claim: if they do not bind, ask for its class and modes, and for no more \
                 than its size. {OR_FRESH}"
            )));
        }
        Some(Reservation::JustEnded) => return Err(Kind::Pending.error("the claim is being bound")),
        None => {}
    }
    let (digest, provisioner, mut keepers) = (claim_digest(claim.id.full_name()), &claim.spec.provisioner, Vec::new());
    let me = &context.node_name;
    for (name, state) in &context.backends_of(provisioner) {
        let status = state.status().ok_or_else(|| Kind::Pending.error("a backend's marks have not been read yet"))?;
        keepers.extend(status.awaited.includes(&digest).then(|| (me.clone(), Advert::lease_of(me, name))));
    }
    // Under cluster scope every host has the same store, so a silent one knows nothing more.
    for peer in context.cache.peers.filter(|peer| peer.keeper().is_some()) {
        let counts = |host: &&Arc<Advert>| {
            host.provisioner == *provisioner && (host.leadership.is_none() || peer.alive().is_some())
        };
        let keeper = peer.keeper().filter(|host| counts(host) && host.awaited.includes(&digest));
        keepers.extend(keeper.map(|host| (host.node.clone(), peer.lease.clone())));
    }
    keepers.into_iter().min().map_or(Ok(()), |(node, lease)| {
        Err(Kind::Invalid.error(format!(
            "node {node} has data that another cluster kept for a claim of this name, or that this one forgot when it \
             was restored: run `wharfinger recover` there, or if its host is gone for good, delete Lease {lease}. {OR_FRESH}"
        )))
    })
}
