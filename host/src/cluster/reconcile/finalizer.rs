//! A PV has our finalizer while its deletion could leave storage to destroy.

use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::request::Policy;

use super::decide;
use super::task::Task;
use crate::cluster::objects::Pv;

impl Task<'_> {
    /// `None` if the PV is gone.
    pub(super) async fn keep_finalizer(&self, pv: &Pv) -> Result<Option<Pv>> {
        let is_stranded = pv.policy == Policy::Delete && self.is_stranded(pv).await?;
        match decide::finalizer(pv, is_stranded) {
            decide::Finalizer::Leave => Ok(Some(pv.clone())),
            decide::Finalizer::Add => self.writer()?.set_finalizer(pv, true).await,
            decide::Finalizer::Remove => self.writer()?.set_finalizer(pv, false).await,
        }
    }

    /// Whether the PV was deleted while unbound, so that it can be neither bound nor released.
    async fn is_stranded(&self, pv: &Pv) -> Result<bool> {
        if !pv.is_terminating || !["Pending", "Available"].contains(&pv.phase.as_str()) {
            return Ok(false);
        }
        let (Some(claim), Some(_)) = (&pv.claim, self.locked.mark()) else { return Ok(true) };
        Ok(self.context.kube.claim(claim).await?.is_some_and(|claim| claim.is_waiting()))
    }
}
