//! One look at one snapshot: compares its mark with the contents that name it, and takes the steps that are due.

mod decide;
mod report;
mod take;
mod task;

use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::snapshot;

use self::decide::{Stage, Step};
use self::task::{SnapshotTask, cached};
use super::task::Task;
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::events::Note;
use crate::cluster::objects::{Content, Leadership};
use crate::cluster::slots::{Lane, Work};
use crate::cluster::volume_index::Condition;

/// Whether a name in the queue is a snapshot's. An imported PV may have any name.
pub fn is_snapshot(context: &Context, name: &str) -> bool {
    snapshot::is_name(name) && context.cache.pvs.get(name).is_none()
}

pub fn lane(context: &Context, status: &BackendStatus, name: &str, put_off: Option<Work>) -> Lane {
    let contents = cached(context, status, name);
    let namespace = contents.first().map(|content| content.owner.namespace.clone()).unwrap_or_default();
    let is_wanted = contents.iter().any(decide::wants_whole);
    Lane { namespace, work: if is_wanted { put_off.unwrap_or(Work::Quick) } else { Work::Delete } }
}

pub fn operation(context: &Context, status: &BackendStatus, name: &str) -> &'static str {
    if cached(context, status, name).iter().all(|content| content.is_let_go) { "delete_snapshot" } else { "snapshot" }
}

pub async fn warn(context: &Context, status: &BackendStatus, name: &str, error: &Error) {
    for content in cached(context, status, name) {
        let (about, reason) = (content.audience(), content.failure_reason());
        context.events.warning(Note { about, from: &content.driver, reason, message: &error.message }).await;
    }
}

pub async fn look(context: &Context, state: &BackendState, status: &BackendStatus, name: &str) -> Result<()> {
    let contents = cached(context, status, name);
    let is_in_doubt = state.index.get(name).is_some();
    let (Ok(store), Leadership::Leading) = (&status.store, status.leadership) else {
        let is_awaited = contents
            .iter()
            .any(|content| content.is_due() && node_of(context, content) == Some(context.node_name.clone()));
        return if is_awaited { status.check_able() } else { Ok(()) };
    };
    let is_elsewhere = |content: &Content| {
        node_of(context, content).is_some_and(|node| node != context.node_name && context.cache.has_host_on(&node))
    };
    let is_here =
        |content: &Content| content.store.as_ref().is_none_or(|id| store.ids.contains(id)) && !is_elsewhere(content);
    if !is_in_doubt && !contents.iter().any(|content| content.is_due() && is_here(content)) {
        return Ok(());
    }
    if !context.cache.contents.is_synced() {
        // With no contents to be had, the next resync is soon enough.
        return if contents.is_empty() { Ok(()) } else { Err(Kind::Pending.error("catching up")) };
    }

    state.index.set(name, Some(Condition::Unsettled));
    let task = Task::lock(context, state, status, store, name).await?;
    let mut work = SnapshotTask::new(task, contents.into_iter().filter(is_here)).await?;
    let result = work.run().await;
    if result.is_ok() {
        state.index.set(name, None);
    }
    result
}

/// The node that has its snapshot, or else its volume.
fn node_of(context: &Context, content: &Content) -> Option<String> {
    let volume = content.volume.as_ref().filter(|_| content.store.is_some());
    content.node.clone().or_else(|| context.cache.all_pvs.get(volume?)?.node)
}

impl SnapshotTask<'_> {
    async fn run(&mut self) -> Result<()> {
        if !self.is_this_hosts().await? {
            return Ok(());
        }
        loop {
            let stage = Stage::of(self.task.locked.mark());
            match decide::next_step(stage, &self.contents, self.task.backend.config.keep_data) {
                Step::Take => return self.take().await,
                Step::Undo => self.remove(State::Undoing).await?,
                Step::Destroy => {
                    self.check_cache_is_current()?;
                    self.remove(State::Deleting).await?;
                    self.task.count_success("delete_snapshot");
                }
                Step::FinishRemoval => self.remove(self.task.mark()?.state).await?,
                Step::Rest => return self.report(None).await,
            }
        }
    }

    /// Fails if the snapshot is here, and is not this cluster's to use.
    async fn is_this_hosts(&mut self) -> Result<bool> {
        let Task { context, backend, .. } = self.task;
        let Some(mark) = self.task.locked.mark().cloned() else {
            let is_elsewhere = |content: &Content| content.node.as_ref().is_some_and(|node| *node != context.node_name);
            return Ok(!self.contents.iter().any(is_elsewhere));
        };
        if backend.config.leaves_to_sibling(&mark.backend) || mark.snapshot.is_none() {
            return Ok(false);
        }
        let Err(refusal) = self.task.check_ours(&mark) else { return Ok(true) };
        if self.contents.is_empty() {
            return Ok(false);
        }
        self.refuse(&refusal).await?;
        if self.contents.is_empty() { Ok(false) } else { Err(refusal) }
    }

    /// The watch brings changes in order. So once it shows the order, no earlier content can be missing from the cache.
    fn check_cache_is_current(&self) -> Result<()> {
        let cached = cached(self.task.context, self.task.status, self.task.name);
        let is_shown = |live: &Content| cached.iter().any(|seen| seen.uid == live.uid && seen.version == live.version);
        match self.contents.iter().all(is_shown) && cached.iter().all(|seen| seen.is_let_go) {
            true => Ok(()),
            false => Err(Kind::Pending.error("the watch of contents has yet to show the order")),
        }
    }
}
