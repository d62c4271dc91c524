//! Ties watches, backends and workers together.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kube::Client;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{Instrument, info, info_span, warn};
use wharfinger_storage::fault;
use wharfinger_storage::model::node::NodeInfo;

use super::api::KubeApi;
use super::backend_state::BackendState;
use super::cache::Cache;
use super::events::Recorder;
use super::objects::Node;
use super::queue::{Key, Queue, Urgency};
use super::task::Next;
use super::{attached, supervisor, task};
use crate::runtime::{Backends, Plan};

/// How long work under way may hold up the handover of a Lease, and then the exit. The two fit in
/// a pod's default 30 s. What is cut short is resumed from its mark.
const LEASE_GRACE: Duration = Duration::from_secs(2);
const EXIT_GRACE: Duration = Duration::from_secs(20);

pub struct Controller {
    pub(super) node_name: String,
    pub(super) kube: KubeApi,
    pub(super) cache: Cache,
    pub(super) events: Recorder,
    pub(super) leases: TaskTracker,
    /// By `BackendConfig::key`.
    pub(super) backends: watch::Sender<BTreeMap<String, Arc<BackendState>>>,
    pub(super) queue: Queue,
    workers: TaskTracker,
    stop: CancellationToken,
}

impl Controller {
    pub fn new(client: Client, node: &str, stop: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            node_name: node.into(),
            events: Recorder::new(client.clone(), node),
            kube: KubeApi { client },
            cache: Cache::default(),
            leases: TaskTracker::new(),
            backends: Default::default(),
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
        let line = |state: &Arc<BackendState>| {
            let report = state.status().map_or("starting".into(), |status| match status.check_able() {
                Ok(()) if status.fence.is_open() => "serving".into(),
                Ok(()) => "standing by".into(),
                Err(error) => error.message,
            });
            format!("{}: {report}\n", state.backend.borrow().config.name)
        };
        (true, std::iter::once("ok\n".into()).chain(self.backends.borrow().values().map(line)).collect())
    }

    /// Serves until `stop` fires, and then winds down.
    pub async fn run(self: Arc<Self>, mut plans: watch::Receiver<Plan>) {
        let mut running = BTreeMap::new();
        let mut watches: Option<(BTreeSet<String>, AbortOnDropHandle<()>)> = None;
        let mut grower = None;
        let controller = self.clone();
        self.workers.spawn(async move { controller.events.send_deferred(&controller.stop).await });
        while !self.stop.is_cancelled() {
            let Plan { backends: current, grow_attached, resync } = plans.borrow_and_update().clone();
            let served: BTreeSet<String> = current.values().map(|backend| backend.config.provisioner.clone()).collect();
            if watches.as_ref().is_none_or(|(watched, _)| *watched != served) {
                // The cache keeps only what is served, so it has to be filled again.
                if let Some((_, old)) = watches.take() {
                    old.abort();
                    let _ = old.await;
                }
                self.cache.invalidate();
                watches =
                    Some((served.clone(), AbortOnDropHandle::new(tokio::spawn(self.clone().watch(served, resync)))));
            }
            self.assign(current, &mut running);
            let start_grower = || AbortOnDropHandle::new(tokio::spawn(attached::grow_for_ever(self.clone())));
            grower = grow_attached.then(|| grower.take().unwrap_or_else(start_grower));
            tokio::select! {
                Ok(()) = plans.changed() => {}
                () = sleep(Duration::from_mins(1)) => {
                    self.events.expire();
                    self.cache.expire();
                }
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

    fn assign(self: &Arc<Self>, wanted: Backends, running: &mut BTreeMap<String, AbortOnDropHandle<()>>) {
        running.retain(|name, _| wanted.contains_key(name));
        self.backends.send_modify(|backends| {
            backends.retain(|name, _| wanted.contains_key(name));
            for (name, backend) in wanted {
                if let Some(state) = backends.get(&name) {
                    state.backend.send_if_modified(|old| !Arc::ptr_eq(&std::mem::replace(old, backend), old));
                    continue;
                }
                let span = info_span!("backend", provisioner = name);
                let (state, controller) = (Arc::new(BackendState::new(backend)), self.clone());
                backends.insert(name.clone(), state.clone());
                let task = tokio::spawn(supervisor::supervise(controller, state).instrument(span));
                running.insert(name, AbortOnDropHandle::new(task));
            }
        });
    }

    pub(super) fn node_info(&self) -> NodeInfo {
        NodeInfo { address: self.node().address, namespace: self.kube.client.default_namespace().into() }
    }

    pub(super) fn node(&self) -> Arc<Node> {
        self.cache.nodes.get(&self.node_name).unwrap_or_else(|| Arc::new(Node::unregistered(&self.node_name)))
    }

    /// This host's backends of one provisioner.
    pub(super) fn backends_of(&self, provisioner: &str) -> Vec<(String, Arc<BackendState>)> {
        let backends = self.backends.borrow();
        let theirs = backends.iter().filter(|(_, state)| state.backend.borrow().config.provisioner == provisioner);
        theirs.map(|(name, state)| (name.clone(), state.clone())).collect()
    }

    pub(super) fn enqueue(self: &Arc<Self>, key: Key, urgency: Urgency) {
        if self.queue.add(&key, urgency) {
            let span = info_span!(parent: None, "volume", volume = key.volume, provisioner = key.backend);
            self.workers.spawn(self.clone().work(key).instrument(span));
        }
    }

    /// The one worker of a volume, for as long as the volume needs one.
    async fn work(self: Arc<Self>, key: Key) {
        let mut failures = 0u32;
        loop {
            let turn = async {
                self.cache.synced().await;
                let state = self.backends.borrow().get(&key.backend).cloned()?;
                let slot = state.status()?.slots.clone().acquire_owned().await;
                Some((state, slot))
            };
            let Some(turn) = self.stop.run_until_cancelled(turn).await else { return };
            let hurry = self.queue.begin(&key);
            let mut wait = None;
            if let Some((state, _slot)) = turn {
                let attempt =
                    Box::pin(fault::working_on(&key.volume, task::attempt(&self, &state, &key.volume, failures)));
                let next = AssertUnwindSafe(attempt).catch_unwind().await.unwrap_or(Next::BackOff);
                failures = if next == Next::Rest { 0 } else { failures.saturating_add(1) };
                let backoff = state.backend.borrow().settings.backoff.after(failures);
                wait = match next {
                    Next::Rest => None,
                    Next::Soon => Some(backoff.min(Duration::from_secs(3))),
                    Next::BackOff => Some(backoff),
                };
            }
            match wait {
                Some(wait) => {
                    self.stop.run_until_cancelled(timeout(wait, hurry.cancelled())).await;
                }
                None if self.queue.finish(&key) => return,
                None => {}
            }
        }
    }
}
