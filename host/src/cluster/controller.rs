//! Ties watches, backends and workers together.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::core::v1::{self, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::runtime::watcher;
use kube::{Api, Client};
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{Instrument, info, info_span, warn};

use super::api::Live;
use super::cache::Cache;
use super::duty::Duty;
use super::events::Recorder;
use super::objects::{Claim, Class, Node, Pv, volume_name};
use super::queue::{Key, Queue, Urgency};
use super::task;
use crate::runtime::Backends;

/// How long work under way may hold up the handover of a Lease, and then the exit. The two fit in
/// a pod's default 30 s. What is cut short is resumed from its mark.
const LEASE_GRACE: Duration = Duration::from_secs(2);
const EXIT_GRACE: Duration = Duration::from_secs(20);

pub struct Controller {
    pub(super) node_name: String,
    pub(super) live: Live,
    pub(super) cache: Cache,
    pub(super) events: Recorder,
    pub(super) cluster_uid: OnceCell<String>,
    pub(super) leases: TaskTracker,
    /// By provisioner name.
    duties: watch::Sender<BTreeMap<String, Arc<Duty>>>,
    queue: Queue,
    workers: TaskTracker,
    stop: CancellationToken,
}

impl Controller {
    pub fn new(client: Client, node: &str, stop: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            node_name: node.into(),
            events: Recorder::new(client.clone(), node),
            live: Live { client },
            cache: Cache::default(),
            cluster_uid: OnceCell::new(),
            leases: TaskTracker::new(),
            duties: Default::default(),
            queue: Queue::default(),
            workers: TaskTracker::new(),
            stop,
        })
    }

    /// Whether the host takes work, and a report for people. A backend's trouble does not make the
    /// host unready, since the others still serve.
    pub fn readiness(&self) -> (bool, String) {
        if self.stop.is_cancelled() {
            return (false, "stopping\n".into());
        }
        if !self.cache.is_synced() {
            return (false, "waiting for the API server\n".into());
        }
        let line = |duty: &Arc<Duty>| {
            let state = duty.post().map_or("starting".into(), |post| match post.check_able() {
                Ok(()) if post.fence.is_open() => "serving".into(),
                Ok(()) => "standing by".into(),
                Err(error) => error.message,
            });
            format!("{}: {state}\n", duty.backend.borrow().config.name)
        };
        (true, std::iter::once("ok\n".into()).chain(self.duties.borrow().values().map(line)).collect())
    }

    /// Serves until `stop` fires, and then winds down.
    pub async fn run(self: Arc<Self>, mut backends: watch::Receiver<Backends>) {
        let mut running = BTreeMap::new();
        let mut watches: Option<(BTreeSet<String>, AbortOnDropHandle<()>)> = None;
        while !self.stop.is_cancelled() {
            let current = backends.borrow_and_update().clone();
            let served: BTreeSet<String> = current.keys().cloned().collect();
            if watches.as_ref().is_none_or(|(watched, _)| *watched != served) {
                // The cache keeps only what is served, so it has to be filled again.
                if let Some((_, old)) = watches.take() {
                    old.abort();
                    let _ = old.await;
                }
                self.cache.invalidate();
                watches = Some((served.clone(), AbortOnDropHandle::new(tokio::spawn(self.clone().watch(served)))));
            }
            self.assign(current, &mut running);
            tokio::select! {
                Ok(()) = backends.changed() => {}
                () = sleep(Duration::from_mins(1)) => self.events.expire(),
                () = self.stop.cancelled() => {}
            }
        }
        info!("stopping, once the work under way is done");
        self.workers.close();
        let _ = timeout(LEASE_GRACE, self.workers.wait()).await;
        drop(running);
        self.leases.close();
        if timeout(EXIT_GRACE, futures::future::join(self.workers.wait(), self.leases.wait())).await.is_err() {
            warn!("some work is unfinished, and will be resumed at the next start");
        }
    }

    fn assign(self: &Arc<Self>, backends: Backends, running: &mut BTreeMap<String, AbortOnDropHandle<()>>) {
        running.retain(|provisioner, _| backends.contains_key(provisioner));
        self.duties.send_modify(|duties| {
            duties.retain(|provisioner, _| backends.contains_key(provisioner));
            for (provisioner, backend) in backends {
                if let Some(duty) = duties.get(&provisioner) {
                    duty.backend.send_if_modified(|old| !Arc::ptr_eq(&std::mem::replace(old, backend), old));
                    continue;
                }
                let span = info_span!("backend", provisioner);
                let (duty, controller) = (Arc::new(Duty::new(backend)), self.clone());
                duties.insert(provisioner.clone(), duty.clone());
                let task = tokio::spawn(async move { duty.run(&controller).await }.instrument(span));
                running.insert(provisioner, AbortOnDropHandle::new(task));
            }
        });
    }

    async fn watch(self: Arc<Self>, served: BTreeSet<String>) {
        let (client, all) = (|| self.live.client.clone(), watcher::Config::default);
        let keep_claim = |claim: &Claim| {
            let is_ours = claim.is_waiting() && served.contains(&claim.wish.provisioner);
            (volume_name(&claim.id.uid), is_ours || claim.is_resizing())
        };
        let claims =
            self.cache.claims.follow(Api::<PersistentVolumeClaim>::all(client()), all(), keep_claim, |old, new| {
                // Our own writes to a claim's status must not cut its backoff short.
                let is_same_wish = old.zip(new).is_some_and(|(old, new)| old.wish == new.wish);
                let urgency = if is_same_wish { Urgency::InTurn } else { Urgency::Now };
                old.into_iter().chain(new).for_each(|claim| self.enqueue_claim(claim, urgency));
            });
        let keep_pv = |pv: &Pv| {
            let node = pv.record.as_ref().ok().and_then(|record| record.node.as_ref());
            (pv.name.clone(), served.contains(&pv.provisioner) && node.is_none_or(|node| *node == self.node_name))
        };
        let pvs = self.cache.pvs.follow(Api::<PersistentVolume>::all(client()), all(), keep_pv, |old, new| {
            new.or(old).into_iter().for_each(|pv| self.enqueue(Key::new(&pv.provisioner, &pv.name), Urgency::Now));
        });
        let keep_class = |class: &Class| (class.name.clone(), served.contains(&class.provisioner));
        let classes = self.cache.classes.follow(Api::<StorageClass>::all(client()), all(), keep_class, |_, new| {
            self.enqueue_waiting(|claim| new.is_some_and(|class| class.name == claim.wish.class));
        });
        let this_node = all().fields(&format!("metadata.name={}", self.node_name));
        let keep_node = |node: &Node| (node.name.clone(), true);
        let nodes = self.cache.nodes.follow(Api::<v1::Node>::all(client()), this_node, keep_node, |_, _| {
            self.enqueue_waiting(|_| true);
        });
        tokio::join!(claims, pvs, classes, nodes);
    }

    pub(super) fn node(&self) -> Arc<Node> {
        self.cache.nodes.get(&self.node_name).unwrap_or_else(|| Arc::new(Node::unregistered(&self.node_name)))
    }

    fn enqueue_claim(self: &Arc<Self>, claim: &Claim, urgency: Urgency) {
        let key = match &claim.volume {
            Some(volume) => self.cache.pvs.get(volume).map(|pv| Key::new(&pv.provisioner, volume)),
            None => Some(Key::new(&claim.wish.provisioner, &volume_name(&claim.id.uid))),
        };
        key.into_iter().for_each(|key| self.enqueue(key, urgency));
    }

    fn enqueue_waiting(self: &Arc<Self>, is_affected: impl Fn(&Claim) -> bool) {
        for claim in self.cache.claims.all().iter().filter(|claim| claim.is_waiting() && is_affected(claim)) {
            self.enqueue_claim(claim, Urgency::Now);
        }
    }

    pub(super) fn enqueue_all(self: &Arc<Self>, provisioner: &str, urgency: Urgency) {
        for claim in self.cache.claims.all().iter().filter(|claim| claim.wish.provisioner == provisioner) {
            self.enqueue_claim(claim, urgency);
        }
        for pv in self.cache.pvs.all().iter().filter(|pv| pv.provisioner == provisioner) {
            self.enqueue(Key::new(provisioner, &pv.name), urgency);
        }
    }

    pub(super) fn enqueue(self: &Arc<Self>, key: Key, urgency: Urgency) {
        if self.queue.add(&key, urgency) {
            let span = info_span!(parent: None, "volume", volume = key.volume, provisioner = key.provisioner);
            self.workers.spawn(self.clone().work(key).instrument(span));
        }
    }

    /// The one worker of a volume, for as long as the volume needs one.
    async fn work(self: Arc<Self>, key: Key) {
        let mut failures = 0u32;
        loop {
            let turn = async {
                self.cache.synced().await;
                let duty = self.duties.borrow().get(&key.provisioner).cloned()?;
                let slot = duty.post()?.slots.clone().acquire_owned().await;
                Some((duty, slot))
            };
            let Some(turn) = self.stop.run_until_cancelled(turn).await else { return };
            let hurry = self.queue.begin(&key);
            let mut backoff = None;
            if let Some((duty, _slot)) = turn {
                let attempt = Box::pin(task::attempt(&self, &duty, &key.volume, failures));
                if !AssertUnwindSafe(attempt).catch_unwind().await.unwrap_or(false) {
                    backoff = Some(duty.backend.borrow().settings.backoff);
                }
            }
            match backoff {
                Some(backoff) => {
                    failures = failures.saturating_add(1);
                    self.stop.run_until_cancelled(timeout(backoff.after(failures), hurry.cancelled())).await;
                }
                None if self.queue.finish(&key) => return,
                None => failures = 0,
            }
        }
    }
}
