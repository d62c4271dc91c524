//! Keeps a mark in step with the claim that has its volume. Orders are held against that, and recovery goes by it.

use serde_json::json;
use tracing::warn;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::holder::Holder;
use wharfinger_storage::model::mark::Mark;
use wharfinger_storage::model::request::{ClaimRef, Policy};

use crate::cluster::events::Note;
use crate::cluster::guard;
use crate::cluster::known_volumes::KnownVolumes;
use crate::cluster::objects::Pv;
use crate::cluster::reconcile::subject::UNHEALTHY;
use crate::cluster::reconcile::task::Task;

impl Task<'_> {
    /// For a published volume and its PV. Fails for an order that is not current.
    pub(super) async fn follow_holder(&mut self, pv: &Pv) -> Result<()> {
        let mark = self.mark()?;
        // It may have been bound and released again between two looks.
        let seen = self.context.cache.all_pvs.get(self.name);
        let was_bound = pv.is_bound() || seen.is_some_and(|seen| seen.was_bound && seen.claim == pv.claim);
        let holder = match &pv.claim {
            Some(claim) if self.is_behind(&mark, claim, was_bound).await? => {
                self.warn_of_old_claim(pv, &mark).await;
                return if pv.orders_deletion() { self.refuse_old_order(pv).await } else { Ok(()) };
            }
            Some(claim) => {
                let is_new = was_bound && *claim != mark.holder().claim;
                pv.holder().or_else(|| is_new.then(|| Holder { claim: claim.clone(), retained_at: None }))
            }
            None => pv.retained_at().map(|version| Holder { retained_at: Some(version), ..mark.holder() }),
        };
        if let Some(holder) = holder {
            self.set_holder_if_there_is_room(holder).await?;
        }
        if pv.policy == Policy::Retain && pv.has_finalizer {
            // Without the finalizer, the PV can go while no host looks.
            self.note_as_known(&self.mark()?.holder().claim).await?;
        }
        if pv.orders_deletion() { self.accept_order(pv).await } else { Ok(()) }
    }

    /// From here on, the PV is changed by this host too, so its version says nothing more about the order.
    async fn accept_order(&mut self, pv: &Pv) -> Result<()> {
        self.refuse_old_order(pv).await?;
        self.set_holder_if_there_is_room(Holder { retained_at: None, ..self.mark()?.holder() }).await
    }

    /// Sets its PV to Retain. Left as it is, any write to the PV would make the order look new.
    async fn refuse_old_order(&self, pv: &Pv) -> Result<()> {
        let Err(refusal) = guard::check_current(&self.mark()?, pv) else { return Ok(()) };
        let retain = json!({
            "metadata": { "resourceVersion": pv.version },
            "spec": { "persistentVolumeReclaimPolicy": "Retain" },
        });
        self.writer()?.patch_pv(pv, retain).await?;
        Err(refusal)
    }

    /// A full disk must stop no delete. While the mark is behind, each resync tries again.
    async fn set_holder_if_there_is_room(&mut self, holder: Holder) -> Result<()> {
        match self.set_holder(holder).await {
            Err(error) if error.kind == Kind::NoSpace => {
                warn!("the mark cannot follow its PV: {error}");
                Ok(())
            }
            stored => stored,
        }
    }

    pub(super) async fn set_holder(&mut self, holder: Holder) -> Result<()> {
        let mark = self.mark()?;
        if holder == mark.holder() {
            return Ok(());
        }
        if holder.claim.uid != mark.holder().claim.uid {
            self.note_as_known(&holder.claim).await?;
        }
        self.locked.step(|volume| volume.update(|mark| mark.set_holder(holder))).await
    }

    /// For a published volume with no PV. One that this host saw deleted is no sign of a restore.
    pub(super) async fn note_deleted_pv(&self) -> Result<()> {
        let Some(last_claim) = self.state.index.deleted_pv(self.name) else { return Ok(()) };
        let mark = self.mark()?;
        let is_behind = match &last_claim {
            Some(claim) => self.is_behind(&mark, claim, false).await?,
            None => false,
        };
        if !is_behind {
            self.note_as_known(&mark.holder().claim).await?;
        }
        self.state.index.forget_deleted_pv(self.name);
        Ok(())
    }

    async fn is_behind(&self, mark: &Mark, claim: &ClaimRef, is_bound: bool) -> Result<bool> {
        if mark.is_held_by(claim) {
            return Ok(false);
        }
        Ok(self.known_volumes().read(&self.store.ids).await?.is_behind(mark, claim, is_bound))
    }

    pub(super) async fn note_as_known(&self, claim: &ClaimRef) -> Result<()> {
        self.status.fence.check()?;
        self.known_volumes().add(&self.mark()?.store, self.name, &claim.uid).await?;
        self.state.index.count_known_volume();
        Ok(())
    }

    fn known_volumes(&self) -> KnownVolumes {
        KnownVolumes::of(&self.context.kube, self.backend, &self.context.node_name)
    }

    async fn warn_of_old_claim(&self, pv: &Pv, mark: &Mark) {
        let message = &format!(
            "the volume has gone to claim {} since this PV was written. If the cluster or the PV was restored from a \
             backup, run `wharfinger recover` on its node",
            mark.last_claim()
        );
        let from = &self.backend.config.provisioner;
        self.context.events.warning(Note { about: pv.reference(), from, reason: UNHEALTHY, message }).await;
    }
}
