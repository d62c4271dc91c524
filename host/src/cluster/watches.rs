//! Which objects the host watches, and which volume each change concerns.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::Api;

use super::cache;
use super::controller::Controller;
use super::events::Note;
use super::objects::{ADVERT_LABEL, Claim, Class, Lean, Node, Peer, Pv, advert_label, volume_name};
use super::queue::{Key, Urgency};

impl Controller {
    /// Fills the cache with what concerns these provisioners, and queues the work that changes call for.
    pub(super) async fn watch(self: Arc<Self>, served: BTreeSet<String>, resync: Duration) {
        let (client, all) = (|| self.kube.client.clone(), || cache::watch_config(resync));
        let keep_claim = |claim: &Claim| {
            let is_ours = claim.is_waiting() && served.contains(&claim.spec.provisioner);
            (volume_name(&claim.id.uid), is_ours || claim.is_resizing() || claim.is_protected)
        };
        let claims = self.cache.claims.follow(
            Api::<Lean<PersistentVolumeClaim>>::all(client()),
            all(),
            keep_claim,
            |old, new| {
                // Our own writes to a claim's status must not cut its backoff short.
                let is_same_spec = old.zip(new).is_some_and(|(old, new)| old.spec == new.spec);
                let urgency = if is_same_spec { Urgency::InTurn } else { Urgency::Now };
                old.into_iter().chain(new).for_each(|claim| self.enqueue_claim(claim, urgency));
            },
        );
        let keep_pv = |pv: &Pv| {
            if let Some(claim) = pv.claim.as_ref().filter(|_| served.contains(&pv.provisioner)) {
                self.cache.note_served(&claim.uid);
            }
            let node = pv.node();
            let is_served = served.contains(&pv.provisioner)
                && (node.is_none_or(|node| *node == self.node_name) || pv.reserved_for.is_some());
            (pv.name.clone(), is_served || (node == Some(&self.node_name) && pv.orders_deletion()))
        };
        let pvs = self.cache.pvs.follow(Api::<Lean<PersistentVolume>>::all(client()), all(), keep_pv, |old, new| {
            self.cache.note_reservation(old, new);
            new.or(old).into_iter().for_each(|pv| self.enqueue_for(&pv.provisioner, &pv.name, Urgency::Now));
        });
        let keep_class = |class: &Class| (class.name.clone(), served.contains(&class.provisioner));
        let classes = self.cache.classes.follow(Api::<StorageClass>::all(client()), all(), keep_class, |_, new| {
            self.enqueue_waiting(|claim| new.is_some_and(|class| class.name == claim.spec.class), Urgency::Now);
        });
        let this_node = all().fields(&format!("metadata.name={}", self.node_name));
        let keep_node = |node: &Node| (node.name.clone(), true);
        let nodes = self.cache.nodes.follow(Api::<v1::Node>::all(client()), this_node, keep_node, |_, _| {
            // Its address is one of the things that a backend needs.
            self.backends.borrow().values().for_each(|state| state.recheck.notify_one());
            self.enqueue_waiting(|_| true, Urgency::Now);
        });
        let labels: Vec<String> = served.iter().map(|provisioner| advert_label(provisioner)).collect();
        let theirs = all().labels(&format!("{ADVERT_LABEL} in ({})", labels.join(",")));
        let keep_peer = |peer: &Peer| (peer.lease.clone(), peer.advert.is_some() || peer.keeper.is_some());
        let peers =
            self.cache.peers.follow(Api::<Lease>::default_namespaced(client()), theirs, keep_peer, |old, new| {
                let awaits_otherwise =
                    old.and_then(|peer| peer.keeper.as_ref()) != new.and_then(|peer| peer.keeper.as_ref());
                if awaits_otherwise || old.and_then(Peer::alive) != new.and_then(Peer::alive) {
                    self.enqueue_waiting(|_| true, Urgency::InTurn);
                }
            });
        tokio::join!(claims, pvs, classes, nodes, peers, self.notice_silent_peers(), self.warn_of_unserved(&served));
    }

    /// A Released PV of this node's waits for ever if its backend has left the config.
    async fn warn_of_unserved(&self, served: &BTreeSet<String>) {
        loop {
            tokio::time::sleep(Duration::from_secs(15)).await;
            for pv in self.cache.pvs.all().iter().filter(|pv| !served.contains(&pv.provisioner)) {
                // Another host on this node may serve it.
                let adverts = self.kube.adverts_of(&pv.provisioner).await;
                if adverts.is_ok_and(|adverts| adverts.iter().all(|advert| advert.node != self.node_name)) {
                    let (node, provisioner) = (&self.node_name, &pv.provisioner);
                    let message =
                        &format!("no backend on node {node} serves {provisioner}: put it back into the config");
                    self.events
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
    async fn notice_silent_peers(self: &Arc<Self>) {
        let mut silent = BTreeSet::new();
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let now = self
                .cache
                .peers
                .all()
                .iter()
                .filter(|peer| peer.alive().is_none())
                .map(|peer| peer.lease.clone())
                .collect();
            if std::mem::replace(&mut silent, now) != silent {
                self.enqueue_waiting(|_| true, Urgency::InTurn);
            }
        }
    }

    fn enqueue_claim(self: &Arc<Self>, claim: &Claim, urgency: Urgency) {
        match &claim.volume {
            Some(volume) => {
                self.cache.pvs.get(volume).iter().for_each(|pv| self.enqueue_for(&pv.provisioner, volume, urgency))
            }
            None => self.enqueue_for(&claim.spec.provisioner, &volume_name(&claim.id.uid), urgency),
        }
    }

    /// Each backend of the provisioner sees for itself whether the volume is its own.
    fn enqueue_for(self: &Arc<Self>, provisioner: &str, volume: &str, urgency: Urgency) {
        for (key, _) in self.backends_of(provisioner) {
            self.enqueue(Key::new(&key, volume), urgency);
        }
    }

    fn enqueue_waiting(self: &Arc<Self>, is_affected: impl Fn(&Claim) -> bool, urgency: Urgency) {
        for claim in self.cache.claims.all().iter().filter(|claim| claim.is_waiting() && is_affected(claim)) {
            self.enqueue_claim(claim, urgency);
        }
    }

    pub(super) fn enqueue_all(self: &Arc<Self>, provisioner: &str, urgency: Urgency) {
        for claim in self.cache.claims.all().iter().filter(|claim| claim.spec.provisioner == provisioner) {
            self.enqueue_claim(claim, urgency);
        }
        for pv in self.cache.pvs.all().iter().filter(|pv| pv.provisioner == provisioner) {
            self.enqueue_for(provisioner, &pv.name, urgency);
        }
    }
}
