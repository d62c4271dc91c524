//! From a waiting claim to a PV, and back to nothing if no PV comes of it.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::info;
use wharfinger_storage::exports::foreign_target::{self, LEAVE_PATIENCE};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::holder::Holder;
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::request::Request;

use crate::cluster::guard::Reason;
use crate::cluster::objects::{Mounter, Pv, new_pv};
use crate::cluster::pv_index::PvIndex;
use crate::cluster::reconcile::assignment::Assignment;
use crate::cluster::reconcile::decide::{self, Demand, FoundClaim, FoundPv, Settlement};
use crate::cluster::reconcile::task::Task;

impl Task<'_> {
    /// For a volume that has no mark, or is `making`. Undoes what there is if it is no longer wanted.
    pub(super) async fn provision(&mut self, demand: Demand<Assignment>) -> Result<()> {
        let demand = Demand::of(self.admit_and_protect(demand).await);
        if self
            .locked
            .mark()
            .is_some_and(|mark| demand.abandons(|(assignment, request)| self.is_as_begun(mark, assignment, request)))
        {
            // A passing fault of this host's must not start an undo.
            self.status.check_able()?;
            self.undo().await?;
        }
        let Some((assignment, request)) = demand.wanted()? else { return Ok(()) };
        if let Some(source) = &assignment.source {
            let message = source.origin().progress();
            self.context.events.progress(self.note(&assignment.claim.id, "Provisioning", &message)).await;
        }
        self.state.index.set_making(self.name, true);
        let made = match self.remote_source(&assignment) {
            Some(node) => Box::pin(self.fetch_clone(request, node)).await,
            None => self.make(request).await,
        };
        let Err(error) = made else { return self.create_pv().await };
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

    /// The node of its source, if that is another.
    fn remote_source<'s>(&self, assignment: &'s Assignment) -> Option<&'s String> {
        assignment.source.as_ref()?.node().filter(|node| **node != self.context.node_name)
    }

    /// What comes from another node has no origin until it is whole.
    fn is_as_begun(&self, mark: &Mark, assignment: &Assignment, request: &Request) -> bool {
        match self.remote_source(assignment) {
            Some(_) => mark.transit.is_some() && mark.request == Request { origin: None, ..request.clone() },
            None => mark.request == *request,
        }
    }

    /// Passes once no node can still be writing the filesystem of a remote disk.
    pub(super) async fn wait_for_formatter(&mut self) -> Result<()> {
        let Some(node) = self.locked.mark().and_then(|mark| mark.formatter.clone()) else { return Ok(()) };
        if node == self.context.node_name {
            return self.locked.lend(LEAVE_PATIENCE, |mut volume| foreign_target::leave(&mut volume)).await;
        }
        if self.context.kube.node(&node).await?.is_some() {
            return Err(Kind::Retry.error(format!(
                "node {node} began to make the filesystem, and may still write to it: start its host. If that node is \
                 off for good, delete its Node"
            )));
        }
        self.locked.step(|volume| volume.update(|mark| mark.formatter = None)).await
    }

    async fn admit_and_protect(&self, demand: Demand<Assignment>) -> Result<Option<(Assignment, Request)>> {
        let Some(assignment) = demand.wanted()? else { return Ok(None) };
        let admitted = self.admit(assignment).await?;
        if let Some((Assignment { source: Some(source), .. }, request)) = &admitted {
            source.protect(self.writer()?, request).await?;
        }
        Ok(admitted)
    }

    /// Ends in `offered`.
    async fn make(&mut self, request: Request) -> Result<()> {
        let mark = self.new_mark(request);
        self.keep_shares_out_of_volumes()?;
        let abandoned = CancellationToken::new();
        let (signal, claims, name) = (abandoned.clone(), &self.context.cache.claims, self.name);
        self.locked.touch(|volume| volume.begin(mark).map(|()| volume.abandon_on(signal)))?;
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
            mark.set_offer(offer);
            mark.zeroed = None;
        };
        self.locked.step(|volume| volume.update(store_offer)).await
    }

    async fn create_pv(&mut self) -> Result<()> {
        self.restore().await?;
        // Its first claim waits again, so it is not retained any more.
        self.set_holder(Holder { retained_at: None, ..self.mark()?.holder() }).await?;
        let mark = self.mark()?;
        let mounter = Mounter::of_new_volumes(&self.backend.config);
        let pv = new_pv(&mark, &self.context.node(), &self.store.location, self.store.is_node_bound, mounter)?;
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
        self.note_change_of_room();
        Ok(())
    }

    /// For a `published` volume whose first claim still waits.
    pub(super) async fn restore_pv(&mut self) -> Result<()> {
        let mark = self.mark()?;
        if mark.rebound_to.is_none() && mark.was_made_for(&mark.holder().claim.uid) {
            return self.settle_offer().await;
        }
        Err(Kind::Invalid.error(format!(
            "this claim has had a volume, which has since gone to claim {}. If the cluster was restored from a backup, \
             delete this claim, and run `wharfinger recover` on node {}",
            mark.last_claim(),
            self.context.node_name
        )))
    }

    /// Finds out what became of a PV that may have been created.
    pub(super) async fn settle_offer(&mut self) -> Result<()> {
        self.backend.known_scope()?;
        let (kube, mark) = (&self.context.kube, self.mark()?);
        let claim = FoundClaim::of(kube.claim(&mark.holder().claim).await?.as_ref(), self.name);
        let pv = kube.pv(self.name).await?.map_or(FoundPv::None, |pv| self.whose(&pv, &mark));
        match decide::settle_offer(mark.state, mark.request.policy, pv, claim) {
            Settlement::Publish => self.mark_published().await,
            Settlement::CreatePv => self.create_pv().await,
            Settlement::Leave => Ok(()),
            Settlement::Undo => self.undo().await,
            Settlement::Blocked => Err(decide::name_is_a_strangers(self.name)),
            Settlement::Keep => self.keep().await,
            Settlement::UndoUnlessAPvLeadsToIt => {
                let (pvs, guard) = (PvIndex::read(kube, "").await?, self.guard());
                let footprint = guard.footprint(&mark);
                let is_reached = pvs.find(|pv| footprint.is_reached_by(pv))?.is_some();
                // Its PV may have gone with a restore of the cluster.
                if is_reached || self.locked.step(|volume| volume.has_been_used()).await? {
                    self.keep().await
                } else {
                    self.undo().await
                }
            }
        }
    }

    fn whose(&self, pv: &Pv, mark: &Mark) -> FoundPv {
        let Ok(record) = &pv.record else { return FoundPv::Stranger };
        if self.guard().footprint(mark).is_in_record(&record.into()) { FoundPv::Ours } else { FoundPv::Rival }
    }

    async fn keep(&mut self) -> Result<()> {
        info!("keeping the storage, which has no PV of ours but may hold data");
        let mark = self.mark()?;
        let shows_use = !mark.brings_data() && (mark.path_in_root().is_some() || mark.mount.is_some());
        if shows_use && !self.locked.step(|volume| volume.has_been_used()).await? {
            // It is empty, so it need hold no claim back.
            self.note_as_known(&mark.holder().claim).await?;
        }
        self.advance(State::Published).await
    }

    pub(super) async fn undo(&mut self) -> Result<()> {
        if self.marked_state() != Some(State::Undoing) {
            // That cannot be taken back.
            self.check_may_destroy(Reason::Mark).await?;
            self.advance(State::Undoing).await?;
        }
        self.destroy_storage().await?;
        self.locked.step(|volume| volume.forget()).await?;
        info!("undid a provision that gave no PV");
        if !self.status.awaited.is_empty() {
            // It may have held a claim back.
            self.state.recheck.notify_one();
        }
        Ok(())
    }
}
