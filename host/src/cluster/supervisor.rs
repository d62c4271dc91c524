//! Keeps one backend fit to serve: checks the node, holds the Leases, and resyncs the volumes.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, info, warn};

use super::advertising::advertise;
use super::controller::Controller;
use super::csi::{Desk, Office};
use super::duty::{Duty, Post};
use super::lease::{Lease, Standing};
use super::objects::{Advert, Awaited, volume_name};
use super::origins;
use super::queue::{Key, Urgency};
use super::stores::{Site, Surveyor};
use crate::capabilities::{Access, Chaps};
use crate::metrics;
use crate::model::description::Scope;
use crate::model::error::{Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::{Mark, State};
use crate::runtime::{Backend, conformance};

/// The least time that a full host is passed over, unless its room grows. Long enough for every host to have its turn.
const REFUSAL_LIFE: Duration = Duration::from_secs(20);

/// After this, each volume gets a worker of its own, so that one that hangs holds up no other.
const SWEEP_PATIENCE: Duration = Duration::from_secs(30);

pub async fn supervise(controller: Arc<Controller>, duty: Arc<Duty>) {
    let end = CancellationToken::new();
    controller.leases.spawn(advertise(controller.clone(), duty.clone(), end.clone()).in_current_span());
    let _end_when_dropped = end.drop_guard();
    let _origins = AbortOnDropHandle::new(tokio::spawn(
        origins::release_for_ever(controller.clone(), duty.clone()).in_current_span(),
    ));
    let mut backends = duty.backend.subscribe();
    let mut supervisor = Supervisor { controller, duty, lease: None, office: None, surveyor: Surveyor::default() };
    loop {
        let backend = backends.borrow_and_update().clone();
        tokio::select! {
            () = supervisor.keep(backend) => {}
            _ = backends.changed() => {}
        }
    }
}

async fn awaited_in(site: &Site, backend: &Backend) -> Result<Awaited> {
    let access = Access { ids: site.ids.clone(), backend: backend.config.clone(), fence: Fence::always_open() };
    let known = [site.cluster.clone(), conformance::CLUSTER.into()];
    let marks = site
        .store
        .surveyed_marks(access, move |mark| mark.state == State::Published && !known.contains(&mark.cluster))
        .await?;
    Ok(Awaited::new(marks.iter().map(Mark::last_claim)))
}

/// What outlives a reload of the backend.
struct Supervisor {
    controller: Arc<Controller>,
    duty: Arc<Duty>,
    lease: Option<Lease>,
    office: Option<Office>,
    surveyor: Surveyor,
}

impl Supervisor {
    async fn keep(&mut self, backend: Arc<Backend>) {
        let Controller { live, node_name, leases, .. } = &*self.controller;
        let (provisioner, settings) = (&backend.config.provisioner, &backend.settings);
        let campaign = || Lease::campaign(live.client.clone(), node_name, &backend.config.duty(), leases);
        self.lease = (backend.scope() == Scope::Cluster).then(|| self.lease.take().unwrap_or_else(campaign));
        metrics::introduce(&backend.config);
        let (mut failures, mut resync_at) = (0u32, Instant::now());
        loop {
            self.controller.cache.synced().await;
            let post = Arc::new(self.survey(&backend).await);
            let is_changed = self.publish(&post);
            let mut is_healthy = post.site.is_ok() && post.health.is_ok();
            if is_changed || resync_at <= Instant::now() {
                let mut sweep = pin!(self.sweep(&post));
                let swept = match timeout(SWEEP_PATIENCE, &mut sweep).await {
                    Ok(swept) => swept,
                    Err(_) => {
                        self.controller.enqueue_all(provisioner, Urgency::InTurn);
                        sweep.await
                    }
                };
                let swept = swept.inspect_err(|error| warn!("{error}"));
                is_healthy &= swept.is_ok();
                self.controller.enqueue_all(provisioner, if is_changed { Urgency::Now } else { Urgency::InTurn });
                resync_at = Instant::now() + if swept.is_ok() { settings.resync } else { Duration::ZERO };
            }
            failures = if is_healthy { 0 } else { failures.saturating_add(1) };
            let retry_at = Instant::now() + settings.backoff.after(failures).min(settings.resync);
            // The pause gathers the doubts of a burst into one.
            let doubted = async { (self.duty.doubt.notified().await, sleep(Duration::from_millis(200)).await) };
            tokio::select! {
                () = sleep_until(if is_healthy { resync_at } else { retry_at }) => {}
                _ = doubted, if is_healthy => {}
                Some(Ok(())) = async { Some(self.lease.as_mut()?.standing.changed().await) } => {}
            }
        }
    }

    async fn survey(&mut self, backend: &Arc<Backend>) -> Post {
        let (mut site, health, room, pools) = match backend.store() {
            Ok(store) => {
                let survey = store.survey(&backend.config).await;
                let mut health = survey.findings.into_iter().try_for_each(|finding| finding.result);
                if backend.config.grants.needs_node_address() {
                    health = health.and(self.controller.surroundings().address().map(drop));
                }
                (
                    self.surveyor
                        .site(&self.controller.live, &self.controller.node_name, backend, store, survey.ids)
                        .await,
                    health,
                    survey.room,
                    survey.pools,
                )
            }
            Err(error) => (Err(error), Ok(()), 0, Vec::new()),
        };
        let mut awaited = self.last_awaited(backend);
        let is_as_before =
            |old: Arc<Post>| old.site == site && old.health.is_ok() && Arc::ptr_eq(&old.backend, backend);
        if let Ok(found) = &site
            && (!awaited.is_empty() || !self.duty.post().is_some_and(is_as_before))
        {
            match awaited_in(found, backend).await {
                Ok(found) if health.is_ok() => awaited = found,
                // A volume group may be missing.
                Ok(found) => awaited = awaited.and(found),
                Err(error) => site = Err(error),
            }
        }
        let standing = self.lease.as_mut().map_or(Standing::Leading, |lease| *lease.standing.borrow_and_update());
        let mut desk = None;
        if let (Ok(found), Standing::Leading, Some(_)) = (&site, standing, &backend.config.grants.csi) {
            match self.open_desk(backend, found).await {
                Ok(opened) => desk = Some(opened),
                Err(error) => site = Err(error),
            }
        }
        let concurrency = backend.config.limits.concurrency;
        let same_slots = self.duty.post().filter(|old| old.backend.config.limits.concurrency == concurrency);
        Post {
            backend: backend.clone(),
            site,
            health,
            awaited,
            room,
            pools,
            desk,
            standing,
            fence: self.lease.as_ref().map_or_else(Fence::always_open, |lease| lease.fence.clone()),
            slots: same_slots.map_or_else(|| Arc::new(Semaphore::new(concurrency)), |old| old.slots.clone()),
        }
    }

    /// After a restart, what this host's Lease says, so that a failed survey frees no claim.
    fn last_awaited(&self, backend: &Backend) -> Awaited {
        let lease =
            || self.controller.cache.peers.get(&Advert::lease_of(&self.controller.node_name, &backend.config.duty()));
        let from_lease = || Some(lease()?.keeper.as_ref()?.awaited.clone());
        self.duty.post().map(|post| post.awaited.clone()).or_else(from_lease).unwrap_or_default()
    }

    /// No worker gets the desk before the journal is known to be this host's.
    async fn open_desk(&mut self, backend: &Backend, site: &Site) -> Result<Arc<Desk>> {
        let driver = site.store.driver(&site.ids).await?;
        let office = self.office.take().filter(|office| office.suits(&driver, site));
        let office = office.unwrap_or_else(|| Office::open(&self.controller, &self.duty, &driver, site));
        let desk = self.office.insert(office).desk.clone();
        let fence = self.lease.as_ref().map_or_else(Fence::always_open, |lease| lease.fence.clone());
        if desk.journal.take_over(backend.config.limits.timeout, &fence).await? {
            desk.guard.doubt().await;
        }
        Ok(desk)
    }

    /// Returns whether more than the room has changed.
    fn publish(&self, post: &Arc<Post>) -> bool {
        let (old, able) = (self.duty.post(), post.check_able());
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
        let same = old.filter(|old| {
            Arc::ptr_eq(&old.backend, &post.backend)
                && (&old.site, &old.health, old.standing) == (&post.site, &post.health, post.standing)
                && old.awaited == post.awaited
        });
        let has_more_room = same.as_ref().is_none_or(|old| post.room > old.room);
        self.duty.ledger.forgive(if has_more_room { Duration::ZERO } else { REFUSAL_LIFE });
        self.duty.set_post(post.clone());
        same.is_none()
    }

    /// Repairs drift, and finds the work that only the marks know of.
    async fn sweep(&self, post: &Post) -> Result<()> {
        let (Ok(site), Standing::Leading) = (&post.site, post.standing) else {
            self.duty.stock.send_replace(Vec::new());
            return Ok(());
        };
        let config = &post.backend.config;
        for intent in post.desk.iter().flat_map(|desk| desk.journal.marks()) {
            self.controller
                .enqueue(Key::new(&config.provisioner, &volume_name(&intent.request.claim.uid)), Urgency::InTurn);
        }
        let chaps = match config.grants.iscsi {
            Some(_) => self.controller.live.chaps(&self.controller.node_name).await?,
            None => Chaps::new(),
        };
        let swept = site.store.sweep(post.access(site), site.cluster.clone(), chaps).await?;
        let served = || swept.iter().filter(|mark| !matches!(mark.state, State::Kept | State::Importing));
        self.duty
            .ledger
            .absorb(served().map(|mark| (mark.volume.clone(), mark.is_sound.then_some(mark.gist))).collect());
        for mark in served().filter(|mark| mark.state != State::Published) {
            self.controller.enqueue(Key::new(&config.duty(), &mark.volume), Urgency::InTurn);
        }
        self.duty.stock.send_replace(swept);
        debug!("resynced");
        Ok(())
    }
}
