//! The old node's part of a move, from the order to the end of its copy.

use serde_json::json;
use tracing::{info, warn};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::request::Request;
use wharfinger_storage::model::transit::Role;
use wharfinger_storage::moving;
use wharfinger_storage::system::copy::how_to_grant;

use super::common::wait;
use crate::cluster::events::Note;
use crate::cluster::moves::records::lease_name;
use crate::cluster::objects::{MOVE, Move, Order, Phase, Pv};
use crate::cluster::reconcile::subject::Subject;
use crate::cluster::reconcile::task::Task;
use crate::cluster::relocation::is_pv_of;
use crate::metrics;

/// The volume as it is now, whatever it was made from.
fn request_for(mark: &Mark) -> Request {
    let bytes = mark.offer.as_ref().map_or(mark.request.bytes, |offer| offer.bytes);
    let limit = mark.request.limit.map(|limit| limit.max(bytes));
    Request { bytes, limit, origin: None, ..mark.request.clone() }
}

impl Task<'_> {
    /// For a volume with no move under way from this node. `last` is the record that it has, if any.
    pub(super) async fn take_up_order(&mut self, subject: &Subject, last: Option<Move>) -> Result<()> {
        if self.role() == Some(Role::Leaving) {
            return self.settle_without_record().await;
        }
        if !matches!(subject, Subject::Pv(pv, _) if pv.move_order.is_some()) {
            return Ok(());
        }
        let Some(pv) = self.own_pv().await? else { return Ok(()) };
        let (Some(order), Some(claim)) = (&pv.move_order, &pv.claim) else { return Ok(()) };
        let order = match Order::read(order) {
            Ok(order) if last.as_ref().is_some_and(|last| last.id == order.id) => return self.remove_order(&pv).await,
            Ok(order) if order.pv_uid == pv.uid => order,
            Ok(_) => {
                self.warn_pv(&pv, "the order to move it was given to an earlier PV, and is dropped").await;
                return self.remove_order(&pv).await;
            }
            Err(error) => {
                self.warn_pv(&pv, &error.message).await;
                return Ok(());
            }
        };
        match last {
            // The node that it came from may be gone for good.
            Some(last) if last.phase.has_ended() || last.phase == Phase::Switched || last.is_clone() => {
                self.records()?.remove(&last).await?;
            }
            Some(_) => return Err(wait("the last move has yet to end")),
            None => {}
        }
        let (mark, nodes) = (self.mark()?, [&*self.context.node_name, &order.to]);
        let mut new = Move::new(&order.id, self.name, self.backend.config.key(), nodes, request_for(&mark));
        new.claim = claim.clone();
        new.options = order.options;
        new.filesystem = mark.filesystem;
        self.records()?.create(&new).await?;
        info!(to = new.to, "moving");
        self.tell(claim, "Moving", &format!("Moving the volume from node {} to node {}", new.from, new.to)).await;
        if self.locked.step(|volume| Ok(moving::hides_xattrs(volume))).await? {
            let message = format!(
                "the host cannot see trusted.* xattrs, so the new copy lacks any that the volume has. Only a privileged \
                 pod writes those. If they matter, cancel the move, and {}",
                how_to_grant("SYS_ADMIN")
            );
            self.context.events.warning(self.note(claim, "XattrsNotCopied", &message)).await;
        }
        self.depart(new).await
    }

    async fn warn_pv(&self, pv: &Pv, message: &str) {
        let from = &self.backend.config.provisioner;
        self.context.events.warning(Note { about: pv.reference(), from, reason: "MoveFailed", message }).await;
    }

    /// Read live. `None` unless it leads to this node's copy.
    pub(super) async fn own_pv(&self) -> Result<Option<Pv>> {
        Ok(self
            .context
            .kube
            .pv(self.name)
            .await?
            .filter(|pv| self.locked.mark().is_some_and(|mark| is_pv_of(mark, pv))))
    }

    async fn remove_order(&self, pv: &Pv) -> Result<()> {
        let patch = json!({ "metadata": { "resourceVersion": pv.version, "annotations": { MOVE: null } } });
        self.writer()?.patch_pv(pv, patch).await.map(drop)
    }

    /// Someone has removed the record, or the cluster is another. The PV says which copy is the volume.
    async fn settle_without_record(&mut self) -> Result<()> {
        match self.context.kube.pv(self.name).await? {
            Some(pv) if is_pv_of(&self.mark()?, &pv) => {
                self.locked.step(moving::reopen).await?;
                self.restore().await
            }
            Some(pv) if pv.node().is_some_and(|node| *node != self.context.node_name) => {
                self.locked.step(|volume| moving::retire(volume, true)).await
            }
            Some(_) | None => {
                let (volume, node) = (self.name, &self.context.node_name);
                let message = format!(
                    "Lease {} is gone, which had the record of this volume's move. The data is safe: run `wharfinger \
                     recover --use {volume}` on node {node}",
                    lease_name(volume)
                );
                warn!("{message}");
                let claim = self.mark()?.holder().claim;
                self.context.events.warning(self.note(&claim, "MoveFailed", &message)).await;
                Ok(())
            }
        }
    }

    pub(super) async fn depart(&mut self, mut found: Move) -> Result<()> {
        loop {
            let before = (found.phase, found.round);
            let taken = match found.phase {
                _ if found.phase.may_abort() && self.marked_state() != Some(State::Published) => {
                    self.withdraw_offer();
                    self.moving_claim(&found).await.and(Err(Kind::Missing.error("its mark is gone")))
                }
                Phase::Asked | Phase::Copying | Phase::Waiting => self.serve_in_use(&mut found).await,
                Phase::Closing => self.close(&mut found).await,
                Phase::Finishing => self.serve_shut(&mut found).await,
                Phase::Reopening => self.reopen(&mut found).await,
                Phase::Aborting => self.abort(&mut found).await,
                Phase::Switched => self.retire(&mut found).await,
                Phase::Committed | Phase::Done | Phase::Aborted => {
                    self.withdraw_offer();
                    Ok(())
                }
            };
            match taken {
                // To abort would destroy all that is left of the data.
                Err(error) if error.kind == Kind::Missing && found.phase.may_abort() => {
                    let message = format!(
                        "the volume is lost here ({error}). Node {} keeps what it has copied until you cancel the move",
                        found.to
                    );
                    return Err(self.react(found, Kind::Retry.error(message)).await);
                }
                Err(error) => return Err(self.react(found, error).await),
                // Nothing would tell this host that the other has stalled.
                Ok(()) if before == (found.phase, found.round) && found.phase == Phase::Finishing => {
                    return Err(wait("the copies are being compared"));
                }
                Ok(()) if before == (found.phase, found.round) => return Ok(()),
                Ok(()) => {}
            }
        }
    }

    /// The PV, if it still gives the order. Otherwise the move is cancelled.
    pub(super) async fn follow_order(&self, found: &mut Move, pv: Option<Pv>) -> Result<Option<Pv>> {
        let pv = pv.ok_or_else(|| Kind::Failed.error("the volume's PV is gone, or leads to other storage"))?;
        let order = pv.move_order.as_deref().and_then(|order| Order::read(order).ok());
        let Some(Order { options, .. }) = order.filter(|order| order.id == found.id) else {
            self.records()?.change(found, |found| found.enter(Phase::Aborting)).await?;
            return Ok(None);
        };
        if options != found.options {
            self.records()?.change(found, |found| found.options = options).await?;
        }
        Ok(Some(pv))
    }

    pub(super) fn has_grown(&self, found: &Move) -> Result<bool> {
        Ok(request_for(&self.mark()?).bytes != found.request.bytes)
    }

    async fn serve_in_use(&mut self, found: &mut Move) -> Result<()> {
        self.moves_config()?;
        let claim = self.moving_claim(found).await?;
        let Some(pv) = self.follow_order(found, self.own_pv().await?).await? else { return Ok(()) };
        if pv.is_terminating || pv.claim.as_ref() != Some(&found.claim) || found.to == found.from {
            return Err(Kind::Failed.error("the PV is being deleted, has another claim, or is on that node already"));
        }
        // The cluster has gone back to before the volume was shut.
        if self.role() == Some(Role::Leaving) {
            return self.records()?.change(found, |found| found.enter(Phase::Reopening)).await;
        }
        if self.has_grown(found)? {
            let request = request_for(&self.mark()?);
            self.tell(&found.claim, "Moving", "The volume has grown, so its copy starts over at the new size").await;
            let start_over = |found: &mut Move| {
                found.enter(Phase::Copying);
                found.round += 1;
                found.request = request.clone();
            };
            return self.records()?.change(found, start_over).await;
        }
        if !self.context.move_server.serves(found) {
            let source = self.locked.step(moving::open_in_use).await?;
            self.offer(found, source)?;
        }
        self.admit_peer(found);
        if found.phase == Phase::Waiting { self.wait_for_pods(found, &claim).await } else { Ok(()) }
    }

    async fn abort(&mut self, found: &mut Move) -> Result<()> {
        self.put_back(found).await?;
        let is_its_order = |order: &str| Order::read(order).is_ok_and(|order| order.id == found.id);
        if let Some(pv) = self.own_pv().await?.filter(|pv| pv.move_order.as_deref().is_some_and(is_its_order)) {
            self.remove_order(&pv).await?;
        }
        self.end_move(found, Phase::Aborted, None).await?;
        let stays = format!("The volume stays on node {}", found.from);
        match &found.failure {
            Some(failure) => {
                warn!("the move has failed: {failure}");
                metrics::count_operation(&self.backend.config, "move", std::time::Duration::ZERO, true);
                self.context
                    .events
                    .warning(self.note(&found.claim, "MoveFailed", &format!("{failure}. {stays}")))
                    .await;
            }
            None => self.tell(&found.claim, "MoveCancelled", &stays).await,
        }
        Ok(())
    }

    async fn end_move(&self, found: &mut Move, phase: Phase, note: Option<String>) -> Result<()> {
        let end = |found: &mut Move| {
            found.phase = phase;
            found.note = note.clone();
            found.pv = None;
        };
        self.records()?.change(found, end).await
    }

    /// From `deleting` on, the old copy is seen to like any other, so the move need not wait for that to succeed.
    async fn retire(&mut self, found: &mut Move) -> Result<()> {
        self.withdraw_offer();
        if self.role() == Some(Role::Leaving) {
            if self.own_pv().await?.is_some() {
                return Err(Kind::Retry.error("the PV leads to the old copy again: set it to Retain, and delete it"));
            }
            // With no PV, the new copy may have been destroyed with its claim, or lost with its node.
            let keeps_data = !found.options.delete_source || self.context.kube.pv(self.name).await?.is_none();
            self.locked.step(move |volume| moving::retire(volume, keeps_data)).await?;
        }
        let is_due = self.locked.mark().is_some_and(|mark| mark.has_left() && mark.state == State::Deleting);
        let trouble = if is_due { self.finish_deletion().await.err() } else { None };
        let note = trouble.map(|error| format!("its old copy on node {} is still being seen to: {error}", found.from));
        self.end_move(found, Phase::Done, note).await?;
        info!(to = found.to, "moved");
        self.count_success("move");
        self.tell(&found.claim, "Moved", &format!("The volume is now on node {}", found.to)).await;
        Ok(())
    }
}
