//! From a waiting claim to a PV, and back to nothing if no PV comes of it.

use serde_json::json;
use tracing::info;

use super::{Order, Task};
use crate::capabilities::Operation;
use crate::cluster::admission;
use crate::cluster::objects::{Claim, SELECTED_NODE, new_pv};
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Mark, Offer, State};
use crate::model::request::{Policy, Request};

impl Task<'_> {
    /// For a volume that has no mark, or is `making`. With no order, undoes what there is.
    pub(super) async fn provision(&mut self, order: Option<Result<Order>>) -> Result<()> {
        let wanted = match order {
            Some(Ok(order)) => self.admit(&order).await,
            Some(Err(error)) => Err(error),
            None => Ok(None),
        };
        let is_abandoned = self.hold.mark().is_some_and(|mark| match &wanted {
            Ok(wanted) => wanted.as_ref().is_none_or(|(_, request)| *request != mark.request),
            Err(error) => error.kind.is_final() && self.backend.equipped().is_ok(),
        });
        if is_abandoned {
            self.undo().await?;
        }
        let Some((claim, request)) = wanted? else { return Ok(()) };
        match self.make(request).await {
            Ok(()) => self.create_pv().await,
            Err(error) => {
                if error.kind == Kind::Pending {
                    self.tell(&claim.id, "Provisioning", &error.message).await;
                }
                if error.kind.is_final() && self.hold.mark().is_some() {
                    let both = |undo: Error| undo.kind.error(format!("{error}; and then: {undo}"));
                    self.undo().await.map_err(both)?;
                }
                if error.kind == Kind::NoSpace && claim.wish.selected_node.is_some() && claim.wish.node.is_none() {
                    // This hands the claim back to the scheduler.
                    let patch = json!({ "metadata": { "annotations": { SELECTED_NODE: null } } });
                    self.writer()?.patch_claim(&claim, None, patch).await?;
                }
                Err(error)
            }
        }
    }

    /// `None` if the claim, read live, no longer waits as the cache says that it does.
    async fn admit(&self, Order { claim, class }: &Order) -> Result<Option<(Claim, Request)>> {
        let plugin = &self.backend.equipped()?.description;
        let request = admission::admit(claim, class, plugin, &self.backend.config.defaults())?;
        let live = self.controller.live.claim(&claim.id).await?;
        Ok(live.filter(|live| live.is_waiting() && live.wish == claim.wish).map(|live| (live, request)))
    }

    /// Ends in `offered`.
    async fn make(&mut self, request: Request) -> Result<()> {
        let mark = Mark {
            version: Mark::VERSION,
            state: State::Making,
            volume: self.name.into(),
            cluster: self.site.cluster.clone(),
            host: self.controller.node_name.clone(),
            provisioner: self.backend.config.provisioner.clone(),
            store: self.site.id.clone(),
            request,
            notes: String::new(),
            place: None,
            offer: None,
        };
        self.hold.step(|volume| volume.begin(mark)).await?;
        let outcome = self.backend.call(&mut self.hold, Operation::Provision).await?;
        let source = outcome.source.ok_or_else(|| Kind::Failed.error("the plugin gave no source: fix the plugin"))?;
        let offer = Offer { bytes: outcome.bytes, size_enforced: false, source };
        self.hold
            .step(|volume| {
                volume.check_present()?;
                volume.update(|mark| (mark.state, mark.offer) = (State::Offered, Some(offer)))
            })
            .await
    }

    async fn create_pv(&mut self) -> Result<()> {
        let mark = self.mark()?;
        let pv = new_pv(&mark, &self.controller.node(), &self.site.location, self.site.is_node_bound)?;
        match self.writer()?.create_pv(&pv).await {
            Ok(_) => self.publish().await,
            // It may be another host's, or our own from a request that was sent twice.
            Err(error) if error.kind == Kind::Busy => Box::pin(self.settle_offer()).await,
            Err(error) => Err(error),
        }
    }

    async fn publish(&mut self) -> Result<()> {
        if self.state() == Some(State::Published) {
            return Ok(());
        }
        self.advance(State::Published).await?;
        self.duty.sound().insert(self.name.into());
        let claim = self.mark()?.request.claim;
        info!(claim = %format_args!("{}/{}", claim.namespace, claim.name), "provisioned");
        self.tell(&claim, "ProvisioningSucceeded", &format!("Successfully provisioned volume {}", self.name)).await;
        Ok(())
    }

    /// Finds out what became of a PV that may have been created. A `published` volume comes here
    /// too if its claim still waits, and gets its PV back.
    pub(super) async fn settle_offer(&mut self) -> Result<()> {
        let (live, mark) = (&self.controller.live, self.mark()?);
        // In this order: once the claim is gone, no host starts to create its PV.
        let claim = live.claim(&mark.request.claim).await?;
        let pv = live.pv(self.name).await?;
        let is_waiting = claim.as_ref().is_some_and(Claim::is_waiting);
        match pv {
            Some(pv) if pv.lies_in(&self.site.id) => self.publish().await,
            None if is_waiting => {
                self.hold.step(|volume| volume.check_present()).await?;
                self.create_pv().await
            }
            _ if mark.state == State::Published => Ok(()),
            // Another host won the race.
            Some(pv) if pv.record.is_ok() => self.undo().await,
            Some(_) if is_waiting => {
                Err(Kind::Retry.error(format!("a PV named {} exists, and is not this volume: delete it", self.name)))
            }
            _ => {
                // The PV may have come and gone unseen, and left data behind.
                let source = mark.offer.map(|offer| offer.source);
                let may_hold_data = mark.request.policy == Policy::Retain
                    || claim.is_some_and(|claim| claim.volume.as_deref() == Some(self.name))
                    || !live.pvs("", |pv| pv.source == source).await?.is_empty();
                if !may_hold_data {
                    return self.undo().await;
                }
                info!("keeping the storage, which has no PV of ours but may hold data");
                self.advance(State::Published).await
            }
        }
    }

    pub(super) async fn undo(&mut self) -> Result<()> {
        self.advance(State::Undoing).await?;
        self.destroy().await?;
        self.hold.step(|volume| volume.forget()).await?;
        info!("undid a provision that gave no PV");
        Ok(())
    }
}
