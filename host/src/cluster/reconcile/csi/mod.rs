//! One look at a CSI volume. It has no mark: first its intent in the journal stands for one, then its PV.

mod provision;
mod tend;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use wharfinger_storage::config::grants::CsiGrant;
use wharfinger_storage::model::csi::Credentials;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::stores::csi;
use wharfinger_storage::stores::csi::CallContext;

use super::assignment::Assignment;
use super::{Subject, Task, assignment, is_at_rest};
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::csi::CsiState;
use crate::cluster::events::Note;
use crate::cluster::objects::Pv;

/// `key` is a PV's name, or `pvc-<uid>` for a claim. The two differ where the grant names volumes otherwise.
pub async fn look(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    grant: &CsiGrant,
    key: &str,
    subject: &Subject,
) -> Result<()> {
    let begun = status.csi_state.as_ref().and_then(|csi_state| {
        csi_state.journal.find(|intent| key.strip_prefix("pvc-") == Some(&intent.mark.request.claim.uid))
    });
    let assignment = match subject {
        Subject::Waiting(claim) if begun.is_none() => assignment::take(context, state, status, claim, false).await?,
        _ => None,
    };
    let name = match (subject, begun, &assignment) {
        (Subject::Pv(pv, _), ..) => pv.name.clone(),
        (_, Some(name), _) => name,
        (_, None, Some(assignment)) => grant.volume_name(&assignment.claim.id.uid),
        (_, None, None) => return Ok(()),
    };
    let is_idle = matches!(subject, Subject::Pv(pv, None) if pv.is_static || is_at_rest(pv));
    let (Some(csi_state), Ok(store)) = (&status.csi_state, &status.store) else {
        // Whoever waits for the driver is told why.
        return if is_idle { Ok(()) } else { status.check_able() };
    };
    if is_idle && !csi_state.journal.may_hold(&name) {
        state.index.set(key, None);
        return Ok(());
    }
    let work = async {
        let locked = store.handle.lock_volume(status.access(store), &name).await?;
        let task = Task {
            context,
            state,
            status,
            backend: &status.backend,
            store,
            name: &name,
            locked,
            started: Instant::now(),
        };
        Forward { task, csi_state, grant }.run(subject, assignment).await
    };
    let result = work.await;
    state.index.set_making(key, false);
    match &result {
        Ok(()) => state.index.set(key, None),
        // The driver may have gone, or the journal passed to another host.
        Err(error) if matches!(error.kind, Kind::Retry | Kind::Busy) => state.recheck.notify_one(),
        Err(_) => {}
    }
    if let (Subject::Nothing, Err(error)) = (subject, &result)
        && ![Kind::Pending, Kind::Busy].contains(&error.kind)
    {
        let (from, message) = (&status.backend.config.provisioner, &format!("cannot settle volume {name}: {error}"));
        context
            .events
            .warning(Note { about: csi_state.journal.reference(), from, reason: "VolumeFailedDelete", message })
            .await;
    }
    csi_state.has_room_changed.store(true, Ordering::Relaxed);
    result
}

struct Forward<'a> {
    task: Task<'a>,
    csi_state: &'a Arc<CsiState>,
    grant: &'a CsiGrant,
}

impl Forward<'_> {
    async fn run(&mut self, subject: &Subject, assignment: Option<Assignment>) -> Result<()> {
        let (journal, name) = (&self.csi_state.journal, self.task.name);
        if let Some(intent) = journal.get(name)? {
            if assignment.is_some() {
                return Err(self.name_is_taken());
            }
            self.task.check_ours(&intent.mark)?;
            match self.task.context.cache.pvs.get(name).filter(|pv| self.is_here(pv)) {
                Some(_) => self.close(&intent.mark),
                None if intent.mark.state == State::Kept => return Ok(()),
                None => return self.settle(intent).await,
            }
        }
        match (subject, assignment) {
            (Subject::Pv(pv, resizing), _) => self.tend(pv, resizing.as_deref()).await,
            (_, Some(assignment)) => self.provision(assignment).await,
            _ => Ok(()),
        }
    }

    /// Ends the intent of a volume that has a PV.
    fn close(&self, intent: &Mark) {
        self.csi_state.journal.forget(self.task.name);
        if intent.state == State::Offered {
            self.task.announce(&intent.request.claim);
        }
    }

    /// The same name gives the same volume, so a PV of this name and driver names ours.
    fn is_here(&self, pv: &Pv) -> bool {
        self.csi_state.is_here(pv, &self.task.context.node()) == Ok(true)
    }

    fn assume(&mut self, mark: Mark, credentials: Credentials) -> Result<()> {
        self.task.locked.touch(|volume| csi::assume(volume, mark, CallContext { credentials, enter: None }))
    }

    fn name_is_taken(&self) -> Error {
        let name = self.task.name;
        Kind::Invalid.error(format!(
            "another claim's volume is named {name}: make the claim again, or raise volumeNameUIDLength"
        ))
    }
}
