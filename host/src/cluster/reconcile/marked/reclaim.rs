//! The life of a PV: keeping it served, and the end of its storage.

use tracing::info;
use wharfinger_storage::config::templates::Effect;
use wharfinger_storage::exports;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::model::size;

use crate::cluster::guard::Reason;
use crate::cluster::objects::{Claim, Mounter, Pv};
use crate::cluster::reconcile::decide::{self, is_outgrown};
use crate::cluster::reconcile::task::Task;

impl Task<'_> {
    pub(super) async fn tend(&mut self, pv: &Pv, resizing: Option<&Claim>) -> Result<()> {
        if decide::is_let_go(pv) {
            return Ok(());
        }
        if let Err(error) = self.check_names_our_storage(pv).await {
            // The cache may be showing a PV whose storage has just been deleted.
            let Some(pv) = self.context.kube.pv(self.name).await?.filter(|found| found.uid == pv.uid) else {
                return Ok(());
            };
            if error.kind == Kind::Invalid && pv.policy == Policy::Retain && pv.has_finalizer {
                self.writer()?.set_finalizer(&pv, false).await?;
            }
            return Err(error);
        }
        if self.locked.mark().is_some() {
            self.follow_holder(pv).await?;
        }
        let Some(pv) = self.keep_finalizer(pv).await? else { return Ok(()) };
        let is_served = !pv.orders_deletion() && self.locked.mark().is_some();
        if !is_served && pv.mounter == Mounter::Host && self.backend.config.is_csi_driver {
            self.follow_mounter(&pv).await?;
        }
        if pv.orders_deletion() {
            self.check_detached(&pv)?;
            return self.reclaim(&pv).await;
        }
        if self.locked.mark().is_none() {
            return Err(Kind::Missing.error("the volume's storage and its mark are gone: restore them from a backup"));
        }
        self.restore().await?;
        self.follow_mounter(&pv).await?;
        if let Some(claim) = resizing {
            self.expand(&pv, claim).await?;
        }
        if self.mark()?.offer.is_some_and(|offer| is_outgrown(&pv, offer.bytes)) {
            self.grow(&pv, size::parse(&pv.capacity).unwrap_or(0), None).await?;
        }
        self.locked.step(|volume| volume.abandon_growth()).await
    }

    /// Passes a PV that has a published mark, or whose storage is gone from the right store.
    async fn check_names_our_storage(&mut self, pv: &Pv) -> Result<()> {
        let record = pv.record.clone()?;
        if !self.store.ids.contains(&record.store) {
            return Err(Kind::Denied.error(format!(
                "the volume lies in store {}, which {} is not: bring that back, or grant the backend the storage that \
                 it had",
                record.store,
                self.store.handle.name()
            )));
        }
        if let Some(mark) = self.locked.mark() {
            return decide::check_vouches(mark, &record.source);
        }
        if self.locked.step(move |volume| volume.is_occupied(&record.place)).await? {
            return Err(Pv::not_ours("no mark says that the storage is this volume's"));
        }
        Ok(())
    }

    async fn reclaim(&mut self, pv: &Pv) -> Result<()> {
        self.status.check_able()?;
        if self.locked.mark().is_none() {
            return self.clear_remains(pv).await;
        }
        if !self.take_order(pv).await? {
            return Ok(());
        }
        self.advance(State::Deleting).await?;
        self.complete_deletion(Some(pv)).await
    }

    /// With no mark to vouch for the PV, only what bears its name goes with it.
    async fn clear_remains(&mut self, pv: &Pv) -> Result<()> {
        if !self.writer()?.delete_pv(pv).await? {
            return Ok(());
        }
        let (name, source) = (self.name.to_string(), pv.record.clone()?.source);
        let secret = source.secret().filter(|secret| secret.is_for(&name)).cloned();
        self.locked.step(move |volume| exports::clear_remains(volume, &name, &source)).await?;
        if let Some(secret) = secret {
            self.writer()?.delete_chap(&secret).await?;
        }
        self.writer()?.release_pv(pv).await
    }

    /// Resumes a volume that is `deleting`.
    pub(super) async fn finish_deletion(&mut self) -> Result<()> {
        if self.mark()?.has_left() {
            return self.complete_deletion(None).await;
        }
        let pv = self.context.kube.pv(self.name).await?.filter(|pv| pv.lies_in(&self.store.ids));
        if pv.as_ref().is_some_and(|pv| pv.is_bound() || !(pv.is_terminating || pv.orders_deletion())) {
            return Err(Kind::Retry.error(
                "the volume's deletion had begun before this PV was restored, so some of its data may be gone. To \
                 finish that, delete its claim and the PV",
            ));
        }
        self.complete_deletion(pv.as_ref()).await
    }

    /// The PV goes, and the storage stays unserved until its last snapshot has gone.
    async fn leave_to_snapshots(&mut self, pv: Option<&Pv>) -> Result<()> {
        let Some(pv) = pv.filter(|pv| pv.has_finalizer) else { return Ok(()) };
        self.check_may_destroy(Reason::Mark).await?;
        let templates = self.backend.config.grants.templates();
        if !self.mark()?.is_remote() {
            self.locked.step(|volume| exports::withdraw_all(volume)).await?;
        } else if templates.is_some_and(|templates| templates.with_effect(Effect::Withdraw).next().is_some()) {
            // Only the plugin knows its shares. No `destroy` runs while a snapshot needs the volume.
            self.steps()?.ask_to_delete(&mut self.locked).await?;
        }
        self.writer()?.release_pv(pv).await?;
        info!("the storage stays for its snapshots");
        Ok(())
    }

    /// The mark goes last, so that a PV of ours is never left without one.
    async fn complete_deletion(&mut self, pv: Option<&Pv>) -> Result<()> {
        if let Err(reason) = self.locked.step(|volume| volume.check_not_needed()).await {
            return if reason.kind == Kind::Busy { self.leave_to_snapshots(pv).await } else { Err(reason) };
        }
        self.destroy_storage().await?;
        if let Some(pv) = pv {
            self.writer()?.release_pv(pv).await?;
        }
        self.locked.step(|volume| volume.forget()).await?;
        self.count_success("delete");
        info!("deleted");
        self.note_change_of_room();
        if !self.state.index.refusals().is_empty() {
            // There may be room for them now.
            self.state.recheck.notify_one();
        }
        Ok(())
    }
}
