//! What a locked volume of either store has to run templates with.

use std::sync::Arc;
use std::time::Instant;

use super::link::Link;
use super::runner::Runner;
use super::tool::Tool;
use crate::access::Access;
use crate::config::BackendConfig;
use crate::config::templates::Values;
use crate::model::error::Result;
use crate::model::fence::Fence;
use crate::model::mark::Mark;
use crate::model::reply::Reply;
use crate::system::lock::Lock;

pub struct Work {
    pub backend: Arc<BackendConfig>,
    pub volume: String,
    pub link: Arc<Link>,
    fence: Fence,
    lock: Option<Arc<Lock>>,
    /// The templates that long jobs have run, each with its values. The plugin's next call gets these replies.
    pub finished: Vec<(String, Values, Reply)>,
}

impl Work {
    pub fn new(access: &Access, volume: &str, link: &Arc<Link>, lock: Option<Lock>) -> Self {
        Self {
            backend: access.backend.clone(),
            volume: volume.into(),
            link: link.clone(),
            fence: access.fence.clone(),
            lock: lock.map(Arc::new),
            finished: Vec::new(),
        }
    }

    /// For this volume. With no `deadline`, it has as long as a plugin's call.
    pub fn tool(&self, mark: Option<&Mark>, deadline: Option<Instant>) -> Result<Tool> {
        let BackendConfig { grants, limits, .. } = &*self.backend;
        let mut runner = Runner::new(grants, &self.link, deadline.unwrap_or(Instant::now() + limits.timeout))?;
        runner.fence = self.fence.clone();
        runner.lock = self.lock.clone();
        Ok(Tool::new(runner, &self.volume, grants.commands.as_ref().map(|grant| grant.path(&self.volume)), mark))
    }
}

/// A snapshot among `marks` that would go with the volume.
pub fn dependent_snapshot(work: &Work, marks: impl FnOnce() -> Result<Vec<Mark>>) -> Result<Option<String>> {
    let snapshots = work.backend.grants.templates().and_then(|templates| templates.snapshots.as_ref());
    if !snapshots.is_some_and(|snapshots| snapshots.need_volume) {
        return Ok(None);
    }
    let is_its = |mark: &Mark| mark.request.origin.as_ref().is_some_and(|origin| origin.volume == work.volume);
    Ok(marks()?.into_iter().filter(is_its).map(|mark| mark.volume).min())
}
