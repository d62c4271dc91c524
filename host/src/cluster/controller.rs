//! Runs the host: starts the watches and a supervisor for each backend, and winds them down.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{Instrument, info, info_span, warn};

use super::backend_state::BackendState;
use super::context::Context;
use super::workers::Workers;
use super::{gauges, supervisor, watches};
use crate::backend::{Backends, Plan};

/// How long work under way may hold up the handover of a Lease, and then the exit. The two fit in
/// a pod's default 30 s. What is cut short is resumed from its mark.
const LEASE_GRACE: Duration = Duration::from_secs(2);
const EXIT_GRACE: Duration = Duration::from_secs(20);

pub struct Controller {
    context: Arc<Context>,
    workers: Arc<Workers>,
    /// The tasks that give this host's Leases up when it stops.
    leases: TaskTracker,
    stop: CancellationToken,
}

impl Controller {
    pub fn new(context: Arc<Context>, stop: CancellationToken) -> Arc<Self> {
        let workers = Arc::new(Workers::new(context.clone(), stop.clone()));
        Arc::new(Self { context, workers, leases: TaskTracker::new(), stop })
    }

    pub fn metrics(&self) -> String {
        gauges::scrape(&self.context, &self.workers.queue)
    }

    /// Whether the host takes work, and a report for people. A backend's trouble does not make the
    /// host unready, since the others still serve.
    pub fn readiness(&self) -> (bool, String) {
        if self.stop.is_cancelled() {
            return (false, "stopping\n".into());
        }
        if let Err(error) = self.context.check_hearing() {
            return (false, format!("{error}\n"));
        }
        if !self.context.cache.is_synced() {
            return (false, "waiting for the API server\n".into());
        }
        let line = |state: &Arc<BackendState>| {
            let report = state.status().map_or("starting".into(), |status| {
                match self.context.check_takes_claims(&status).and_then(|()| self.context.check_caught_up(&status)) {
                    Ok(()) if status.fence.is_open() => "serving".into(),
                    Ok(()) => "standing by".into(),
                    Err(error) => error.message,
                }
            });
            format!("{}: {report}\n", state.backend.borrow().config.name)
        };
        (true, std::iter::once("ok\n".into()).chain(self.context.all_backends().iter().map(line)).collect())
    }

    /// Fails once a task has died.
    pub fn liveness(&self) -> Result<(), String> {
        self.context.vitals.check()
    }

    /// Serves until `stop` fires or a task dies, and then winds down.
    pub async fn run(self: Arc<Self>, mut plans: watch::Receiver<Plan>) {
        let mut running = BTreeMap::new();
        let mut watches: Option<(BTreeSet<String>, AbortOnDropHandle<()>)> = None;
        let controller = self.clone();
        let vitals = &self.context.vitals;
        let sender = async move { controller.context.events.send_deferred(&controller.stop).await };
        self.workers.tasks.spawn(vitals.guard("sender of events", sender));
        while !self.stop.is_cancelled() {
            let Plan { backends: current, resync, .. } = plans.borrow_and_update().clone();
            let served: BTreeSet<String> = current.values().map(|backend| backend.config.provisioner.clone()).collect();
            if watches.as_ref().is_none_or(|(watched, _)| *watched != served) {
                // The cache keeps only what is served, so it has to be filled again.
                if let Some((_, old)) = watches.take() {
                    old.abort();
                    let _ = old.await;
                    self.context.cache.invalidate("it has yet to list the cluster for its new config".into());
                }
                let task = vitals.guard("watches", watches::watch(self.workers.clone(), served.clone(), resync));
                watches = Some((served, AbortOnDropHandle::new(tokio::spawn(task))));
            }
            self.assign(current, &mut running);
            tokio::select! {
                changed = plans.changed() => if changed.is_err() {
                    vitals.note_death("reader of the config");
                },
                () = vitals.death() => self.stop.cancel(),
                () = sleep(Duration::from_mins(1)) => {
                    self.context.events.expire();
                    self.context.cache.expire();
                }
                () = self.stop.cancelled() => {}
            }
        }
        info!("stopping, once the work under way is done");
        self.workers.tasks.close();
        let _ = timeout(LEASE_GRACE, self.workers.tasks.wait()).await;
        drop(running);
        self.leases.close();
        if timeout(EXIT_GRACE, futures::future::join(self.workers.tasks.wait(), self.leases.wait())).await.is_err() {
            warn!("some work is unfinished, and will be resumed at the next start");
        }
    }

    fn assign(&self, wanted: Backends, running: &mut BTreeMap<String, AbortOnDropHandle<()>>) {
        running.retain(|name, _| wanted.contains_key(name));
        self.context.backends.send_modify(|backends| {
            backends.retain(|name, _| wanted.contains_key(name));
            for (name, backend) in wanted {
                if let Some(state) = backends.get(&name) {
                    state.backend.send_if_modified(|old| !Arc::ptr_eq(&std::mem::replace(old, backend), old));
                    continue;
                }
                let span = info_span!("backend", provisioner = name);
                let state = Arc::new(BackendState::new(backend));
                backends.insert(name.clone(), state.clone());
                let task = supervisor::supervise(self.workers.clone(), self.leases.clone(), state);
                let task = tokio::spawn(self.context.vitals.guard("supervisor", task).instrument(span));
                running.insert(name, AbortOnDropHandle::new(task));
            }
        });
    }
}
