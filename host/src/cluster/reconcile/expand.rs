//! Growing a bound volume.

use serde_json::json;
use tracing::info;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::size;

use super::task::Task;
use crate::capabilities::SizeRange;
use crate::cluster::admission;
use crate::cluster::objects::resize::Resize;
use crate::cluster::objects::{Claim, ClaimSpec, Pv};
use crate::runtime::Outcome;

impl Task<'_> {
    pub(super) async fn expand(&mut self, pv: &Pv, cached: &Claim) -> Result<()> {
        // The cache may not show our own last write yet.
        let Some(before) = self.context.kube.claim(&cached.id).await?.filter(Claim::is_resizing) else {
            return Ok(());
        };
        let wanted = &before.spec.size;
        let has = self.mark()?.offer.map_or(0, |offer| offer.bytes);
        let resize = before.resize.clone().unwrap_or_default();
        if size::parse(wanted).is_ok_and(|bytes| bytes <= has) {
            if resize.is_handed_back() && pv.csi.is_some() {
                return self.check_again(pv, &before, &resize).await;
            }
            if resize.waits_for_node() {
                return Ok(());
            }
        }
        self.status.check_able()?;
        let claim = self.write_status(&before, |resize| resize.started(wanted)).await?;
        if claim.version != before.version {
            self.tell(&claim.id, "Resizing", &format!("Resizing volume {} to {wanted}", self.name)).await;
        }
        let grown = match admission::size_range(&claim.spec) {
            Ok((bytes, limit)) => self.grow(pv, bytes.max(has), limit).await,
            Err(error) => Err(error),
        };
        self.conclude(pv, &claim, wanted, grown).await
    }

    /// Repeats the controller's part at the size that it has reached, as external-resizer does. A driver that grows on
    /// the node alone has reached none, so there the claim may ask for less.
    async fn check_again(&mut self, pv: &Pv, claim: &Claim, resize: &Resize) -> Result<()> {
        self.status.check_able()?;
        let grows_on_node = self.store.handle.driver(&self.store.ids).await?.grows_on_node;
        let wanted = resize.allocated().filter(|_| !grows_on_node).unwrap_or(&claim.spec.size);
        let claim = self.write_status(claim, |resize| resize.with_allocated(wanted)).await?;
        let grown = match admission::size_range(&ClaimSpec { size: wanted.clone(), ..claim.spec.clone() }) {
            Ok((bytes, limit)) => self.grow(pv, bytes, limit).await,
            Err(error) => Err(error),
        };
        self.conclude(pv, &claim, wanted, grown).await
    }

    async fn conclude(&mut self, pv: &Pv, claim: &Claim, wanted: &str, grown: Result<Outcome>) -> Result<()> {
        match grown {
            Ok(outcome) if outcome.needs_node_step => {
                self.write_status(claim, |resize| resize.left_to_node(pv.is_grown_by_kubelet())).await?;
                self.tell(
                    &claim.id,
                    "FileSystemResizeRequired",
                    &format!("The node must now take in the size of {wanted}"),
                )
                .await;
                Ok(())
            }
            Ok(outcome) => {
                let capacity = size::format(outcome.bytes);
                self.write_status(claim, |resize| resize.finished(capacity.clone())).await?;
                info!(capacity, "resized");
                self.tell(&claim.id, "VolumeResizeSuccessful", &format!("Resized the volume to {capacity}")).await;
                Ok(())
            }
            Err(error) => {
                let error = with_way_out(error, claim, &pv.name);
                self.write_status(claim, |resize| resize.failed(&error)).await.and(Err(error))
            }
        }
    }

    /// Grows the storage, then its mark, then its PV.
    pub(super) async fn grow(&mut self, pv: &Pv, bytes: u64, limit: Option<u64>) -> Result<Outcome> {
        let outcome = self.grow_storage(SizeRange { least: bytes, most: limit }).await?;
        let bytes = outcome.bytes;
        self.locked
            .step(move |volume| volume.update(|mark| mark.offer.iter_mut().for_each(|offer| offer.bytes = bytes)))
            .await?;
        if size::parse(&pv.capacity) != Ok(bytes) {
            self.writer()?.patch_pv(pv, json!({ "spec": { "capacity": { "storage": size::format(bytes) } } })).await?;
        }
        self.count_success("expand");
        Ok(outcome)
    }

    /// Writes the claim's status, if `change` changes it.
    async fn write_status(&self, claim: &Claim, change: impl FnOnce(Resize) -> Resize) -> Result<Claim> {
        let old = claim.resize.clone().unwrap_or_default();
        let new = change(old.clone());
        if new == old {
            return Ok(claim.clone());
        }
        self.writer()?.patch_claim(claim, Some("status"), new.patch()).await
    }
}

/// A request never goes back to the size that its claim has, so "ask for less" alone may be no way out.
fn with_way_out(error: Error, claim: &Claim, pv: &str) -> Error {
    let has = claim.resize.as_ref().and_then(|resize| resize.capacity.as_deref());
    let Some(has) = has.filter(|_| error.kind.waits_for_change() || error.kind == Kind::NoSpace) else { return error };
    let is_reached =
        |limit: &&String| size::parse(limit).is_ok_and(|limit| size::parse(has).is_ok_and(|has| has >= limit));
    let cause = match claim.spec.limit.as_ref().filter(is_reached) {
        Some(limit) => format!("the volume has reached the claim's limit of {limit}, which cannot be changed"),
        None if error.kind == Kind::Unsupported => format!("{error}. For more room, copy the data to a larger claim"),
        None => format!("{error}. From Kubernetes 1.32 on, a request can be lowered, but only to more than {has}"),
    };
    let message = format!(
        "{cause}. To take the request back and keep the data: set PV {pv} to Retain, delete the claim, remove the uid \
         from the PV's claimRef, and make the claim again with {has}"
    );
    Error { message, ..error }
}
