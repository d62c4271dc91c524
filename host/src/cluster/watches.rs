//! Which objects the host watches, and which volume each change concerns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{self, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::Api;
use kube::runtime::watcher::Event;
use wharfinger_storage::model::request::ClaimRef;

use super::beat::sleep_about;
use super::context::Context;
use super::events::Note;
use super::listing::{Pauses, Query};
use super::objects::{Claim, Class, Lean, Node, Pv, claim_reference, volume_name};
use super::queue::Urgency;
use super::relocation;
use super::waiting_room;
use super::workers::Workers;
use super::{driver_watches, move_watch, old_data, peer_watch, witness};

/// After a round that has lasted this long, the next begins with the shortest pause.
const STEADY: Duration = Duration::from_secs(30);

/// Fills the cache with what concerns these provisioners, and queues the work that changes call for.
pub async fn watch(workers: Arc<Workers>, served: BTreeSet<String>, resync: Duration) {
    let (context, cache) = (&*workers.context, &workers.context.cache);
    let follow_for_ever = async {
        let (query, mut pauses) = (Query::all(resync), Pauses::default());
        loop {
            let (round, began) = (cache.round(), Instant::now());
            let end_doubt = async {
                cache.synced().await;
                cache.end_doubt();
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = cache.round_ends(round) => {}
                cause = follow_all(&workers, &served, &query) => cache.doubt(cause),
                never = end_doubt => never,
            }
            // Else a list each minute would be put off for so long that the host passed for deaf.
            if began.elapsed() > STEADY {
                pauses = Pauses::default();
            }
            pauses.wait().await;
        }
    };
    // Unlike `join!`, this polls only the one that an event is for.
    let all = FuturesUnordered::from_iter([
        follow_for_ever.boxed(),
        driver_watches::watch(&workers, resync).boxed(),
        move_watch::watch(&workers, resync).boxed(),
        tend_waiting_room(context).boxed(),
        peer_watch::notice_silent_peers(&workers).boxed(),
        witness::check_for_ever(context, &served).boxed(),
        warn_of_unserved(context, &served).boxed(),
        relocation::warn_for_ever(&workers.context).boxed(),
    ]);
    all.collect().await
}

/// Returns when any watch breaks, with the cause. What broke one may have fooled the others.
async fn follow_all(workers: &Arc<Workers>, served: &BTreeSet<String>, query: &Query) -> String {
    let context = &*workers.context;
    let wake_clones_of = |source: &ClaimRef| {
        let clones =
            context.cache.waiting_clones.of(source).into_iter().filter_map(|key| context.cache.claims.get(&key));
        clones.for_each(|clone| workers.enqueue_claim(&clone, Urgency::Now));
    };
    let (client, all) = (|| context.kube.client.clone(), || query.clone());
    let is_ours = |claim: &Claim| claim.is_waiting() && served.contains(&claim.spec.provisioner);
    let keep_claim = |claim: &Claim| {
        // Only a Bound claim is a source, though a tenant can put that finalizer on any.
        let is_source = claim.is_protected && claim.resize.is_some();
        let is_kept = context.cache.waiting_room.holds(&claim.id) || claim.is_resizing() || is_source;
        (volume_name(&claim.id.uid), is_kept)
    };
    let index_claim = |event: &mut Event<Claim>| {
        context.cache.waiting_room.observe(event, is_ours);
        if let Some(bound) = context.cache.bound_claims.observe(event) {
            wake_clones_of(&bound.id);
        }
    };
    let claims = context.cache.claims.follow_once(
        Api::<Lean<PersistentVolumeClaim>>::all(client()),
        all(),
        index_claim,
        keep_claim,
        |old, new| {
            context.cache.note_arrival(old, new);
            context.cache.waiting_clones.note(old, new);
            // Our own writes to a claim's status must not cut its backoff short.
            let is_same_spec = old.zip(new).is_some_and(|(old, new)| old.spec == new.spec);
            let urgency = if is_same_spec { Urgency::InTurn } else { Urgency::Now };
            old.into_iter().chain(new).for_each(|claim| workers.enqueue_claim(claim, urgency));
        },
    );
    let keep_pv = |pv: &Pv| {
        if let Some(claim) = pv.claim.as_ref().filter(|_| served.contains(&pv.provisioner)) {
            context.cache.note_served(&claim.uid);
        }
        let node = pv.node();
        let is_served = served.contains(&pv.provisioner)
            && (node.is_none_or(|node| *node == context.node_name) || pv.reserved_for.is_some());
        (pv.name.clone(), is_served || (node == Some(&context.node_name) && pv.orders_deletion()))
    };
    let index_pv = |event: &mut Event<Pv>| {
        context.cache.rewound.observe(event, &context.cache.pvs);
        old_data::observe(context, event);
    };
    let pvs = context.cache.pvs.follow_once(
        Api::<Lean<PersistentVolume>>::all(client()),
        all(),
        index_pv,
        keep_pv,
        |old, new| {
            context.cache.note_reservation(old, new);
            // The watch of claims may have been ahead of this one.
            let is_bound = |pv: &&Pv| pv.is_bound();
            if let Some(claim) = new.filter(is_bound).and_then(|pv| pv.claim.as_ref())
                && old.filter(is_bound).is_none()
                && context.cache.bound_claims.includes(&claim.namespace, &claim.name)
            {
                wake_clones_of(claim);
            }
            new.or(old).into_iter().for_each(|pv| workers.enqueue_for(&pv.provisioner, &pv.name, Urgency::Now));
        },
    );
    let keep_class = |class: &Class| (class.name.clone(), served.contains(&class.provisioner));
    let classes = context.cache.classes.follow_once(
        Api::<StorageClass>::all(client()),
        all(),
        |_| {},
        keep_class,
        |_, new| {
            workers.enqueue_waiting(|claim| new.is_some_and(|class| class.name == claim.spec.class), Urgency::Now);
        },
    );
    let this_node = all().fields(&format!("metadata.name={}", context.node_name));
    let keep_node = |node: &Node| (node.name.clone(), true);
    let nodes = context.cache.nodes.follow_once(
        Api::<v1::Node>::all(client()),
        this_node,
        |_| {},
        keep_node,
        |_, _| {
            // Its address is one of the things that a backend needs.
            context.backends.borrow().values().for_each(|state| state.recheck.notify_one());
            workers.enqueue_waiting(|_| true, Urgency::Now);
        },
    );
    let peers = peer_watch::follow(workers, served, query);
    let mut all =
        FuturesUnordered::from_iter([claims.boxed(), pvs.boxed(), classes.boxed(), nodes.boxed(), peers.boxed()]);
    all.select_next_some().await
}

/// Warns of the claims for which there was no room, and fetches them once there is.
async fn tend_waiting_room(context: &Context) {
    /// So that no tenant can keep the host listing.
    const BETWEEN_LISTS: Duration = Duration::from_secs(60);
    let (room, mut listed) = (&context.cache.waiting_room, None::<Instant>);
    loop {
        sleep_about(Duration::from_secs(2)).await;
        for (claim, provisioner) in room.take_untold() {
            let (about, message) = (claim_reference(&claim), &waiting_room::refusal());
            context.events.warning(Note { about, from: &provisioner, reason: "ProvisioningFailed", message }).await;
        }
        if room.wants_list() && listed.is_none_or(|time| time.elapsed() > BETWEEN_LISTS) {
            listed = Some(Instant::now());
            context.cache.invalidate("it has yet to list the claims that it had no room for".into());
        }
    }
}

/// A Released PV of this node's waits for ever if its backend has left the config.
async fn warn_of_unserved(context: &Context, served: &BTreeSet<String>) {
    loop {
        sleep_about(Duration::from_secs(15)).await;
        for pv in context.cache.pvs.filter(|pv| !served.contains(&pv.provisioner)) {
            // Another host on this node may serve it.
            let adverts = context.kube.adverts_of(&pv.provisioner).await;
            if adverts.is_ok_and(|adverts| adverts.iter().all(|advert| advert.node != context.node_name)) {
                let (node, provisioner) = (&context.node_name, &pv.provisioner);
                let message = &format!("no backend on node {node} serves {provisioner}: put it back into the config");
                context
                    .events
                    .warning(Note {
                        about: pv.reference(),
                        from: &pv.provisioner,
                        reason: "VolumeFailedDelete",
                        message,
                    })
                    .await;
            }
        }
    }
}
