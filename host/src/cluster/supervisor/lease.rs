//! Lets one host at a time serve a cluster-scope backend.
//!
//! No clock is compared with another host's. A Lease has expired once this host has seen it stand
//! still for `DURATION`, and its holder stops acting well before that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::fence::Fence;

use crate::cluster::api::{ask, find};
use crate::cluster::context::Context;
use crate::cluster::objects::{Leadership, Lease as Object, LeaseSpec, lease_name};

const DURATION: Duration = Duration::from_secs(15);
/// From the start of the last write that succeeded.
const ACT_FOR: Duration = Duration::from_secs(10);
const RENEW_AFTER: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(250);

/// Dropping this gives the Lease up.
pub struct Lease {
    pub fence: Fence,
    pub leadership: watch::Receiver<Leadership>,
    /// A host that cannot serve the backend leaves the Lease to one that can.
    pub is_able: watch::Sender<bool>,
}

impl Lease {
    pub fn campaign(context: &Arc<Context>, provisioner: &str, tasks: &TaskTracker) -> Self {
        let candidate = Candidate {
            context: context.clone(),
            api: Api::default_namespaced(context.kube.client.clone()),
            // Named for the provisioner, since hosts may call the same backend by different names.
            name: lease_name(provisioner),
            identity: format!("{}_{}", context.node_name, uuid::Uuid::new_v4()),
            fence: Fence::shut(),
            seen: None,
            next_write: Instant::now(),
        };
        let (leadership, is_able) = (watch::Sender::new(Leadership::Following), watch::Sender::new(false));
        let lease = Self { fence: candidate.fence.clone(), leadership: leadership.subscribe(), is_able };
        tasks.spawn(context.vitals.guard("leader election", candidate.run(leadership, lease.is_able.subscribe())));
        lease
    }
}

struct Candidate {
    context: Arc<Context>,
    api: Api<Object>,
    name: String,
    identity: String,
    fence: Fence,
    /// The Lease, and since when it has looked so. A blank one stands for none.
    seen: Option<(Object, Instant)>,
    next_write: Instant,
}

impl Candidate {
    async fn run(mut self, leadership: watch::Sender<Leadership>, mut is_able: watch::Receiver<bool>) {
        let mut changes = watcher::watch_object(self.api.clone(), &self.name).default_backoff().boxed();
        loop {
            let wants_it = *is_able.borrow_and_update() && self.context.check_hearing().is_ok();
            self.act(wants_it).await;
            let now = match (self.fence.is_open(), self.is_vacant()) {
                (true, _) => Leadership::Leading,
                (false, true) => Leadership::Vacant,
                (false, false) => Leadership::Following,
            };
            if leadership.send_if_modified(|before| std::mem::replace(before, now) != now) {
                info!(lease = self.name, standing = ?now, "the Lease changed hands");
            }
            tokio::select! {
                changed = is_able.changed() => if changed.is_err() { break },
                Some(change) = changes.next() => match change {
                    // The watch may lag behind our own writes, so it is only a reason to look.
                    Ok(lease) if self.is_ours() => if !self.has_seen(&lease.unwrap_or_default()) { self.look().await },
                    Ok(lease) => self.see(lease.unwrap_or_default()),
                    Err(error) => warn!(lease = self.name, "cannot watch the Lease, and will try again: {error}"),
                },
                () = tokio::time::sleep(TICK) => {}
            }
        }
        self.next_write = Instant::now();
        self.act(false).await;
    }

    async fn act(&mut self, wants_it: bool) {
        let started = Instant::now();
        if !wants_it || !self.is_ours() {
            self.fence.open_until(started);
        }
        let has_business = self.is_ours() || (wants_it && self.is_vacant());
        if !has_business || started < self.next_write {
            return;
        }
        let written = tokio::time::timeout(RENEW_AFTER, self.write(wants_it)).await;
        match written.unwrap_or_else(|_| Err(Kind::Retry.error("cannot write the Lease in time"))) {
            Ok(lease) => {
                self.see(lease);
                self.next_write = started + RENEW_AFTER;
                if wants_it {
                    self.fence.open_until(started + ACT_FOR);
                }
            }
            Err(error) => {
                if error.kind != Kind::Busy {
                    warn!(lease = self.name, "{error}");
                }
                self.next_write = Instant::now() + RETRY_AFTER;
                self.look().await;
            }
        }
    }

    /// Takes, renews or frees the Lease, provided that it still is as last seen.
    async fn write(&self, hold: bool) -> Result<Object> {
        let mut lease = self.seen.as_ref().map(|(lease, _)| lease.clone()).unwrap_or_default();
        let now = Object::now();
        let mut spec = std::mem::take(&mut lease.spec);
        if !self.is_ours() {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        lease.spec = LeaseSpec {
            holder_identity: hold.then(|| self.identity.clone()),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            renew_time: now,
            ..spec
        };
        match lease.metadata.name.replace(self.name.clone()) {
            Some(_) => ask("write the Lease", self.api.replace(&self.name, &Default::default(), &lease)).await,
            None => ask("create the Lease", self.api.create(&Default::default(), &lease)).await,
        }
    }

    async fn look(&mut self) {
        if let Ok(Ok(lease)) = tokio::time::timeout(RENEW_AFTER, find("read the Lease", self.api.get(&self.name))).await
        {
            self.see(lease.unwrap_or_default());
        }
    }

    fn see(&mut self, lease: Object) {
        if !self.has_seen(&lease) {
            self.seen = Some((lease, Instant::now()));
        }
    }

    fn has_seen(&self, lease: &Object) -> bool {
        self.seen.as_ref().is_some_and(|(seen, _)| seen.metadata.resource_version == lease.metadata.resource_version)
    }

    fn holder(&self) -> Option<&str> {
        self.seen.as_ref()?.0.spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    fn is_ours(&self) -> bool {
        self.holder() == Some(&self.identity)
    }

    fn is_vacant(&self) -> bool {
        self.seen.as_ref().is_some_and(|(_, since)| self.holder().is_none() || since.elapsed() > DURATION)
    }
}
