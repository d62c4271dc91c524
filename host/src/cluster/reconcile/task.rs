//! Work on a volume whose lock is held: what marked and forwarded volumes have in common.

use std::time::Instant;

use tracing::{info, warn};
use wharfinger_storage::LockedVolume;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, Offer, State};
use wharfinger_storage::model::request::{ClaimRef, Request};

use crate::backend::Backend;
use crate::backend::steps::Steps;
use crate::capabilities::SizeRange;
use crate::cluster::api::KubeApi;
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::events::Note;
use crate::cluster::objects::claim_reference;
use crate::cluster::verified_store::VerifiedStore;
use crate::metrics;
use crate::runtime::Outcome;

pub struct Task<'a> {
    pub context: &'a Context,
    pub state: &'a BackendState,
    pub status: &'a BackendStatus,
    pub backend: &'a Backend,
    pub store: &'a VerifiedStore,
    pub name: &'a str,
    pub locked: LockedVolume,
    started: Instant,
}

impl<'a> Task<'a> {
    pub async fn lock(
        context: &'a Context,
        state: &'a BackendState,
        status: &'a BackendStatus,
        store: &'a VerifiedStore,
        name: &'a str,
    ) -> Result<Self> {
        let started = Instant::now();
        let mut locked = store.handle.lock_volume(status.access(store), name).await?;
        let gate = status.slots.gate(name);
        locked.touch(|volume| {
            volume.gate_long_jobs(gate);
            Ok(())
        })?;
        Ok(Self { context, state, status, backend: &status.backend, store, name, locked, started })
    }

    pub fn steps(&self) -> Result<Steps<'a>> {
        self.status.check_able()?;
        Ok(Steps { backend: self.backend, node_info: self.context.node_info() })
    }

    pub async fn make_storage(&mut self) -> Result<Offer> {
        let offer = self.steps()?.make(&mut self.locked).await?;
        let copy = self.locked.mark().filter(|mark| mark.request.origin.is_some());
        if let Some(claim) = copy.map(|mark| mark.holder().claim)
            && let Some(omission) = self.locked.step(|volume| volume.possible_omission()).await?
        {
            self.context.events.warning(self.note(&claim, "XattrsNotCopied", &omission)).await;
        }
        Ok(offer)
    }

    pub async fn grow_storage(&mut self, size: SizeRange) -> Result<Outcome> {
        self.steps()?.grow(&mut self.locked, size).await
    }

    pub async fn advance(&mut self, state: State) -> Result<()> {
        self.locked.step(move |volume| volume.update(|mark| mark.state = state)).await
    }

    /// Sees to it that the volume is served, and that its Secret is there.
    pub async fn restore(&mut self) -> Result<()> {
        let warn = warn_of_edited_secret(self.context, &self.backend.config.provisioner, self.name);
        self.context.kube.restore_and_warn(&mut self.locked, &self.status.fence, &self.context.node_name, warn).await
    }

    pub fn announce(&self, claim: &ClaimRef) {
        self.count_success("provision");
        self.context.cache.note_served(&claim.uid);
        info!(claim = %format_args!("{}/{}", claim.namespace, claim.name), "provisioned");
        let message = format!("Successfully provisioned volume {}", self.name);
        self.context.events.defer(self.note(claim, "ProvisioningSucceeded", &message));
    }

    /// The scheduler goes by the room that a CSI driver publishes.
    pub fn note_change_of_room(&self) {
        if self.backend.config.is_csi_driver {
            self.state.recheck.notify_one();
        }
    }

    pub fn count_success(&self, operation: &str) {
        metrics::count_operation(&self.backend.config, operation, self.started.elapsed(), false);
    }

    pub fn new_mark(&self, request: Request) -> Mark {
        self.backend.config.new_mark(self.name, &self.store.cluster, &self.context.node_name, request)
    }

    pub fn marked_state(&self) -> Option<State> {
        self.locked.mark().map(|mark| mark.state)
    }

    pub fn mark(&self) -> Result<Mark> {
        self.locked.mark().cloned().ok_or_else(|| Kind::Retry.error("the volume has no mark"))
    }

    /// The API server, for a write: a host that has lost its Lease sends none.
    pub fn writer(&self) -> Result<&KubeApi> {
        self.status.fence.check().map(|()| &self.context.kube)
    }

    pub fn note<'n>(&'n self, about: &ClaimRef, reason: &'n str, message: &'n str) -> Note<'n> {
        Note { about: claim_reference(about), from: &self.backend.config.provisioner, reason, message }
    }

    pub async fn tell(&self, about: &ClaimRef, reason: &str, message: &str) {
        self.context.events.normal(self.note(about, reason, message)).await;
    }
}

/// kubelet reads a CHAP Secret only when it logs in to the target.
async fn warn_of_edited_secret(context: &Context, from: &str, volume: &str) {
    let message = "the volume's CHAP Secret was edited while the volume is attached. Its node still has the old \
                   credentials, so I/O will fail at the next reconnect: restart its pod. Let every pod that uses it \
                   end first, so that the node logs out";
    warn!("{message}");
    let Some(pv) = context.cache.pvs.get(volume) else { return };
    for about in [pv.claim.as_ref().map(claim_reference), Some(pv.reference())].into_iter().flatten() {
        context.events.warning(Note { about, from, reason: "CHAPSecretChanged", message }).await;
    }
}
