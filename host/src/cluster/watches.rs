//! Which objects the host watches, and which volume each change concerns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{self, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::Api;

use super::cache;
use super::context::Context;
use super::events::Note;
use super::objects::{ADVERT_LABEL, Claim, Class, Lean, Node, Peer, Pv, advert_label, volume_name};
use super::queue::Urgency;
use super::workers::Workers;

/// Fills the cache with what concerns these provisioners, and queues the work that changes call for.
pub async fn watch(workers: Arc<Workers>, served: BTreeSet<String>, resync: Duration) {
    let context = &*workers.context;
    let (client, all) = (|| context.kube.client.clone(), || cache::watch_config(resync));
    let keep_claim = |claim: &Claim| {
        let is_ours = claim.is_waiting() && served.contains(&claim.spec.provisioner);
        (volume_name(&claim.id.uid), is_ours || claim.is_resizing() || claim.is_protected)
    };
    let claims = context.cache.claims.follow(
        Api::<Lean<PersistentVolumeClaim>>::all(client()),
        all(),
        keep_claim,
        |old, new| {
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
    let pvs = context.cache.pvs.follow(Api::<Lean<PersistentVolume>>::all(client()), all(), keep_pv, |old, new| {
        context.cache.note_reservation(old, new);
        new.or(old).into_iter().for_each(|pv| workers.enqueue_for(&pv.provisioner, &pv.name, Urgency::Now));
    });
    let keep_class = |class: &Class| (class.name.clone(), served.contains(&class.provisioner));
    let classes = context.cache.classes.follow(Api::<StorageClass>::all(client()), all(), keep_class, |_, new| {
        workers.enqueue_waiting(|claim| new.is_some_and(|class| class.name == claim.spec.class), Urgency::Now);
    });
    let this_node = all().fields(&format!("metadata.name={}", context.node_name));
    let keep_node = |node: &Node| (node.name.clone(), true);
    let nodes = context.cache.nodes.follow(Api::<v1::Node>::all(client()), this_node, keep_node, |_, _| {
        // Its address is one of the things that a backend needs.
        context.backends.borrow().values().for_each(|state| state.recheck.notify_one());
        workers.enqueue_waiting(|_| true, Urgency::Now);
    });
    let labels: Vec<String> = served.iter().map(|provisioner| advert_label(provisioner)).collect();
    let theirs = all().labels(&format!("{ADVERT_LABEL} in ({})", labels.join(",")));
    let keep_peer = |peer: &Peer| (peer.lease.clone(), peer.advert.is_some() || peer.keeper.is_some());
    let peers =
        context.cache.peers.follow(Api::<Lease>::default_namespaced(client()), theirs, keep_peer, |old, new| {
            let awaits_otherwise =
                old.and_then(|peer| peer.keeper.as_ref()) != new.and_then(|peer| peer.keeper.as_ref());
            if awaits_otherwise || old.and_then(Peer::alive) != new.and_then(Peer::alive) {
                workers.enqueue_waiting(|_| true, Urgency::InTurn);
            }
        });
    tokio::join!(claims, pvs, classes, nodes, peers, notice_silent_peers(&workers), warn_of_unserved(context, &served));
}

/// A Released PV of this node's waits for ever if its backend has left the config.
async fn warn_of_unserved(context: &Context, served: &BTreeSet<String>) {
    loop {
        tokio::time::sleep(Duration::from_secs(15)).await;
        for pv in context.cache.pvs.all().iter().filter(|pv| !served.contains(&pv.provisioner)) {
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

/// A host that dies sends no event, but its claims must move on.
async fn notice_silent_peers(workers: &Arc<Workers>) {
    let context = &workers.context;
    let mut silent = BTreeSet::new();
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let now = context
            .cache
            .peers
            .all()
            .iter()
            .filter(|peer| peer.alive().is_none())
            .map(|peer| peer.lease.clone())
            .collect();
        if std::mem::replace(&mut silent, now) != silent {
            workers.enqueue_waiting(|_| true, Urgency::InTurn);
        }
    }
}
