//! One look at a CSI volume. It has no mark: first its intent in the journal stands for one, then its PV.

mod forward;
mod provision;
mod retain;
mod tend;

use std::sync::atomic::Ordering;

use wharfinger_storage::config::grants::CsiGrant;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::State;

use self::forward::Forward;
use super::assignment::{self, Assignment};
use super::decide::is_at_rest;
use super::subject::Subject;
use super::task::Task;
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::events::Note;
use crate::cluster::objects::Pv;

/// The volume that the journal has for the claim of this key.
pub fn begun(status: &BackendStatus, key: &str) -> Option<String> {
    status.csi_state.as_ref()?.journal.find(|intent| key.strip_prefix("pvc-") == Some(&intent.mark.request.claim.uid))
}

/// Whether [`look`] would neither ask nor change anything.
pub fn is_idle(context: &Context, state: &BackendState, status: &BackendStatus, pv: &Pv) -> bool {
    is_at_rest(pv)
        && !retain::may_leave_volume(pv)
        && !context.cache.rewound.includes(pv)
        && state.index.get(&pv.name).is_none()
        && status.csi_state.as_ref().is_some_and(|csi_state| !csi_state.journal.may_hold(&pv.name))
}

/// `key` is a PV's name, or `pvc-<uid>` for a claim. The two differ where the grant names volumes otherwise.
pub async fn look(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    grant: &CsiGrant,
    key: &str,
    subject: &Subject,
) -> Result<()> {
    let begun = begun(status, key);
    let assignment = match subject {
        Subject::Waiting(claim) if begun.is_none() => assignment::take(context, state, status, claim, false).await?,
        Subject::Waiting(_) | Subject::Pv(..) | Subject::Nothing => None,
    };
    let name = match subject {
        Subject::Pv(pv, _) => Some(pv.name.clone()),
        Subject::Waiting(_) | Subject::Nothing => {
            begun.or_else(|| Some(grant.volume_name(&assignment.as_ref()?.claim.id.uid)))
        }
    };
    let Some(name) = name else { return Ok(()) };
    let is_idle = matches!(subject, Subject::Pv(pv, None) if (pv.is_static && !pv.has_finalizer) || is_at_rest(pv));
    let (Some(csi_state), Ok(store)) = (&status.csi_state, &status.store) else {
        // Whoever waits for the driver is told why.
        return if is_idle { Ok(()) } else { status.check_able() };
    };
    let lacks_record = match subject {
        Subject::Pv(pv, _) if retain::may_leave_volume(pv) && csi_state.is_here(pv, &context.node()) == Ok(true) => {
            !csi_state.retained.has(pv, &store.cluster).await?
        }
        Subject::Pv(..) | Subject::Waiting(_) | Subject::Nothing => false,
    };
    let is_rewound = matches!(subject, Subject::Pv(pv, _) if context.cache.rewound.includes(pv));
    if is_idle && !lacks_record && !is_rewound && !csi_state.journal.may_hold(&name) {
        state.index.set(key, None);
        return Ok(());
    }
    let work = async {
        let task = Task::lock(context, state, status, store, &name).await?;
        run(&mut Forward { task, csi_state, grant }, subject, assignment).await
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

async fn run(forward: &mut Forward<'_>, subject: &Subject, assignment: Option<Assignment>) -> Result<()> {
    let (journal, name) = (&forward.csi_state.journal, forward.task.name);
    if let Some(intent) = journal.get(name)? {
        if assignment.is_some() {
            return Err(forward.name_is_taken());
        }
        forward.task.check_ours(&intent.mark)?;
        match forward.task.context.cache.pvs.get(name).filter(|pv| forward.is_here(pv)) {
            Some(_) => forward.close(&intent.mark),
            None if intent.mark.state == State::Kept => return Ok(()),
            None => return forward.settle(intent).await,
        }
    }
    if let Subject::Pv(pv, resizing) = subject {
        return forward.tend(pv, resizing.as_deref()).await;
    }
    match assignment {
        Some(assignment) => forward.provision(assignment).await,
        None => Ok(()),
    }
}
