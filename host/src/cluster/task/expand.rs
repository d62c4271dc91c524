//! Growing a bound volume.

use serde_json::json;
use tracing::info;

use super::Task;
use crate::capabilities::Operation;
use crate::cluster::admission;
use crate::cluster::objects::resize::Resize;
use crate::cluster::objects::{Claim, Pv};
use crate::model::error::Result;
use crate::model::mark::Mark;
use crate::model::size;

impl Task<'_> {
    pub(super) async fn expand(&mut self, pv: &Pv, cached: &Claim) -> Result<()> {
        // The cache may not show our own last write yet.
        let Some(before) = self.controller.live.claim(&cached.id).await?.filter(Claim::is_resizing) else {
            return Ok(());
        };
        self.backend.equipped()?;
        let wanted = &before.wish.size;
        let claim = self.record(&before, |resize| resize.started(wanted)).await?;
        if claim.version != before.version {
            self.tell(&claim.id, "Resizing", &format!("Resizing volume {} to {wanted}", self.name)).await;
        }
        match self.grow(pv, &claim).await {
            Ok(capacity) => {
                self.record(&claim, |resize| resize.finished(capacity.clone())).await?;
                info!(capacity, "resized");
                self.tell(&claim.id, "VolumeResizeSuccessful", &format!("Resized the volume to {capacity}")).await;
                Ok(())
            }
            Err(error) => self.record(&claim, |resize| resize.failed(&error)).await.and(Err(error)),
        }
    }

    /// Grows the storage, then its mark, then its PV. Returns the new capacity.
    async fn grow(&mut self, pv: &Pv, claim: &Claim) -> Result<String> {
        let (bytes, limit) = admission::size_range(&claim.wish)?;
        let mut has = self.mark()?.offer.map_or(0, |offer| offer.bytes);
        if has < bytes {
            has = self.backend.call(&mut self.hold, Operation::Expand { bytes, limit }).await?.bytes;
            let note_size = move |mark: &mut Mark| mark.offer.iter_mut().for_each(|offer| offer.bytes = has);
            self.hold.step(move |volume| volume.update(note_size)).await?;
        }
        let capacity = size::format(has);
        if size::parse(&pv.capacity) != Ok(has) {
            self.writer()?.patch_pv(pv, json!({ "spec": { "capacity": { "storage": capacity } } })).await?;
        }
        Ok(capacity)
    }

    /// Writes the claim's status, if `change` changes it.
    async fn record(&self, claim: &Claim, change: impl FnOnce(Resize) -> Resize) -> Result<Claim> {
        let old = claim.resize.clone().unwrap_or_default();
        let new = change(old.clone());
        if new == old {
            return Ok(claim.clone());
        }
        self.writer()?.patch_claim(claim, Some("status"), new.patch()).await
    }
}
