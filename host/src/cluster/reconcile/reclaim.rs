//! The life of a PV: its finalizer, and the end of its storage.

use std::time::Duration;

use tracing::info;
use wharfinger_storage::exports;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::model::size;
use wharfinger_storage::model::source::Source;

use super::Task;
use super::expand::is_outgrown;
use crate::capabilities::Operation;
use crate::cluster::objects::{Claim, Pv};

impl Task<'_> {
    pub(super) async fn tend(&mut self, pv: &Pv, resizing: Option<&Claim>) -> Result<()> {
        if pv.is_terminating && !pv.has_finalizer && pv.phase != "Bound" {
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
        let Some(pv) = self.keep_finalizer(pv).await? else { return Ok(()) };
        if pv.orders_deletion() {
            return self.reclaim(&pv).await;
        }
        if self.locked.mark().is_none() {
            return Err(Kind::Missing.error("the volume's storage and its mark are gone: restore them from a backup"));
        }
        // Recovery has only the mark to go by.
        if let Some(claim) = pv.bound_claim() {
            self.locked.step(|volume| volume.update(|mark| mark.rebind(claim))).await?;
        }
        self.restore().await?;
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
        match self.locked.mark() {
            Some(mark) if mark.state == State::Kept => Err(Pv::not_ours("it has been deleted, and its data kept")),
            Some(mark) if mark.state != State::Published => {
                Err(Kind::Retry.error("the volume's mark says that it never had a PV: restore the mark from a backup"))
            }
            Some(mark) if mark.source() == Some(&record.source) => Ok(()),
            Some(_) => Err(Pv::not_ours("it names other storage than the volume's mark does")),
            None => match self.locked.step(move |volume| volume.is_occupied(&record.place)).await? {
                true => Err(Pv::not_ours("no mark says that the storage is this volume's")),
                false => Ok(()),
            },
        }
    }

    /// A PV has the finalizer while its deletion could leave storage to destroy. `None` if it is gone.
    pub(super) async fn keep_finalizer(&self, pv: &Pv) -> Result<Option<Pv>> {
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
        let (Some(claim), Some(_)) = (&pv.claim, self.locked.mark()) else { return Ok(true) };
        Ok(self.context.kube.claim(claim).await?.is_some_and(|claim| claim.is_waiting()))
    }

    async fn reclaim(&mut self, pv: &Pv) -> Result<()> {
        self.status.check_able()?;
        // This succeeds only if the PV still says Released and Delete, and cannot be taken back.
        if !self.writer()?.delete_pv(pv).await? {
            return Ok(());
        }
        if self.locked.mark().is_none() {
            self.clear_remains(pv).await?;
            return self.writer()?.release_pv(pv).await;
        }
        self.advance(State::Deleting).await?;
        self.complete_deletion(Some(pv)).await
    }

    /// With no mark to vouch for the PV, only what bears its name goes with it.
    async fn clear_remains(&mut self, pv: &Pv) -> Result<()> {
        let (name, source) = (self.name.to_string(), pv.record.clone()?.source);
        let secret = source.secret().filter(|secret| secret.is_for(&name)).cloned();
        self.locked.step(move |volume| exports::clear_remains(volume, &name, &source)).await?;
        match secret {
            Some(secret) => self.writer()?.delete_chap(&secret).await,
            None => Ok(()),
        }
    }

    /// Resumes a volume that is `deleting`.
    pub(super) async fn finish_deletion(&mut self) -> Result<()> {
        let pv = self.context.kube.pv(self.name).await?;
        self.complete_deletion(pv.as_ref().filter(|pv| pv.lies_in(&self.store.ids))).await
    }

    /// The mark goes last, so that a PV of ours is never left without one.
    async fn complete_deletion(&mut self, pv: Option<&Pv>) -> Result<()> {
        self.destroy().await?;
        if let Some(pv) = pv {
            self.writer()?.release_pv(pv).await?;
        }
        self.locked.step(|volume| volume.forget()).await?;
        self.count_success("delete");
        info!("deleted");
        if !self.state.index.refusals().is_empty() {
            // There may be room for them now.
            self.state.recheck.notify_one();
        }
        Ok(())
    }

    pub(super) async fn destroy(&mut self) -> Result<()> {
        self.call(Operation::Delete, None).await?;
        // Before the storage, whose mark is all that remembers it.
        if let Some(secret) = self.mark()?.source().and_then(Source::secret) {
            self.locked.step(|volume| volume.check_given_up()).await?;
            self.writer()?.delete_chap(secret).await?;
        }
        // A big tree takes as long as it takes. Past this, the thread goes on and keeps the lock.
        self.locked.lend(Duration::from_hours(1), |mut volume| volume.destroy()).await
    }
}
