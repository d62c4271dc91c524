//! One look at a CSI volume. It has no mark: first its intent in the journal stands for one, then its PV.

mod provision;
mod tend;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::order::{self, Order};
use super::{Subject, Task, is_at_rest};
use crate::capabilities::csi::Papers;
use crate::cluster::controller::Controller;
use crate::cluster::csi::Desk;
use crate::cluster::duty::{Duty, Post};
use crate::cluster::events::Note;
use crate::cluster::objects::Pv;
use crate::config::grants::CsiGrant;
use crate::model::csi::Credentials;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Mark, State};

/// `key` is a PV's name, or `pvc-<uid>` for a claim. The two differ where the grant names volumes otherwise.
pub async fn look(
    controller: &Controller,
    duty: &Duty,
    post: &Post,
    grant: &CsiGrant,
    key: &str,
    subject: &Subject,
) -> Result<()> {
    let begun = post
        .desk
        .as_ref()
        .and_then(|desk| desk.journal.find(|intent| key.strip_prefix("pvc-") == Some(&intent.mark.request.claim.uid)));
    let order = match subject {
        Subject::Waiting(claim) if begun.is_none() => order::take(controller, duty, post, claim, false).await?,
        _ => None,
    };
    let name = match (subject, begun, &order) {
        (Subject::Pv(pv, _), ..) => pv.name.clone(),
        (_, Some(name), _) => name,
        (_, None, Some(order)) => grant.volume_name(&order.claim.id.uid),
        (_, None, None) => return Ok(()),
    };
    let is_idle = matches!(subject, Subject::Pv(pv, None) if pv.is_static || is_at_rest(pv));
    let (Some(desk), Ok(site)) = (&post.desk, &post.site) else {
        // Whoever waits for the driver is told why.
        return if is_idle { Ok(()) } else { post.check_able() };
    };
    if is_idle && !desk.journal.may_hold(&name) {
        duty.ledger.set(key, None);
        return Ok(());
    }
    let work = async {
        let hold = site.store.hold(post.access(site), &name).await?;
        let task =
            Task { controller, duty, post, backend: &post.backend, site, name: &name, hold, started: Instant::now() };
        Forward { task, desk, grant }.run(subject, order).await
    };
    let result = work.await;
    duty.ledger.set_making(key, false);
    match &result {
        Ok(()) => duty.ledger.set(key, None),
        // The driver may have gone, or the journal passed to another host.
        Err(error) if matches!(error.kind, Kind::Retry | Kind::Busy) => duty.doubt.notify_one(),
        Err(_) => {}
    }
    if let (Subject::Nothing, Err(error)) = (subject, &result)
        && ![Kind::Pending, Kind::Busy].contains(&error.kind)
    {
        let (from, message) = (&post.backend.config.provisioner, &format!("cannot settle volume {name}: {error}"));
        controller
            .events
            .warning(Note { about: desk.journal.reference(), from, reason: "VolumeFailedDelete", message })
            .await;
    }
    desk.has_room_changed.store(true, Ordering::Relaxed);
    result
}

struct Forward<'a> {
    task: Task<'a>,
    desk: &'a Arc<Desk>,
    grant: &'a CsiGrant,
}

impl Forward<'_> {
    async fn run(&mut self, subject: &Subject, order: Option<Order>) -> Result<()> {
        let (journal, name) = (&self.desk.journal, self.task.name);
        if let Some(intent) = journal.get(name)? {
            if order.is_some() {
                return Err(self.name_is_taken());
            }
            self.task.check_ours(&intent.mark)?;
            match self.task.controller.cache.pvs.get(name).filter(|pv| self.is_here(pv)) {
                Some(_) => self.close(&intent.mark),
                None if intent.mark.state == State::Kept => return Ok(()),
                None => return self.settle(intent).await,
            }
        }
        match (subject, order) {
            (Subject::Pv(pv, resizing), _) => self.tend(pv, resizing.as_deref()).await,
            (_, Some(order)) => self.provision(order).await,
            _ => Ok(()),
        }
    }

    /// Ends the intent of a volume that has a PV.
    fn close(&self, intent: &Mark) {
        self.desk.journal.forget(self.task.name);
        if intent.state == State::Offered {
            self.task.announce(&intent.request.claim);
        }
    }

    /// The same name gives the same volume, so a PV of this name and driver names ours.
    fn is_here(&self, pv: &Pv) -> bool {
        self.desk.is_here(pv, &self.task.controller.node()) == Ok(true)
    }

    fn assume(&mut self, mark: Mark, credentials: Credentials) -> Result<()> {
        self.task.hold.touch(|volume| volume.assume(mark, Papers { credentials, enter: None }))
    }

    fn name_is_taken(&self) -> Error {
        let name = self.task.name;
        Kind::Invalid.error(format!(
            "another claim's volume is named {name}: make the claim again, or raise volumeNameUIDLength"
        ))
    }
}
