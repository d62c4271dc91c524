//! Keeps one backend fit to serve: checks the node, holds the Leases, and resyncs the volumes.

mod advertising;
mod capacity;
mod clone_sources;
mod csi_tasks;
mod lease;
mod own_capacity;
mod snapshots;
mod standby;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{Instrument, debug, info, warn};
use wharfinger_storage::exports::iscsi;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::{Chaps, offline};

use self::advertising::advertise;
use self::csi_tasks::CsiTasks;
use self::lease::Lease;
use crate::backend::Backend;
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::beat::sleep_about;
use crate::cluster::context::Context;
use crate::cluster::csi::CsiState;
use crate::cluster::objects::{Advert, Awaited, Leadership, volume_name};
use crate::cluster::old_data;
use crate::cluster::queue::{Key, Urgency};
use crate::cluster::slots::Slots;
use crate::cluster::verified_store::{StoreVerifier, VerifiedStore};
use crate::cluster::workers::Workers;
use crate::metrics;

/// The least time that a full host is passed over, unless its room grows. Long enough for every host to have its turn.
const REFUSAL_LIFE: Duration = Duration::from_secs(20);

/// After this, each volume gets a worker of its own, so that one that hangs holds up no other.
const SWEEP_PATIENCE: Duration = Duration::from_secs(30);

/// At the start, which may be a boot. An API server that is up has mostly answered by then.
const OFFLINE_AFTER: Duration = Duration::from_secs(2);

const PROBE_AFTER: Duration = Duration::from_secs(5);

/// For this long, a host whose reads fail while it catches up is only behind. Then it says that it cannot serve.
const API_PATIENCE: Duration = Duration::from_secs(10);
const API_RETRY_AFTER: Duration = Duration::from_secs(1);

pub async fn supervise(workers: Arc<Workers>, leases: TaskTracker, state: Arc<BackendState>) {
    let context = workers.context.clone();
    let end = CancellationToken::new();
    let advertiser = advertise(context.clone(), state.clone(), end.clone());
    leases.spawn(context.vitals.guard("advertiser", advertiser).in_current_span());
    let _end_when_dropped = end.drop_guard();
    let releaser = context
        .vitals
        .guard("releaser of clone sources", clone_sources::release_for_ever(context.clone(), state.clone()));
    let _releaser = AbortOnDropHandle::new(tokio::spawn(releaser.in_current_span()));
    let reporter =
        context.vitals.guard("reporter of room", own_capacity::report_for_ever(context.clone(), state.clone()));
    let _reporter = AbortOnDropHandle::new(tokio::spawn(reporter.in_current_span()));
    let mut backends = state.backend.subscribe();
    let mut supervisor = Supervisor {
        context: context.clone(),
        workers,
        leases,
        state: state.clone(),
        lease: None,
        csi_tasks: None,
        verifier: StoreVerifier::default(),
        api_fails_since: None,
        has_tidied: AtomicBool::new(false),
    };
    loop {
        let backend = backends.borrow_and_update().clone();
        let round = context.cache.round();
        tokio::select! {
            () = supervisor.keep(backend, round) => {}
            _ = backends.changed() => {}
            () = context.cache.round_ends(round) => {
                supervisor.verifier.forget_cluster();
                supervisor.api_fails_since = None;
            }
            () = store_hangs(&state) => {}
        }
    }
}

/// Returns when a store that passes for sound stops answering. The next resync may be far off, or stuck in that store.
async fn store_hangs(state: &BackendState) {
    loop {
        sleep_about(PROBE_AFTER).await;
        let store = state.status().and_then(|status| status.store.clone().ok());
        if let Some(store) = store
            && store.handle.check_answers().await.is_err()
        {
            return;
        }
    }
}

/// What outlives a reload of the backend.
struct Supervisor {
    context: Arc<Context>,
    workers: Arc<Workers>,
    leases: TaskTracker,
    state: Arc<BackendState>,
    lease: Option<Lease>,
    csi_tasks: Option<CsiTasks>,
    verifier: StoreVerifier,
    api_fails_since: Option<Instant>,
    /// Whether nothing is left on the node from when this host, or an earlier one, had the Lease.
    has_tidied: AtomicBool,
}

impl Supervisor {
    async fn keep(&mut self, backend: Arc<Backend>, round: u64) {
        let (provisioner, settings) = (&backend.config.provisioner, &backend.settings);
        let campaign = || Lease::campaign(&self.context, &backend.config.key(), &self.leases);
        self.lease = (backend.scope() == Scope::Cluster).then(|| self.lease.take().unwrap_or_else(campaign));
        metrics::introduce(&backend.config);
        let (mut failures, mut resync_at) = (0u32, Instant::now());
        loop {
            self.wait_for_cluster(&backend).await;
            let lost_targets = iscsi::targets_are_lost(&backend.config.grants);
            let status = Arc::new(self.find_status(&backend, round).await);
            if self.stays_behind(&status) {
                sleep(API_RETRY_AFTER).await;
                continue;
            }
            let is_changed = self.set_status(&status);
            let mut is_healthy = status.store.is_ok() && status.health.is_ok();
            if is_changed || resync_at <= Instant::now() {
                let mut sweep = pin!(self.sweep(&status));
                let swept = match timeout(SWEEP_PATIENCE, &mut sweep).await {
                    Ok(swept) => swept,
                    Err(_) => {
                        self.workers.enqueue_all(provisioner, Urgency::InTurn);
                        sweep.await
                    }
                };
                let swept = swept.inspect_err(|error| warn!("{error}"));
                is_healthy &= swept.is_ok();
                self.workers.enqueue_all(provisioner, if is_changed { Urgency::Now } else { Urgency::InTurn });
                resync_at = Instant::now() + if swept.is_ok() { settings.resync } else { Duration::ZERO };
            }
            failures = if is_healthy { 0 } else { failures.saturating_add(1) };
            let retry_at = Instant::now() + settings.backoff.after(failures).min(settings.resync);
            // The pause gathers the requests of a burst into one.
            let asked = async { (self.state.recheck.notified().await, sleep(Duration::from_millis(200)).await) };
            tokio::select! {
                () = sleep_until(if is_healthy { resync_at } else { retry_at }) => {}
                () = lost_targets => resync_at = Instant::now(),
                _ = asked, if is_healthy => {}
                Some(Ok(())) = async { Some(self.lease.as_mut()?.leadership.changed().await) } => {}
            }
        }
    }

    /// Meanwhile the node's volumes are served from their marks.
    async fn wait_for_cluster(&self, backend: &Backend) {
        let serve_offline = async {
            sleep(if self.state.status().is_some() { API_PATIENCE } else { OFFLINE_AFTER }).await;
            let Some(store) = &backend.store else { return std::future::pending().await };
            offline::keep_serving(store, &backend.config, &backend.settings, &self.context.node_name).await
        };
        tokio::select! {
            () = self.context.cache.synced() => {}
            never = serve_offline => match never {},
        }
    }

    /// Whether to drop a status that only the API server has spoilt. No work is done by that of an earlier round.
    fn stays_behind(&mut self, found: &BackendStatus) -> bool {
        let Some(error) = found.api_failure() else {
            self.api_fails_since = None;
            return false;
        };
        let is_recent = self.api_fails_since.get_or_insert_with(Instant::now).elapsed() < API_PATIENCE;
        let stays = is_recent && self.state.status().is_none_or(|old| old.round != found.round);
        if stays {
            warn!("cannot catch up yet, and will try again: {error}");
        }
        stays
    }

    async fn find_status(&mut self, backend: &Arc<Backend>, round: u64) -> BackendStatus {
        let checked = backend.health().await;
        let (mut store, health, room, pools) = match backend.store().and_then(|handle| Ok((handle, checked?))) {
            Ok((handle, found)) => {
                let mut health = found.findings.into_iter().try_for_each(|finding| finding.result);
                if backend.config.grants.needs_node_address() {
                    health = health.and(self.context.node_info().address().map(drop));
                }
                (
                    self.verifier.verify(&self.context.kube, &self.context.node_name, backend, handle, found.ids).await,
                    health,
                    found.room,
                    found.pools,
                )
            }
            Err(error) => (Err(error), Ok(()), 0, Vec::new()),
        };
        let mut awaited = self.last_awaited(backend);
        let is_as_before =
            |old: Arc<BackendStatus>| old.store == store && old.health.is_ok() && Arc::ptr_eq(&old.backend, backend);
        if let Ok(found) = &store
            && (!awaited.is_empty()
                || !self.state.status().is_some_and(is_as_before)
                || old_data::is_survey_due(&self.context, &self.state))
        {
            match old_data::survey(&self.context, &self.state, found, backend, health.is_ok()).await {
                Ok(found) if health.is_ok() => awaited = found,
                // A volume group may be missing.
                Ok(found) => awaited = awaited.and(found),
                Err(error) => store = Err(error),
            }
        }
        let leadership = self.lease.as_mut().map_or(Leadership::Leading, |lease| *lease.leadership.borrow_and_update());
        let mut csi_state = None;
        if let Ok(found) = &store
            && leadership == Leadership::Leading
            && backend.features().is_forwarded()
        {
            match self.open_csi(backend, found).await {
                Ok(opened) => csi_state = Some(opened),
                Err(error) => store = Err(error),
            }
        }
        let concurrency = backend.config.limits.concurrency;
        let same_slots = self.state.status().filter(|old| old.backend.config.limits.concurrency == concurrency);
        BackendStatus {
            backend: backend.clone(),
            store,
            health,
            awaited,
            round,
            room,
            told_room: self.state.status().map_or(room, |old| Advert::room_to_tell(old.told_room, room)),
            pools,
            csi_state,
            leadership,
            fence: self.lease.as_ref().map_or_else(Fence::always_open, |lease| lease.fence.clone()),
            slots: same_slots.map_or_else(|| Arc::new(Slots::new(concurrency)), |old| old.slots.clone()),
        }
    }

    /// After a restart, what this host's Lease says, so that a failed health check frees no claim.
    fn last_awaited(&self, backend: &Backend) -> Awaited {
        let lease = || self.context.cache.peers.get(&Advert::lease_of(&self.context.node_name, &backend.config.key()));
        let from_lease = || Some(lease()?.keeper()?.awaited.clone());
        self.state.status().map(|status| status.awaited.clone()).or_else(from_lease).unwrap_or_default()
    }

    /// No worker gets the CSI state before the journal is known to be this host's.
    async fn open_csi(&mut self, backend: &Backend, store: &VerifiedStore) -> Result<Arc<CsiState>> {
        let driver = store.handle.driver(&store.ids).await?;
        let csi_tasks = self.csi_tasks.take().filter(|csi_tasks| csi_tasks.suits(&driver, store));
        let csi_tasks = csi_tasks.unwrap_or_else(|| CsiTasks::open(&self.workers, &self.state, &driver, store));
        let csi_state = self.csi_tasks.insert(csi_tasks).csi_state.clone();
        let fence = self.lease.as_ref().map_or_else(Fence::always_open, |lease| lease.fence.clone());
        if csi_state.journal.take_over(backend.config.limits.timeout, &fence).await? {
            csi_state.retained.distrust();
            csi_state.guard.recheck();
        }
        Ok(csi_state)
    }

    /// Returns whether more than the room has changed.
    fn set_status(&self, status: &Arc<BackendStatus>) -> bool {
        let (old, able) = (self.state.status(), status.check_able());
        if let Some(lease) = &self.lease {
            lease.is_able.send_replace(able.is_ok());
        }
        if old.as_ref().is_none_or(|old| old.check_able() != able) {
            match able {
                Ok(()) => info!("the backend is ready"),
                Err(error) if error.kind == Kind::Pending => {}
                Err(error) => warn!("the backend cannot serve: {error}"),
            }
        }
        if let Err(error) = self.context.check_node(status) {
            warn!("{error}");
        }
        let same = old.filter(|old| {
            Arc::ptr_eq(&old.backend, &status.backend)
                && (&old.store, &old.health, old.leadership) == (&status.store, &status.health, status.leadership)
                && (&old.awaited, old.round) == (&status.awaited, status.round)
        });
        let has_more_room = same.as_ref().is_none_or(|old| status.room > old.room);
        self.state.index.forgive(if has_more_room { Duration::ZERO } else { REFUSAL_LIFE });
        self.state.set_status(status.clone());
        same.is_none()
    }

    /// Repairs drift, and finds the work that only the marks know of.
    async fn sweep(&self, status: &BackendStatus) -> Result<()> {
        let (Ok(store), Leadership::Leading) = (&status.store, status.leadership) else {
            self.state.last_sweep.send_replace(Vec::new());
            if let (Ok(store), false) = (&status.store, self.has_tidied.load(Ordering::Relaxed)) {
                standby::leave_targets(status, store, &self.context.node_name).await?;
                self.has_tidied.store(true, Ordering::Relaxed);
            }
            return Ok(());
        };
        self.has_tidied.store(false, Ordering::Relaxed);
        let config = &status.backend.config;
        for intent in status.csi_state.iter().flat_map(|csi_state| csi_state.journal.marks()) {
            self.workers
                .enqueue(Key::new(&config.provisioner, &volume_name(&intent.request.claim.uid)), Urgency::InTurn);
        }
        offline::prepare(config, &store.cluster, &self.context.node_name).await;
        let chaps = match config.grants.iscsi {
            Some(_) => self.context.kube.chaps(&self.context.node_name).await?,
            None => Chaps::new(),
        };
        let node = self.context.node_name.clone();
        let swept = store.handle.sweep(status.access(store), store.cluster.clone(), node, chaps).await?;
        self.state.index.absorb(&swept);
        snapshots::enqueue_doubtful(&self.workers, &self.state, status, store, &swept);
        for mark in swept.iter().filter(|mark| mark.is_for_a_host() && !mark.is_sound) {
            self.workers.enqueue(Key::new(&config.key(), &mark.volume), Urgency::InTurn);
        }
        self.state.last_sweep.send_replace(swept);
        debug!("resynced");
        Ok(())
    }
}
