//! The new node's part of a move. Its copy is `making` until the move is committed, so until then it can be undone.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::transit::Role;
use wharfinger_storage::{Reading, moving};

use crate::cluster::objects::{MOVE, Mounter, Move, Order, Phase, Progress, Pv, new_pv};
use crate::cluster::reconcile::task::Task;
use crate::cluster::relocation::{is_pv_of, pv_swap};

impl Task<'_> {
    pub(super) async fn arrive(&mut self, mut found: Move) -> Result<()> {
        // The old node may be gone for good.
        if found.phase.may_abort()
            && let Err(error) = self.moving_claim(&found).await
        {
            return Err(self.react(found, error).await);
        }
        let taken = match found.phase {
            Phase::Copying => self.copy(&mut found).await,
            Phase::Finishing => self.finish(&mut found).await,
            Phase::Committed => self.switch(&mut found).await,
            Phase::Asked | Phase::Waiting | Phase::Closing | Phase::Reopening | Phase::Switched => Ok(()),
            Phase::Done | Phase::Aborting | Phase::Aborted => Ok(()),
        };
        match taken {
            Err(error) => Err(self.react(found, error).await),
            Ok(()) => Ok(()),
        }
    }

    /// Leaves this node with no copy, or with one that is `making`.
    async fn check_vacant(&mut self) -> Result<()> {
        self.moves_config()?;
        if self.marked_state() == Some(State::Undoing) {
            self.undo().await?;
        }
        if matches!(self.role(), Some(Role::Arriving { .. })) {
            return Ok(());
        }
        // An archive's mark is not where a volume's is.
        let (name, access) = (self.name.to_string(), self.status.access(self.store));
        let old = self.store.handle.marks(access, Reading::Fresh, move |mark| mark.volume == name).await?;
        if old.is_empty() && self.locked.mark().is_none() {
            return Ok(());
        }
        Err(Kind::Failed.error(format!(
            "it has a copy of the volume already. If that is an old one, run `wharfinger orphans purge {}` there",
            self.name
        )))
    }

    async fn copy(&mut self, found: &mut Move) -> Result<()> {
        self.check_vacant().await?;
        let pv = self.context.kube.pv(self.name).await?;
        let is_ordered = |order: Order| (&order.id, &order.to) == (&found.id, &found.to);
        let gives_order =
            |pv: &Pv| pv.move_order.as_deref().is_some_and(|order| Order::read(order).is_ok_and(is_ordered));
        // The old node is about to see that too.
        let Some(pv) = pv.filter(gives_order) else { return Err(Kind::Pending.error("the PV gives no such order")) };
        if pv.mounter == Mounter::Host && !self.backend.config.is_csi_driver {
            return Err(Kind::Invalid.error("the PV is a csi PV: set `csiDriver: true` for the backend there"));
        }
        if !self.context.node().lies_in(&found.request.topology) {
            return Err(Kind::Invalid.error("the class's allowedTopologies leave that node out: choose another"));
        }
        self.context.check_node(self.status)?;
        self.make_empty(found).await?;
        let first = self.fill(found).await?;
        self.note_change_of_room();
        let copied = |found: &mut Move| {
            found.enter(Phase::Waiting);
            found.progress = Progress::after(first.bytes, 0);
        };
        self.records()?.change(found, copied).await
    }

    async fn finish(&mut self, found: &mut Move) -> Result<()> {
        self.check_vacant().await?;
        self.make_empty(found).await?;
        let last = match self.fill(found).await {
            Err(error) if error.kind == Kind::Busy => return self.back_off(found, error.message).await,
            last => last?,
        };
        if !last.is_still {
            return Err(Kind::Failed.error("the other host has not shut its copy: check that node, and its host's log"));
        }
        self.moving_claim(found).await?;
        if self.context.kube.pv(self.name).await?.is_some() {
            return Err(Kind::Pending.error("the volume has a PV again"));
        }
        // What cannot be built now could not be built once there is no way back.
        let mark = self.mark()?;
        self.next_pv(found, &mark)?;
        let commit = |found: &mut Move| {
            found.enter(Phase::Committed);
            found.committed = Some(mark.created.clone());
            found.progress = Progress::after(last.bytes, last.wire_bytes);
        };
        self.records()?.change(found, commit).await?;
        self.switch(found).await
    }

    /// All but where the volume lies is as in the old one.
    fn next_pv(&self, found: &Move, mark: &Mark) -> Result<PersistentVolume> {
        let old = found.pv.as_deref().ok_or_else(|| Kind::Failed.error("the move's record has lost the PV"))?;
        let (node, mounter) = (self.context.node(), Pv::from(old.clone()).mounter);
        let fresh = new_pv(mark, &node, &self.store.location, self.store.is_node_bound, mounter)?;
        let mut next = pv_swap::relocated(old, &fresh)?;
        next.annotations_mut().remove(MOVE);
        if let Some((spec, fresh)) = next.spec.as_mut().zip(fresh.spec) {
            spec.capacity = fresh.capacity;
        }
        Ok(next)
    }

    async fn switch(&mut self, found: &mut Move) -> Result<()> {
        let is_the_copy = |mark: &&Mark| {
            Some(&mark.created) == found.committed.as_ref() && matches!(mark.state, State::Making | State::Published)
        };
        let Some(mark) = self.locked.mark().filter(is_the_copy).cloned() else {
            let abort = |found: &mut Move| {
                found.enter(Phase::Aborting);
                found.failure = Some(format!("node {} has lost its copy", found.to));
            };
            return self.records()?.change(found, abort).await;
        };
        if mark.state == State::Making {
            // Else a volume with no PV would pass for one that the cluster has forgotten.
            self.note_as_known(&found.claim).await?;
            self.locked.step(moving::finish_move).await?;
        }
        self.restore().await?;
        match self.context.kube.pv(self.name).await? {
            None => self.writer()?.create_pv(&self.next_pv(found, &self.mark()?)?).await?,
            Some(pv) if is_pv_of(&self.mark()?, &pv) => {}
            Some(_) => {
                return Err(Kind::Retry.error("another PV has the volume's name: set it to Retain, and delete it"));
            }
        }
        self.hasten_binding(&found.claim, &found.to).await;
        self.records()?.change(found, |found| found.enter(Phase::Switched)).await
    }
}
