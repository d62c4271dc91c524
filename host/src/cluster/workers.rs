//! Starts a worker for each volume that needs a look, and has it try again after a failure.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, info_span};
use wharfinger_storage::fault;

use super::backend_state::BackendState;
use super::context::Context;
use super::objects::{Claim, Move, volume_name};
use super::queue::{Key, Queue, Urgency};
use super::reconcile::{self, Next};
use super::slots::{Slot, Work};

pub struct Workers {
    pub context: Arc<Context>,
    pub queue: Queue,
    pub tasks: TaskTracker,
    stop: CancellationToken,
}

impl Workers {
    pub fn new(context: Arc<Context>, stop: CancellationToken) -> Self {
        Self { context, queue: Queue::default(), tasks: TaskTracker::new(), stop }
    }

    pub fn enqueue_claim(self: &Arc<Self>, claim: &Claim, urgency: Urgency) {
        match &claim.volume {
            Some(volume) => self
                .context
                .cache
                .pvs
                .get(volume)
                .iter()
                .for_each(|pv| self.enqueue_for(&pv.provisioner, volume, urgency)),
            None => self.enqueue_for(&claim.spec.provisioner, &volume_name(&claim.id.uid), urgency),
        }
    }

    /// Each backend of the provisioner sees for itself whether the volume is its own.
    pub fn enqueue_for(self: &Arc<Self>, provisioner: &str, volume: &str, urgency: Urgency) {
        for (backend, state) in self.context.backends_of(provisioner) {
            let key = Key::new(&backend, volume);
            // A worker that is under way may yet change what the host knows of the volume.
            if self.queue.has(&key) || !reconcile::is_idle(&self.context, &state, volume) {
                self.enqueue(key, urgency);
            }
        }
    }

    pub fn enqueue_waiting(self: &Arc<Self>, is_affected: impl Fn(&Claim) -> bool, urgency: Urgency) {
        for claim in self.context.cache.claims.all().iter().filter(|claim| claim.is_waiting() && is_affected(claim)) {
            self.enqueue_claim(claim, urgency);
        }
    }

    pub fn enqueue_all(self: &Arc<Self>, provisioner: &str, urgency: Urgency) {
        for claim in self.context.cache.claims.all().iter().filter(|claim| claim.spec.provisioner == provisioner) {
            self.enqueue_claim(claim, urgency);
        }
        for pv in self.context.cache.pvs.all().iter().filter(|pv| pv.provisioner == provisioner) {
            self.enqueue_for(provisioner, &pv.name, urgency);
        }
        // These may have no PV, and may have come while the backend took no work.
        for found in self.context.cache.attachments.filter(|found| found.driver == provisioner && found.is_due()) {
            found.volume.iter().for_each(|volume| self.enqueue_for(provisioner, volume, urgency));
        }
        for content in self.context.cache.contents.filter(|content| content.driver == provisioner && content.is_due()) {
            self.enqueue_for(provisioner, &content.snapshot, urgency);
        }
        let backends = self.context.backends_of(provisioner);
        self.enqueue_moves(|found| backends.iter().any(|(key, _)| *key == found.backend), urgency);
    }

    /// Of those under way.
    pub fn enqueue_moves(self: &Arc<Self>, is_affected: impl Fn(&Move) -> bool, urgency: Urgency) {
        for seen in self.context.cache.moves.all() {
            if let Some(found) = seen.0.as_ref().filter(|found| !found.phase.has_ended() && is_affected(found)) {
                self.enqueue(Key::new(&found.backend, &found.volume), urgency);
            }
        }
    }

    pub fn enqueue(self: &Arc<Self>, key: Key, urgency: Urgency) {
        if self.queue.add(&key, urgency) {
            let span = info_span!(parent: None, "volume", volume = key.volume, provisioner = key.backend);
            self.tasks.spawn(self.context.vitals.guard("queue of work", self.clone().work(key)).instrument(span));
        }
    }

    /// The one worker of a volume, for as long as the volume needs one.
    async fn work(self: Arc<Self>, key: Key) {
        let (mut failures, mut put_off) = (0u32, None);
        loop {
            let Some(turn) = self.stop.run_until_cancelled(self.turn(&key, put_off)).await else { return };
            let mut wait = None;
            if let Some(Turn { state, slot, hurry }) = turn {
                let attempt = Box::pin(fault::working_on(
                    &key.volume,
                    reconcile::attempt(&self.context, &state, &key.volume, failures),
                ));
                let next = AssertUnwindSafe(attempt).catch_unwind().await.unwrap_or(Next::BackOff);
                state.readvertise.notify_one();
                put_off = slot.put_off();
                if put_off.is_some() && next == Next::Soon {
                    continue;
                }
                failures = if next == Next::Rest { 0 } else { failures.saturating_add(1) };
                let backoff = state.backend.borrow().settings.backoff.after(failures);
                wait = match next {
                    Next::Rest => None,
                    Next::Soon => Some((backoff.min(Duration::from_secs(3)), hurry)),
                    Next::BackOff => Some((backoff, hurry)),
                };
            }
            match wait {
                Some((wait, hurry)) => {
                    self.stop.run_until_cancelled(timeout(wait, hurry.cancelled())).await;
                }
                None if self.queue.finish(&key) => return,
                None => {}
            }
        }
    }

    /// Waits for a slot, and changes lanes if the work that is due changes. `None` if the backend takes no work.
    async fn turn(&self, key: &Key, put_off: Option<Work>) -> Option<Turn> {
        let (mut place, mut slot) = (None, None);
        loop {
            self.context.cache.synced().await;
            let hurry = self.queue.begin(key);
            let state = self.context.backends.borrow().get(&key.backend).cloned()?;
            let status = state.status()?;
            let lane = reconcile::lane(&self.context, &state, &status, &key.volume, put_off);
            if place.as_ref().is_some_and(|(joined, _)| *joined != lane) {
                place = None;
                slot = None;
            }
            if let Some(slot) = slot {
                return Some(Turn { state, slot, hurry });
            }
            let (_, granted) = place.get_or_insert_with(|| (lane.clone(), status.slots.request(&key.volume, &lane)));
            // An old status would keep its plugin loaded.
            drop(status);
            match hurry.run_until_cancelled(granted).await {
                Some(Ok(granted)) => slot = Some(granted),
                // A reload has replaced the slots.
                Some(Err(_)) => place = None,
                None => {}
            }
        }
    }
}

struct Turn {
    state: Arc<BackendState>,
    slot: Slot,
    /// Fires at an urgent change.
    hurry: CancellationToken,
}
