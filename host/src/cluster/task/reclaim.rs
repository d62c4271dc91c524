//! The life of a PV: its finalizer, and the end of its storage.

use std::time::Duration;

use tracing::info;

use super::Task;
use crate::capabilities::Operation;
use crate::cluster::objects::{Claim, Pv};
use crate::model::error::{Kind, Result};
use crate::model::mark::State;
use crate::model::request::Policy;

impl Task<'_> {
    pub(super) async fn tend(&mut self, pv: &Pv, resizing: Option<&Claim>) -> Result<()> {
        if pv.is_terminating && !pv.has_finalizer && pv.phase != "Bound" {
            return Ok(());
        }
        if let Err(error) = self.check_names_our_storage(pv).await {
            // The cache may be showing a PV whose storage has just been deleted.
            let Some(pv) = self.controller.live.pv(self.name).await?.filter(|live| live.uid == pv.uid) else {
                return Ok(());
            };
            if error.kind == Kind::Invalid && pv.policy == Policy::Retain && pv.has_finalizer {
                self.writer()?.set_finalizer(&pv, false).await?;
            }
            return Err(error);
        }
        let Some(pv) = self.keep_finalizer(pv).await? else { return Ok(()) };
        if pv.orders_deletion() {
            return self.reclaim(&pv).await;
        }
        if self.hold.mark().is_none() {
            return Err(Kind::Missing.error("the volume's storage and its mark are gone: restore them from a backup"));
        }
        self.hold.step(|volume| volume.check_present()).await?;
        self.duty.sound().insert(self.name.into());
        match resizing {
            Some(claim) => self.expand(&pv, claim).await,
            None => Ok(()),
        }
    }

    /// Passes a PV that has a published mark, or whose storage is gone from the right store.
    async fn check_names_our_storage(&mut self, pv: &Pv) -> Result<()> {
        let record = pv.record.clone()?;
        if record.store != self.site.id {
            return Err(Kind::Denied.error(format!(
                "the volume lies in store {}, but {} holds store {}: grant the backend the storage that it had",
                record.store,
                self.site.store.name(),
                self.site.id
            )));
        }
        match self.hold.mark() {
            Some(mark) if mark.state != State::Published => {
                Err(Kind::Retry.error("the volume's mark says that it never had a PV: restore the mark from a backup"))
            }
            Some(mark) if mark.offer.as_ref().is_some_and(|offer| offer.source == record.source) => Ok(()),
            Some(_) => Err(Pv::not_ours("it names other storage than the volume's mark does")),
            None => match self.hold.step(move |volume| volume.is_occupied(&record.place)).await? {
                true => Err(Pv::not_ours("no mark says that the storage is this volume's")),
                false => Ok(()),
            },
        }
    }

    /// A PV has the finalizer while its deletion could leave storage to destroy. `None` if it is gone.
    async fn keep_finalizer(&self, pv: &Pv) -> Result<Option<Pv>> {
        let is_wanted = pv.policy == Policy::Delete && !self.is_stranded(pv).await?;
        if is_wanted == pv.has_finalizer || (is_wanted && pv.is_terminating) {
            return Ok(Some(pv.clone()));
        }
        self.writer()?.set_finalizer(pv, is_wanted).await
    }

    /// Whether the PV was deleted while unbound, so that it can be neither bound nor released.
    async fn is_stranded(&self, pv: &Pv) -> Result<bool> {
        if !pv.is_terminating || !["Pending", "Available"].contains(&pv.phase.as_str()) {
            return Ok(false);
        }
        let (Some(uid), Some(mark)) = (&pv.claim_uid, self.hold.mark()) else { return Ok(true) };
        let claim = self.controller.live.claim(&mark.request.claim).await?;
        Ok(claim.is_some_and(|claim| claim.id.uid == *uid && claim.is_waiting()))
    }

    async fn reclaim(&mut self, pv: &Pv) -> Result<()> {
        self.backend.equipped()?;
        // This succeeds only if the PV still says Released and Delete, and cannot be taken back.
        if !self.writer()?.delete_pv(pv).await? {
            return Ok(());
        }
        if self.hold.mark().is_none() {
            return self.writer()?.release_pv(pv).await;
        }
        self.advance(State::Deleting).await?;
        self.complete_deletion(Some(pv)).await
    }

    /// Resumes a volume that is `deleting`.
    pub(super) async fn finish_deletion(&mut self) -> Result<()> {
        let pv = self.controller.live.pv(self.name).await?;
        self.complete_deletion(pv.as_ref().filter(|pv| pv.lies_in(&self.site.id))).await
    }

    /// The mark goes last, so that a PV of ours is never left without one.
    async fn complete_deletion(&mut self, pv: Option<&Pv>) -> Result<()> {
        self.destroy().await?;
        if let Some(pv) = pv {
            self.writer()?.release_pv(pv).await?;
        }
        self.hold.step(|volume| volume.forget()).await?;
        info!("deleted");
        Ok(())
    }

    pub(super) async fn destroy(&mut self) -> Result<()> {
        self.backend.call(&mut self.hold, Operation::Delete).await?;
        // A big tree takes as long as it takes. Past this, the thread goes on and keeps the lock.
        self.hold.lend(Duration::from_hours(1), |volume| volume.clear()).await
    }
}
