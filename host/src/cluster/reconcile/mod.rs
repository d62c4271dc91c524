//! One look at one volume: compares its claim, its PV and its mark, and takes the steps that are due.

mod admit;
mod assignment;
mod decide;
mod destroy;
mod expand;
mod finalizer;
mod forwarded;
mod marked;
mod snapshots;
mod subject;
mod task;
// The fake store is in no release build.
#[cfg(all(test, debug_assertions))]
mod tests;

use std::time::Instant;

use tracing::{debug, warn};
use wharfinger_storage::model::error::{Error, Kind};
use wharfinger_storage::model::request::ClaimRef;

pub use self::decide::Next;
use self::subject::{Subject, UNHEALTHY};
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::events::Note;
use crate::cluster::objects::{Leadership, Phase};
use crate::cluster::slots::{Lane, Work};
use crate::cluster::volume_index::Condition;
use crate::metrics;

/// Where a volume waits for its next look. `put_off` is the long job for which its last look found no room.
pub fn lane(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    volume: &str,
    put_off: Option<Work>,
) -> Lane {
    if snapshots::is_snapshot(context, volume) {
        return snapshots::lane(context, status, volume, put_off);
    }
    let for_claim = |claim: &ClaimRef, work| Lane { namespace: claim.namespace.clone(), work };
    let for_nobody = |work| Lane { namespace: String::new(), work };
    match Subject::of(context, &status.backend.config, volume) {
        Subject::Pv(pv, _) if pv.orders_deletion() => {
            pv.claim.as_ref().map_or(for_nobody(Work::Delete), |claim| for_claim(claim, Work::Delete))
        }
        Subject::Waiting(claim) => for_claim(&claim.id, put_off.unwrap_or(Work::Quick)),
        Subject::Pv(_, Some(claim)) => for_claim(&claim.id, put_off.unwrap_or(Work::Grow)),
        Subject::Nothing if let Some(found) = context.cache.move_of(&status.backend.config, volume) => {
            let work = if found.phase == Phase::Switched { Work::Delete } else { put_off.unwrap_or(Work::Quick) };
            for_claim(&found.claim, work)
        }
        // A mark or an intent with no claim and no PV may have to be undone.
        Subject::Nothing if is_unsettled(state, status, volume) => for_nobody(Work::Delete),
        Subject::Pv(_, None) | Subject::Nothing => for_nobody(put_off.unwrap_or(Work::Quick)),
    }
}

fn is_unsettled(state: &BackendState, status: &BackendStatus, volume: &str) -> bool {
    state.index.get(volume) == Some(Condition::Unsettled) || forwarded::begun(status, volume).is_some()
}

/// Whether a look at a PV's volume would find nothing to do. Most are so, and need no worker.
pub fn is_idle(context: &Context, state: &BackendState, volume: &str) -> bool {
    let Some(status) = state.status().filter(|status| context.is_current(status)) else { return false };
    let config = &status.backend.config;
    let subject = Subject::of(context, config, volume);
    let (Subject::Pv(pv, None), Ok(store), Leadership::Leading) = (&subject, &status.store, status.leadership) else {
        return false;
    };
    !snapshots::is_snapshot(context, volume)
        && match config.grants.csi {
            Some(_) => forwarded::is_idle(context, state, &status, pv),
            None => !marked::needs_lock(context, state, &status, store, volume, &subject, false),
        }
}

pub async fn attempt(context: &Context, state: &BackendState, volume: &str, failures: u32) -> Next {
    let Some(status) = state.status().filter(|status| status.leadership != Leadership::Following) else {
        return Next::Rest;
    };
    // The status has the cluster's id, which may be another by now.
    if !context.is_current(&status) {
        debug!("catching up");
        return Next::Soon;
    }
    let config = &status.backend.config;
    let subject = Subject::of(context, config, volume);
    // Else every host would read it, at each try.
    if let Subject::Waiting(claim) = &subject
        && claim.is_abridged
        && state.index.get(volume).is_none()
        && forwarded::begun(&status, volume).is_none()
    {
        if let Err(error) = context.check_caught_up(&status) {
            debug!("{error}");
            return Next::Soon;
        }
        if !assignment::may_concern(context, state, &status, claim) {
            return Next::Rest;
        }
    }
    let subject = match subject {
        Subject::Waiting(claim) if claim.is_abridged => match context.kube.claim(&claim.id).await {
            Ok(Some(claim)) if claim.is_waiting() => Subject::Waiting(claim.into()),
            // The watch is about to say so.
            Ok(_) => return Next::Rest,
            Err(error) => {
                warn!("{error}");
                return Next::BackOff;
            }
        },
        subject => subject,
    };
    let started = Instant::now();
    let is_snapshot = snapshots::is_snapshot(context, volume);
    let result = match &config.grants.csi {
        _ if is_snapshot => Box::pin(snapshots::look(context, state, &status, volume)).await,
        Some(grant) => forwarded::look(context, state, &status, grant, volume, &subject).await,
        None => marked::look(context, state, &status, volume, &subject).await,
    };
    let Err(error) = result else { return Next::Rest };

    let can_work = status.store.is_ok() && status.leadership == Leadership::Leading;
    let reaction = decide::after_failure(error.kind, failures, can_work);
    if !reaction.warns {
        debug!("{error}");
        return reaction.next;
    }
    warn!(kind = ?error.kind, "{error}");
    if is_snapshot {
        metrics::count_operation(config, snapshots::operation(context, &status, volume), started.elapsed(), true);
        snapshots::warn(context, &status, volume, &error).await;
    }
    if let Some(operation) = subject.operation() {
        metrics::count_operation(config, operation, started.elapsed(), true);
    }
    report(context, state, &status, volume, &subject, &error).await;
    reaction.next
}

async fn report(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    volume: &str,
    subject: &Subject,
    error: &Error,
) {
    let Some((about, reason)) = subject.audience() else { return };
    if reason == UNHEALTHY {
        let condition = if error.kind == Kind::Missing { Condition::Missing } else { Condition::Unserved };
        state.index.set(volume, Some(condition));
    }
    let from = &status.backend.config.provisioner;
    context.events.warning(Note { about, from, reason, message: &error.message }).await;
}
