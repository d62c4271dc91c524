//! Takes a volume out of use on its old node, and puts it back if the move does not get through.
//!
//! The PV goes first. Without it no pod is scheduled, and no kubelet mounts the volume, whatever becomes of the hosts.

use std::time::Duration;

use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::transit::Role;
use wharfinger_storage::moving;

use super::common::{host_is_down, wait};
use crate::cluster::moves::pods::{self, Eviction, User};
use crate::cluster::objects::{Claim, Move, Phase, Pv};
use crate::cluster::reconcile::task::Task;
use crate::cluster::relocation::pv_swap;

/// The pods get their volume back if the new node asks for nothing for this long. It may be syncing its disk.
const SILENCE_PATIENCE: Duration = Duration::from_mins(10);
/// A PV goes in two writes, and Kubernetes may write between them.
const REMOVAL_TRIES: usize = 10;

impl Task<'_> {
    /// Why the volume cannot be shut yet, its pods aside.
    fn hindrance(&self, found: &Move, claim: &Claim) -> Option<String> {
        if claim.is_resizing() {
            // A claim that is bound anew takes its PV's size, whatever its filesystem has.
            return Some("the claim is growing, which may need a pod that uses it".into());
        }
        if claim.is_protected {
            return Some("the claim is being cloned".into());
        }
        self.mover_on(&found.to).is_none().then(|| host_is_down(&found.to))
    }

    pub(super) async fn wait_for_pods(&mut self, found: &mut Move, claim: &Claim) -> Result<()> {
        if let Some(hindrance) = self.hindrance(found, claim) {
            return Err(wait(hindrance));
        }
        self.end_pods(found).await?;
        self.records()?.change(found, |found| found.enter(Phase::Closing)).await
    }

    /// Returns the claim's pods, which are all ending. `busy` if one is to run on.
    async fn end_pods(&self, found: &Move) -> Result<Vec<User>> {
        let (kube, namespace) = (&self.context.untrimmed, &found.claim.namespace);
        let users = pods::users(kube, &found.claim).await?;
        let running: Vec<&User> = users.iter().filter(|user| !user.is_ending).collect();
        if let Some(User { name, .. }) = running.first().filter(|_| !found.options.evict) {
            return Err(Kind::Busy.error(format!("pod {name} uses the claim: stop it, or order the move with --evict")));
        }
        for user in &running {
            pods::evict(kube, namespace, user, Eviction::Trial).await?;
        }
        for (index, user) in running.iter().enumerate() {
            match pods::evict(kube, namespace, user, Eviction::Real).await {
                // To try again would evict the first ones again and again.
                Err(error) if error.kind == Kind::Busy && index > 0 => {
                    return Err(Kind::Failed.error(format!("all its pods must stop at once, but {error}")));
                }
                evicted => evicted?,
            }
        }
        Ok(users)
    }

    pub(super) async fn close(&mut self, found: &mut Move) -> Result<()> {
        if let Some(pv) = self.context.kube.pv(self.name).await? {
            let Some(pv) = self.follow_order(found, self.own_pv().await?.filter(|own| own.uid == pv.uid)).await? else {
                return Ok(());
            };
            self.begin_leaving(found).await?;
            self.remove_pv(found, &pv).await?;
        }
        if found.pv.is_none() {
            return Err(Kind::Failed.error("the volume's PV is gone"));
        }
        let claim = self.moving_claim(found).await?;
        if let Some(hindrance) = self.hindrance(found, &claim) {
            return self.back_off(found, hindrance).await;
        }
        if self.has_grown(found)? || self.role() != Some(Role::Leaving) {
            return self.back_off(found, "the volume has changed".into()).await;
        }
        match self.end_pods(found).await.as_deref() {
            Ok([]) => {}
            Ok([User { name, is_overdue: false, .. }, ..]) => return Err(wait(format!("pod {name} has yet to end"))),
            Ok([User { name, .. }, ..]) => {
                return Err(Kind::Busy.error(format!("pod {name} should have ended by now: check its node")));
            }
            Err(error) if error.kind == Kind::Busy => return self.back_off(found, error.message.clone()).await,
            Err(error) => return Err(error.clone()),
        }
        let finish = |found: &mut Move| {
            found.enter(Phase::Finishing);
            found.round += 1;
        };
        let mut next = found.clone();
        finish(&mut next);
        self.offer_shut(&next).await?;
        self.records()?.change(found, finish).await
    }

    async fn begin_leaving(&mut self, found: &Move) -> Result<()> {
        if self.role().is_some() {
            return Ok(());
        }
        // Else a volume with no PV would pass for one that the cluster has forgotten.
        self.note_as_known(&self.mark()?.holder().claim).await?;
        let id = found.id.clone();
        self.locked.step(move |volume| moving::begin_leaving(volume, &id)).await
    }

    /// No write succeeds unless the PV is still as it was saved.
    async fn remove_pv(&self, found: &mut Move, pv: &Pv) -> Result<()> {
        for _ in 0..REMOVAL_TRIES {
            let Some(object) = pv_swap::read(&self.context.untrimmed, pv).await? else { return Ok(()) };
            let saved = pv_swap::with_spec(&object, &serde_json::json!(object.spec))?;
            self.records()?.change(found, |found| found.pv = Some(saved.clone().into())).await?;
            match pv_swap::take_away(self.writer()?, &object.into()).await {
                Err(error) if error.kind == Kind::Busy => {}
                other => other?,
            }
        }
        Err(Kind::Busy.error("something keeps changing the PV"))
    }

    async fn offer_shut(&mut self, found: &Move) -> Result<()> {
        if self.context.move_server.serves(found) {
            return Ok(());
        }
        let source = self.locked.step(moving::shut).await?;
        self.offer(found, source)
    }

    pub(super) async fn serve_shut(&mut self, found: &mut Move) -> Result<()> {
        self.moves_config()?;
        if self.role() != Some(Role::Leaving) || self.own_pv().await?.is_some() {
            return self.back_off(found, "the volume has a PV again".into()).await;
        }
        self.offer_shut(found).await?;
        if self.mover_on(&found.to).is_none() {
            return self.back_off(found, host_is_down(&found.to)).await;
        }
        if self.admit_peer(found) > SILENCE_PATIENCE {
            return self.back_off(found, format!("node {} has stalled", found.to)).await;
        }
        Ok(())
    }

    pub(super) async fn back_off(&self, found: &mut Move, reason: String) -> Result<()> {
        self.records()?.change(found, |found| found.enter(Phase::Reopening)).await?;
        let message = format!("The volume stays in use on node {} for now, since {reason}", found.from);
        self.context.events.warning(self.note(&found.claim, "MoveDelayed", &message)).await;
        Ok(())
    }

    pub(super) async fn reopen(&mut self, found: &mut Move) -> Result<()> {
        self.put_back(found).await?;
        let start_over = |found: &mut Move| {
            found.enter(Phase::Copying);
            found.round += 1;
            found.pv = None;
        };
        self.records()?.change(found, start_over).await
    }

    /// Leaves the volume with its PV, and served.
    pub(super) async fn put_back(&mut self, found: &mut Move) -> Result<()> {
        self.withdraw_offer();
        if self.marked_state() != Some(State::Published) || (found.pv.is_none() && self.role().is_none()) {
            return Ok(());
        }
        // Its deletion cannot be taken back.
        if let Some(pv) = self.own_pv().await?.filter(|pv| pv.is_terminating && found.pv.is_some()) {
            self.remove_pv(found, &pv).await?;
        }
        match (self.context.kube.pv(self.name).await?, &found.pv) {
            (None, Some(saved)) => {
                self.writer()?.create_pv(saved).await?;
                self.hasten_binding(&found.claim, &found.from).await;
            }
            (Some(_), _) if self.own_pv().await?.is_none() => {
                return Err(Kind::Retry.error("another PV has the volume's name: set it to Retain, and delete it"));
            }
            (Some(_), _) | (None, None) => {}
        }
        if self.role() == Some(Role::Leaving) {
            self.locked.step(moving::reopen).await?;
        }
        self.restore().await
    }
}
