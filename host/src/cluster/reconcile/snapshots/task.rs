//! A snapshot whose lock is held, and the contents that name it.

use tracing::info;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::mark::State;

use crate::cluster::backend_state::BackendStatus;
use crate::cluster::context::Context;
use crate::cluster::guard::Reason;
use crate::cluster::objects::Content;
use crate::cluster::reconcile::task::Task;

pub fn cached(context: &Context, status: &BackendStatus, name: &str) -> Vec<Content> {
    let names_it = |content: &Content| content.snapshot == name && content.driver == status.backend.config.provisioner;
    context.cache.contents.filter(names_it).iter().map(|content| Content::clone(content)).collect()
}

pub struct SnapshotTask<'a> {
    pub task: Task<'a>,
    /// As they were last read or written, since the cache may not show our own last write yet.
    pub contents: Vec<Content>,
}

impl<'a> SnapshotTask<'a> {
    pub async fn new(task: Task<'a>, cached: impl Iterator<Item = Content>) -> Result<Self> {
        let mut names: Vec<String> = cached.map(|content| content.name).collect();
        // After a change of host, the cache may be older than the mark.
        names.extend(task.locked.mark().and_then(|mark| Some(mark.snapshot.as_ref()?.content.clone())));
        names.sort();
        names.dedup();
        let mut work = Self { task, contents: Vec::new() };
        work.read(names).await?;
        Ok(work)
    }

    pub async fn read(&mut self, names: Vec<String>) -> Result<()> {
        self.contents.clear();
        for name in names {
            let found = self.task.context.kube.content(&name).await?;
            let names_it = |content: &Content| {
                content.snapshot == self.task.name && content.driver == self.task.backend.config.provisioner
            };
            self.contents.extend(found.filter(names_it));
        }
        Ok(())
    }

    /// What a content's annotation is to say.
    pub fn own_node(&self) -> Option<&String> {
        self.task.store.is_node_bound.then_some(&self.task.context.node_name)
    }

    /// `state` says why.
    pub async fn remove(&mut self, state: State) -> Result<()> {
        let steps = self.task.steps()?;
        self.task.check_may_destroy(Reason::Mark).await?;
        self.task.advance(state).await?;
        steps.destroy_snapshot(&mut self.task.locked).await?;
        info!("removed the snapshot");
        self.task.note_change_of_room();
        Ok(())
    }
}
