//! From a waiting claim to a PV, and back to nothing if no PV comes of it.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::info;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::{Offer, State};
use wharfinger_storage::model::request::{ClaimRef, Policy, Request};
use wharfinger_storage::model::text::clip;

use super::{Assignment, Task};
use crate::capabilities::Operation;
use crate::cluster::objects::{Claim, Pv, Refusal, new_pv};
use crate::cluster::placement::Chooser;
use crate::cluster::{admission, origins, placement};

impl Task<'_> {
    /// For a volume that has no mark, or is `making`. With no order, undoes what there is.
    pub(super) async fn provision(&mut self, assignment: Option<Result<Assignment>>) -> Result<()> {
        let wanted = match assignment {
            Some(Ok(assignment)) => self.admit_and_protect(assignment).await,
            Some(Err(error)) => Err(error),
            None => Ok(None),
        };
        let is_abandoned = self.locked.mark().is_some_and(|mark| match &wanted {
            Ok(wanted) => wanted.as_ref().is_none_or(|(_, request)| *request != mark.request),
            Err(error) => error.kind.is_final(),
        });
        if is_abandoned {
            // A passing fault of this host's must not start an undo.
            self.status.check_able()?;
            self.undo().await?;
        }
        let Some((assignment, request)) = wanted? else { return Ok(()) };
        if let Some(source) = &assignment.source {
            let message = format!("Copying claim {}", source.claim.id.name);
            self.context.events.progress(self.note(&assignment.claim.id, "Provisioning", &message)).await;
        }
        self.state.index.set_making(self.name, true);
        let Err(error) = self.make(request).await else { return self.create_pv().await };
        if error.kind == Kind::Pending {
            self.context.events.progress(self.note(&assignment.claim.id, "Provisioning", &error.message)).await;
        }
        if error.kind.is_final() && self.locked.mark().is_some() {
            self.undo().await.map_err(|undo| undo.kind.error(format!("{error}; and then: {undo}")))?;
        }
        if matches!(error.kind, Kind::NoSpace | Kind::Denied) {
            self.pass_on(&assignment, error).await
        } else {
            Err(error)
        }
    }

    /// Lets another node try a claim that this one has no room or no grant for.
    pub(super) async fn pass_on(
        &self,
        Assignment { claim, class, chooser, .. }: &Assignment,
        error: Error,
    ) -> Result<()> {
        let refusal = Refusal { bytes: claim.spec.bytes(), reason: clip(&error.message, 400) };
        let refuse = || self.state.index.refuse(placement::kind_of(&claim.spec, &class.parameters), refusal);
        match chooser {
            Chooser::Fixed => Err(error),
            Chooser::Scheduler => {
                refuse();
                self.writer()?.reschedule(claim).await.and(Err(error))
            }
            Chooser::Room if !refuse() => Err(error),
            // The claim is placed again, and warned only if no host is left.
            Chooser::Room => {
                info!("passing the claim on: {error}");
                Err(Kind::Pending.error(error.message))
            }
        }
    }

    /// `None` if the claim, read live, no longer waits as the cache says that it does.
    pub(super) async fn admit(&self, assignment: Assignment) -> Result<Option<(Assignment, Request)>> {
        self.status.check_able()?;
        let mut request = admission::admit(&assignment.claim, &assignment.class, self.backend)?;
        request.origin = assignment.source.as_ref().map(|source| source.origin());
        // A driver would hand over, by its name, a volume that another host has made and whose PV is gone.
        let is_new_to_all = self
            .status
            .csi_state
            .as_ref()
            .is_none_or(|csi_state| csi_state.journal.was_ours_at(assignment.claim.created));
        if self.locked.mark().is_none() && is_new_to_all && self.context.cache.is_fresh(&assignment.claim) {
            return Ok(Some((assignment, request)));
        }
        let current = self.context.kube.claim(&assignment.claim.id).await?;
        let current = current.map(|claim| claim.without_aliases(&self.backend.config.class_match));
        let current = current.filter(|claim| claim.is_waiting() && claim.spec == assignment.claim.spec);
        Ok(current.map(|claim| (Assignment { claim: claim.into(), ..assignment }, request)))
    }

    async fn admit_and_protect(&self, assignment: Assignment) -> Result<Option<(Assignment, Request)>> {
        let admitted = self.admit(assignment).await?;
        if let Some((Assignment { source: Some(source), .. }, request)) = &admitted {
            origins::protect(self.writer()?, &source.claim, request).await?;
        }
        Ok(admitted)
    }

    /// Ends in `offered`.
    async fn make(&mut self, request: Request) -> Result<()> {
        let mark = self.new_mark(request);
        let abandoned = CancellationToken::new();
        let (signal, claims, name) = (abandoned.clone(), &self.context.cache.claims, self.name);
        self.locked.step(|volume| volume.begin(mark).map(|()| volume.abandon_on(signal))).await?;
        // A copy may take hours, and its claim go meanwhile.
        let watch = async {
            while claims.get(name).is_some_and(|claim| claim.is_waiting()) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            abandoned.cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = self.call(Operation::Provision, None) => outcome?,
            never = watch => never,
        };
        let source = outcome.source.ok_or_else(|| Kind::Failed.error("the plugin gave no source: fix the plugin"))?;
        self.locked
            .step(move |volume| {
                volume.check_made()?;
                let offer = Offer { bytes: outcome.bytes, size_enforced: volume.is_size_enforced(), source };
                volume.update(|mark| (mark.state, mark.offer, mark.zeroed) = (State::Offered, Some(offer), None))
            })
            .await
    }

    async fn create_pv(&mut self) -> Result<()> {
        self.restore().await?;
        let mark = self.mark()?;
        let pv = new_pv(&mark, &self.context.node(), &self.store.location, self.store.is_node_bound)?;
        match self.writer()?.create_pv(&pv).await {
            Ok(()) => self.mark_published().await,
            // It may be another host's, or our own from a request that was sent twice.
            Err(error) if error.kind == Kind::Busy => Box::pin(self.settle_offer()).await,
            Err(error) => Err(error),
        }
    }

    async fn mark_published(&mut self) -> Result<()> {
        if self.state() == Some(State::Published) {
            return Ok(());
        }
        self.advance(State::Published).await?;
        self.announce(&self.mark()?.request.claim);
        Ok(())
    }

    pub(super) fn announce(&self, claim: &ClaimRef) {
        self.count_success("provision");
        self.context.cache.note_served(&claim.uid);
        info!(claim = %format_args!("{}/{}", claim.namespace, claim.name), "provisioned");
        let message = format!("Successfully provisioned volume {}", self.name);
        self.context.events.defer(self.note(claim, "ProvisioningSucceeded", &message));
    }

    /// Finds out what became of a PV that may have been created. A `published` volume comes here
    /// too if its claim still waits, and gets its PV back.
    pub(super) async fn settle_offer(&mut self) -> Result<()> {
        let (kube, mark) = (&self.context.kube, self.mark()?);
        // In this order: once the claim is gone, no host starts to create its PV.
        let claim = kube.claim(&mark.request.claim).await?;
        let pv = kube.pv(self.name).await?;
        let is_waiting = claim.as_ref().is_some_and(Claim::is_waiting);
        // Nodes that were cloned from one image have stores with the same id.
        let is_here = |node: &String| *node == mark.host || *node == self.context.node_name;
        let is_elsewhere = |pv: &Pv| pv.record.as_ref().is_ok_and(|record| !record.node.iter().all(is_here));
        match pv {
            Some(pv) if pv.lies_in(&self.store.ids) && !is_elsewhere(&pv) => self.mark_published().await,
            None if is_waiting => self.create_pv().await,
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
                    || !kube.pvs("", |pv| pv.source == source).await?.is_empty();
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
        self.locked.step(|volume| volume.forget()).await?;
        info!("undid a provision that gave no PV");
        Ok(())
    }
}
