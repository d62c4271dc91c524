//! The reconciler's way to the destruction of a volume's storage. Each step of it passes the guard.

use std::time::Duration;

use serde_json::json;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::mark::Mark;

use super::task::Task;
use crate::cluster::guard::{self, Guard, Reason};
use crate::cluster::objects::Pv;

/// Put on a PV that someone else has deleted, for the sake of the event that this makes.
const RECLAIMING: &str = "wharfinger.dev/reclaiming";

impl<'a> Task<'a> {
    pub fn guard(&self) -> Guard<'a> {
        Guard { backend: &self.backend.config, store: self.store, node: self.context.node() }
    }

    pub fn check_ours(&self, mark: &Mark) -> Result<()> {
        if mark.volume != self.name {
            return Err(guard::left_alone("volume", &mark.volume, self.name));
        }
        self.guard().check_ours(mark)
    }

    pub async fn check_may_destroy(&mut self, reason: Reason<'_>) -> Result<()> {
        let mark = self.mark()?;
        self.guard().check(&mut self.locked, &mark, reason, &self.context.cache.all_pvs).await
    }

    /// Deletes the PV that gives an order, unless the guard objects. `false` if it was gone.
    ///
    /// The watch brings changes in order. So once it shows this one, no earlier PV can be missing from the index.
    pub async fn take_order(&mut self, pv: &Pv) -> Result<bool> {
        self.check_may_destroy(Reason::Order(pv)).await?;
        // Either write succeeds only if the PV still says Released and Delete. A deletion cannot be taken back.
        let pvs = &self.context.cache.all_pvs;
        if pv.is_terminating {
            let patch = json!({ "metadata": { "resourceVersion": pv.version, "annotations": { RECLAIMING: "true" } } });
            let Some(patched) = self.writer()?.patch_pv(pv, patch).await? else { return Ok(false) };
            pvs.catch_up(&pv.name, |seen| patched.version == pv.version || seen.version != pv.version).await?;
        } else if self.writer()?.delete_pv(pv).await? {
            pvs.catch_up(&pv.name, |seen| seen.is_terminating).await?;
        } else {
            return Ok(false);
        }
        self.check_may_destroy(Reason::Order(pv)).await?;
        Ok(true)
    }

    /// For a volume that is `undoing` or `deleting`.
    pub async fn destroy_storage(&mut self) -> Result<()> {
        self.check_may_destroy(Reason::Mark).await?;
        let (kube, fence) = (&self.context.kube, &self.status.fence);
        let delete_secret = |secret| async move {
            fence.check()?;
            kube.delete_chap(&secret).await
        };
        self.steps()?.destroy(&mut self.locked, Duration::from_hours(1), delete_secret).await
    }
}
