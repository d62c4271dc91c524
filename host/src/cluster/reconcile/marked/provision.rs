//! From a waiting claim to a PV, and back to nothing if no PV comes of it.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::info;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::request::Request;

use crate::cluster::objects::{Pv, new_pv};
use crate::cluster::origins;
use crate::cluster::reconcile::assignment::Assignment;
use crate::cluster::reconcile::decide::{self, Demand, FoundClaim, FoundPv, Settlement};
use crate::cluster::reconcile::task::Task;

impl Task<'_> {
    /// For a volume that has no mark, or is `making`. Undoes what there is if it is no longer wanted.
    pub(super) async fn provision(&mut self, demand: Demand<Assignment>) -> Result<()> {
        let demand = Demand::of(self.admit_and_protect(demand).await);
        if self.locked.mark().is_some_and(|mark| demand.abandons(|(_, request)| *request == mark.request)) {
            // A passing fault of this host's must not start an undo.
            self.status.check_able()?;
            self.undo().await?;
        }
        let Some((assignment, request)) = demand.wanted()? else { return Ok(()) };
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

    async fn admit_and_protect(&self, demand: Demand<Assignment>) -> Result<Option<(Assignment, Request)>> {
        let Some(assignment) = demand.wanted()? else { return Ok(None) };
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
        let offer = tokio::select! {
            offer = self.make_storage() => offer?,
            never = watch => never,
        };
        let store_offer = |mark: &mut Mark| {
            mark.state = State::Offered;
            mark.offer = Some(offer);
            mark.zeroed = None;
        };
        self.locked.step(|volume| volume.update(store_offer)).await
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
        if self.marked_state() == Some(State::Published) {
            return Ok(());
        }
        self.advance(State::Published).await?;
        self.announce(&self.mark()?.request.claim);
        Ok(())
    }

    /// Finds out what became of a PV that may have been created. A `published` volume comes here
    /// too if its claim still waits, and gets its PV back.
    pub(super) async fn settle_offer(&mut self) -> Result<()> {
        self.backend.known_scope()?;
        let (kube, mark) = (&self.context.kube, self.mark()?);
        let claim = FoundClaim::of(kube.claim(&mark.request.claim).await?.as_ref(), self.name);
        let pv = kube.pv(self.name).await?.map_or(FoundPv::None, |pv| self.whose(&pv, &mark));
        match decide::settle_offer(mark.state, mark.request.policy, pv, claim) {
            Settlement::Publish => self.mark_published().await,
            Settlement::CreatePv => self.create_pv().await,
            Settlement::Leave => Ok(()),
            Settlement::Undo => self.undo().await,
            Settlement::Blocked => Err(decide::name_is_a_strangers(self.name)),
            Settlement::Keep => self.keep().await,
            Settlement::UndoUnlessAPvLeadsToIt => {
                let users = kube.pvs("", |pv| pv.source.as_ref() == mark.source()).await?;
                if users.is_empty() { self.undo().await } else { self.keep().await }
            }
        }
    }

    fn whose(&self, pv: &Pv, mark: &Mark) -> FoundPv {
        let Ok(record) = &pv.record else { return FoundPv::Stranger };
        // Nodes that were cloned from one image have stores with the same id.
        let is_here = record.node.as_ref().is_none_or(|node| *node == mark.host || *node == self.context.node_name);
        if is_here && pv.lies_in(&self.store.ids) { FoundPv::Ours } else { FoundPv::Rival }
    }

    async fn keep(&mut self) -> Result<()> {
        info!("keeping the storage, which has no PV of ours but may hold data");
        self.advance(State::Published).await
    }

    pub(super) async fn undo(&mut self) -> Result<()> {
        self.advance(State::Undoing).await?;
        self.destroy_storage().await?;
        self.locked.step(|volume| volume.forget()).await?;
        info!("undid a provision that gave no PV");
        Ok(())
    }
}
