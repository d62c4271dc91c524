//! Keeps one backend fit to serve: checks its store, holds its Lease, and resyncs its volumes.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::controller::Controller;
use super::lease::{Lease, Standing};
use super::queue::{Key, Urgency};
use super::stores::{Site, Surveyor};
use crate::model::description::Scope;
use crate::model::error::{Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::State;
use crate::runtime::Backend;

/// A backend as it stands at one moment.
pub struct Post {
    pub backend: Arc<Backend>,
    pub site: Result<Site>,
    pub standing: Standing,
    pub fence: Fence,
    /// One permit for each volume that may be worked on at once.
    pub slots: Arc<Semaphore>,
}

impl Post {
    /// Why this host cannot serve the backend.
    pub fn check_able(&self) -> Result<()> {
        self.backend.equipped()?;
        self.site.as_ref().map(drop).map_err(Clone::clone)
    }
}

pub struct Duty {
    pub backend: watch::Sender<Arc<Backend>>,
    /// Asks for the store to be checked now.
    pub doubt: Notify,
    post: watch::Sender<Option<Arc<Post>>>,
    sound: Mutex<HashSet<String>>,
}

impl Duty {
    pub fn new(backend: Arc<Backend>) -> Self {
        Self {
            backend: watch::Sender::new(backend),
            doubt: Notify::new(),
            post: Default::default(),
            sound: Mutex::default(),
        }
    }

    /// `None` until the backend has been looked at.
    pub fn post(&self) -> Option<Arc<Post>> {
        self.post.borrow().clone()
    }

    /// The volumes last seen published and present, whose marks need not be read again.
    pub fn sound(&self) -> MutexGuard<'_, HashSet<String>> {
        self.sound.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn run(&self, controller: &Arc<Controller>) {
        let mut watch = Watch { duty: self, controller, lease: None, surveyor: Surveyor::default() };
        let mut backends = self.backend.subscribe();
        loop {
            let backend = backends.borrow_and_update().clone();
            tokio::select! {
                () = watch.keep(backend) => {}
                _ = backends.changed() => {}
            }
        }
    }
}

/// What outlives a reload of the backend.
struct Watch<'a> {
    duty: &'a Duty,
    controller: &'a Arc<Controller>,
    lease: Option<Lease>,
    surveyor: Surveyor,
}

impl Watch<'_> {
    async fn keep(&mut self, backend: Arc<Backend>) {
        let Controller { live, node_name, leases, .. } = &**self.controller;
        let campaign = || Lease::campaign(live.client.clone(), node_name, &backend.config.provisioner, leases);
        self.lease = (backend.scope() == Scope::Cluster).then(|| self.lease.take().unwrap_or_else(campaign));
        let (mut failures, mut resync_at) = (0u32, Instant::now());
        loop {
            self.controller.cache.synced().await;
            let site = self.surveyor.survey(self.controller, &backend).await;
            let (post, is_changed) = self.publish(&backend, site);
            let mut is_healthy = post.site.is_ok();
            if is_changed || resync_at <= Instant::now() {
                let scanned = self.scan(&post).await.inspect_err(|error| warn!("{error}"));
                is_healthy &= scanned.is_ok();
                let urgency = if is_changed { Urgency::Now } else { Urgency::InTurn };
                self.controller.enqueue_all(&backend.config.provisioner, urgency);
                resync_at = Instant::now() + if scanned.is_ok() { backend.settings.resync } else { Default::default() };
            }
            failures = if is_healthy { 0 } else { failures.saturating_add(1) };
            let retry_at = Instant::now() + backend.settings.backoff.after(failures).min(backend.settings.resync);
            tokio::select! {
                () = sleep_until(if is_healthy { resync_at } else { retry_at }) => {}
                () = self.duty.doubt.notified(), if is_healthy => {}
                Some(Ok(())) = async { Some(self.lease.as_mut()?.standing.changed().await) } => {}
            }
        }
    }

    /// Returns the new post, and whether it differs from the last.
    fn publish(&mut self, backend: &Arc<Backend>, site: Result<Site>) -> (Arc<Post>, bool) {
        let old = self.duty.post();
        let concurrency = backend.config.limits.concurrency;
        let same_slots = old.as_ref().filter(|old| old.backend.config.limits.concurrency == concurrency);
        let post = Arc::new(Post {
            backend: backend.clone(),
            site,
            standing: self.lease.as_mut().map_or(Standing::Leading, |lease| *lease.standing.borrow_and_update()),
            fence: self.lease.as_ref().map_or_else(Fence::always_open, |lease| lease.fence.clone()),
            slots: same_slots.map_or_else(|| Arc::new(Semaphore::new(concurrency)), |old| old.slots.clone()),
        });
        let able = post.check_able();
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
        let is_same = old.is_some_and(|old| {
            Arc::ptr_eq(&old.backend, backend) && old.site == post.site && old.standing == post.standing
        });
        if !is_same {
            self.duty.sound().clear();
        }
        self.duty.post.send_replace(Some(post.clone()));
        (post, !is_same)
    }

    /// Finds the work that only the marks know of.
    async fn scan(&self, post: &Post) -> Result<()> {
        let (Ok(site), Standing::Leading) = (&post.site, post.standing) else { return Ok(()) };
        let provisioner = &post.backend.config.provisioner;
        let marks = site.store.list(&site.id).await?;
        let mut sound = HashSet::new();
        for mark in marks.into_iter().filter(|mark| mark.cluster == site.cluster && mark.provisioner == *provisioner) {
            if mark.state != State::Published {
                self.controller.enqueue(Key::new(provisioner, &mark.volume), Urgency::InTurn);
            } else if mark.is_present {
                sound.insert(mark.volume);
            }
        }
        *self.duty.sound() = sound;
        Ok(())
    }
}
