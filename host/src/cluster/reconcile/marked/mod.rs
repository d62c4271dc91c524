//! One look at a volume that has a mark in its store, or is to get one.

mod provision;
mod reclaim;

use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{MarkSummary, State};

use super::assignment::{self, Assignment};
use super::decide::{self, Demand, Seen, Step};
use super::subject::Subject;
use super::task::Task;
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::objects::Leadership;
use crate::cluster::volume_index::Condition;

pub async fn look(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    volume: &str,
    subject: &Subject,
) -> Result<()> {
    let known = state.index.get(volume);
    let demand = match subject {
        Subject::Pv(pv, _) if pv.is_static => return Ok(()),
        Subject::Waiting(claim) => Demand::of(assignment::take(context, state, status, claim, known.is_some()).await),
        Subject::Pv(..) | Subject::Nothing => Demand::Absent,
    };
    let (Ok(store), Leadership::Leading) = (&status.store, status.leadership) else {
        return explain_idleness(status, subject, demand);
    };
    if !decide::must_read_mark(subject, matches!(demand, Demand::Wanted(_)), known, &store.ids) {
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
    let result = run(&mut task, subject, demand).await;
    update_index(&task, subject, &result);
    result
}

/// Nothing can be done, but whoever waits for this host is told why.
fn explain_idleness(status: &BackendStatus, subject: &Subject, demand: Demand<Assignment>) -> Result<()> {
    match subject {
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
        return if matches!(subject, Subject::Nothing) { Ok(()) } else { Err(error) };
    }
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
            Step::RestorePv => return task.settle_offer().await,
            Step::Tend => {
                let Subject::Pv(pv, resizing) = subject else { return Ok(()) };
                return task.tend(pv, resizing.as_deref()).await;
            }
            Step::Undo => return task.undo().await,
            Step::FinishDeletion => return task.finish_deletion().await,
            Step::LeaveToOperator => return demand.wanted().map(drop),
            Step::Rest => return Ok(()),
        }
    }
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
