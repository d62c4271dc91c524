//! Watches the hosts' Leases for news, and queues the work that such news concerns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::runtime::watcher::Event;
use wharfinger_storage::model::csi::OriginKind;

use super::beat::sleep_about;
use super::listing::Query;
use super::objects::{
    ADVERT_LABEL, ADVERTISER_LABEL, Claim, DataSource, Lease, Peer, QUIET_LABEL, advert_label, volume_name,
};
use super::placement::Change;
use super::queue::Urgency;
use super::workers::Workers;

/// Returns when a watch breaks, with the cause.
pub async fn follow(workers: &Arc<Workers>, served: &BTreeSet<String>, query: &Query) -> String {
    let (context, cache) = (&workers.context, &workers.context.cache);
    let leases = || Api::<Lease>::default_namespaced(context.kube.client.clone());
    let provisioners: Vec<String> = served.iter().map(|provisioner| advert_label(provisioner)).collect();
    let all = format!("{ADVERT_LABEL} in ({})", provisioners.join(","));

    let own = query.clone().labels(&format!("{all},{ADVERTISER_LABEL}={}", advert_label(&context.node_name)));
    let own = cache.own_leases.follow_once(leases(), own, |_| {}, |own| (own.lease.clone(), true), |_, _| {});

    let news = query.clone().labels(&all).watch_labels({
        let context = context.clone();
        move || match context.cache.renewals.are_needed(&context.node_name) {
            true => all.clone(),
            false => format!("{all},!{QUIET_LABEL}"),
        }
    });
    let observe = |event: &mut Event<Peer>| {
        cache.renewals.observe(&context.node_name, event);
        *event = match std::mem::replace(event, Event::Init) {
            // It has only gone quiet, or else its witness will say so. A host that stops says so first.
            Event::Delete(peer) if peer.witnessed().is_some() => Event::Apply(peer),
            event @ (Event::Delete(_) | Event::Apply(_) | Event::Init | Event::InitApply(_) | Event::InitDone) => event,
        };
    };
    let keep = |peer: &Peer| (peer.lease.clone(), peer.alive().is_some() || peer.keeper().is_some());
    let peers = cache.peers.follow_once(leases(), news, observe, keep, |old, new| enqueue_moved(workers, old, new));
    tokio::select! {
        cause = own => cause,
        cause = peers => cause,
    }
}

/// Queues the waiting claims whose fate a change of a peer's Lease may alter.
fn enqueue_moved(workers: &Arc<Workers>, old: Option<&Peer>, new: Option<&Peer>) {
    let [awaited_before, awaited] = [old, new].map(|peer| Some(&peer?.keeper()?.awaited));
    let (old, new) = (old.and_then(Peer::alive), new.and_then(Peer::alive));
    if awaited_before == awaited && old == new {
        return;
    }
    if let Some(peer) = new.or(old).filter(|_| old.map(|old| &old.moves) != new.map(|new| &new.moves)) {
        workers.enqueue_moves(|found| [&found.from, &found.to].contains(&&peer.node), Urgency::Now);
    }
    let change = old.zip(new).filter(|_| awaited_before == awaited).map(|(old, new)| Change::new(old, new));
    let may_move = |claim: &Claim| {
        let lacks_source = matches!(&claim.spec.data_source, Some(DataSource::Copy(OriginKind::Claim, name))
            if !workers.context.cache.bound_claims.includes(&claim.id.namespace, name));
        change.as_ref().is_none_or(|change| change.may_move(&volume_name(&claim.id.uid), &claim.spec, lacks_source))
    };
    workers.enqueue_waiting(may_move, Urgency::InTurn);
}

/// A host of release 0.1.0 has no witness. If it dies there is no event, but its claims must move on.
pub async fn notice_silent_peers(workers: &Arc<Workers>) {
    let mut silent = BTreeSet::new();
    loop {
        sleep_about(Duration::from_secs(2)).await;
        let now = workers.context.cache.peers.filter(|peer| peer.alive().is_none());
        if std::mem::replace(&mut silent, now.iter().map(|peer| peer.lease.clone()).collect()) != silent {
            workers.enqueue_waiting(|_| true, Urgency::InTurn);
        }
    }
}
