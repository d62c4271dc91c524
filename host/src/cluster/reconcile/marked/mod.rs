//! One look at a volume that has a mark in its store, or is to get one.

mod attach;
mod holder;
mod moving;
mod provision;
mod reclaim;
mod shares;

use k8s_openapi::api::core::v1::ObjectReference;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::model::summary::MarkSummary;

use self::moving::Followed;
use super::assignment::{self, Assignment};
use super::decide::{self, Demand, Seen, Step};
use super::subject::{Subject, UNHEALTHY};
use super::task::Task;
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::events::Note;
use crate::cluster::known_volumes::KnownVolumes;
use crate::cluster::objects::{Leadership, Move};
use crate::cluster::verified_store::VerifiedStore;
use crate::cluster::volume_index::Condition;

pub async fn look(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    volume: &str,
    subject: &Subject,
) -> Result<()> {
    let result = take_steps(context, state, status, volume, subject).await;
    // Nothing is to be destroyed, so nothing that is wrong with the storage need keep the PV.
    if let (Err(error), Subject::Pv(pv, _)) = (&result, subject)
        && error.kind != Kind::Busy
        && (pv.is_terminating && pv.has_finalizer && pv.policy == Policy::Retain)
        && status.fence.is_open()
    {
        if let (Ok(record), Some(claim)) = (&pv.record, &pv.claim) {
            let known_volumes = KnownVolumes::of(&context.kube, &status.backend, &context.node_name);
            known_volumes.add(&record.store, volume, &claim.uid).await?;
        }
        context.kube.set_finalizer(pv, false).await?;
    }
    attach::release_if_pv_is_gone(context, &status.backend.config, volume).await?;
    result
}

async fn take_steps(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    volume: &str,
    subject: &Subject,
) -> Result<()> {
    let known = state.index.get(volume);
    let demand = match subject {
        Subject::Pv(pv, _) if pv.is_static => return Ok(()),
        Subject::Waiting(claim) => {
            let is_fetched = |found: Move| found.to == context.node_name;
            let has_begun =
                known.is_some() || context.cache.move_of(&status.backend.config, volume).is_some_and(is_fetched);
            Demand::of(assignment::take(context, state, status, claim, has_begun).await)
        }
        Subject::Pv(..) | Subject::Nothing => Demand::Absent,
    };
    let (Ok(store), Leadership::Leading) = (&status.store, status.leadership) else {
        return explain_idleness(status, subject, demand);
    };
    if !needs_lock(context, state, status, store, volume, subject, matches!(demand, Demand::Wanted(_))) {
        return demand.wanted().map(drop);
    }
    if !matches!(known, Some(Condition::Missing | Condition::Unserved)) {
        state.index.set(volume, Some(Condition::Unsettled));
    }
    let mut task = Task::lock(context, state, status, store, volume).await.inspect_err(|error| {
        if error.kind != Kind::Busy {
            state.recheck.notify_one();
        }
    })?;
    // A large future, which a debug build would copy onto the stack of each caller.
    let result = Box::pin(run(&mut task, subject, demand)).await;
    update_index(&task, subject, &result);
    if let (Err(error), Subject::Pv(..)) = (&result, subject)
        && ![Kind::Busy, Kind::Pending].contains(&error.kind)
    {
        task.refuse_attachments(error).await?;
    }
    result
}

pub fn needs_lock(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    store: &VerifiedStore,
    volume: &str,
    subject: &Subject,
    is_assigned: bool,
) -> bool {
    let known = state.index.get(volume);
    let has_attachments_due = matches!((subject, known), (Subject::Pv(pv, _), Some(Condition::Sound(summary)))
        if attach::are_due(context, &status.backend.config, pv, summary));
    has_attachments_due
        || moving::is_due(context, status, volume, subject)
        || decide::must_read_mark(subject, is_assigned, known, &store.ids)
}

/// Nothing can be done, but whoever waits for this host is told why.
fn explain_idleness(status: &BackendStatus, subject: &Subject, demand: Demand<Assignment>) -> Result<()> {
    match subject {
        // Nothing is known to be wrong with the volume.
        Subject::Pv(pv, None) if !pv.orders_deletion() && status.api_failure().is_some() => Ok(()),
        Subject::Pv(pv, None) if !pv.orders_deletion() => status.store.as_ref().map(drop).map_err(Clone::clone),
        Subject::Pv(..) => status.check_able(),
        Subject::Waiting(_) | Subject::Nothing => match demand.wanted()? {
            Some(_) => status.check_able(),
            None => Ok(()),
        },
    }
}

async fn run(task: &mut Task<'_>, subject: &Subject, demand: Demand<Assignment>) -> Result<()> {
    if let Some(mark) = task.locked.mark()
        && let Err(error) = task.check_ours(mark)
    {
        let is_another_hosts = task.guard().is_another_hosts(mark);
        if is_another_hosts {
            warn_node(task, &error).await;
        }
        return match subject {
            Subject::Nothing => Ok(()),
            Subject::Waiting(_) if is_another_hosts && matches!(demand, Demand::Absent) => Ok(()),
            Subject::Waiting(_) | Subject::Pv(..) => Err(error),
        };
    }
    let Followed { result, is_free } = Box::pin(task.follow_move(subject, &demand)).await;
    if is_free {
        take_usual_steps(task, subject, demand).await?;
    }
    result
}

async fn take_usual_steps(task: &mut Task<'_>, subject: &Subject, demand: Demand<Assignment>) -> Result<()> {
    task.wait_for_formatter().await?;
    let seen = Seen::of(subject, &task.store.ids);
    loop {
        match decide::next_step(task.marked_state(), seen) {
            Step::FinishUndo => task.undo().await?,
            Step::SettleOffer => {
                task.settle_offer().await?;
                if task.marked_state() != Some(State::Published) {
                    return Ok(());
                }
            }
            Step::Provision => return task.provision(demand).await,
            Step::RestorePv => return task.restore_pv().await,
            Step::Tend => {
                let Subject::Pv(pv, resizing) = subject else { return Ok(()) };
                return task.tend(pv, resizing.as_deref()).await;
            }
            Step::Undo => return task.undo().await,
            Step::FinishDeletion => return task.finish_deletion().await,
            Step::LeaveToOperator => return demand.wanted().map(drop),
            Step::Rest if task.marked_state() == Some(State::Published) => {
                task.end_attachments().await?;
                return task.note_deleted_pv().await;
            }
            Step::Rest => return Ok(()),
        }
    }
}

/// The fault is the node's, and the volume's PV is another host's to speak of.
async fn warn_node(task: &Task<'_>, error: &Error) {
    let name = Some(task.context.node_name.clone());
    // As kubelet does, so that `kubectl describe node` shows it.
    let about = ObjectReference { kind: Some("Node".into()), uid: name.clone(), name, ..Default::default() };
    let from = &task.backend.config.provisioner;
    task.context.events.warning(Note { about, from, reason: UNHEALTHY, message: &error.message }).await;
}

fn update_index(task: &Task, subject: &Subject, result: &Result<()>) {
    let index = &task.state.index;
    if task.marked_state() != Some(State::Making) {
        index.set_making(task.name, false);
    }
    let Some(mark) = task.locked.mark() else {
        // After an unknown outcome there may be a mark that nobody has read.
        let is_certain = match result {
            Ok(()) => true,
            Err(error) => error.kind != Kind::Retry && !matches!(subject, Subject::Pv(..)),
        };
        if is_certain {
            index.set(task.name, None);
        }
        return;
    };
    if result.is_err() {
        return;
    }
    match mark.state {
        State::Published => index.set(task.name, Some(Condition::Sound(MarkSummary::of(mark)))),
        State::Kept | State::Importing => index.set(task.name, None),
        State::Making | State::Offered | State::Undoing | State::Deleting => {}
    }
}
