//! Puts a CSI volume's handle on record before its PV can go and leave it behind.

use serde_json::json;
use wharfinger_storage::model::csi::{Purpose, Terms};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::request::Policy;

use super::forward::Forward;
use crate::cluster::objects::{CsiPv, Pv};

/// Whether the PV can go with no DeleteVolume.
pub fn may_leave_volume(pv: &Pv) -> bool {
    let was_never_released = pv.is_terminating && pv.phase != "Released";
    pv.policy == Policy::Retain || (pv.is_static && !pv.has_finalizer && !pv.is_terminating) || was_never_released
}

impl Forward<'_> {
    /// What this host remembers would end with it, so the PV's policy takes that over.
    pub(super) async fn retain_if_rewound(&self, pv: &Pv) -> Result<()> {
        let rewound = &self.task.context.cache.rewound;
        if !rewound.includes(pv) || !self.is_here(pv) {
            return Ok(());
        }
        self.task.writer()?.patch_pv(pv, json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } })).await?;
        rewound.forget(pv);
        Err(Kind::Invalid.error(
            "the PV has been set to Retain, because the cluster has gone back to before its volume was retained or \
             went to another claim. If the data may go, set it to Delete again",
        ))
    }

    pub(super) async fn record_handle(&self, pv: &Pv, csi: &CsiPv, mark: &Mark) -> Result<()> {
        let retained = &self.csi_state.retained;
        if !may_leave_volume(pv) || retained.has(pv, &mark.cluster).await? {
            return Ok(());
        }
        // Deleting it will need no more than its Secret.
        // A class that names none rightly is no reason to lose the handle.
        let secret = match self.deletion_secret(csi, mark).await {
            Err(error) if error.kind.is_final() => None,
            found => found?,
        };
        let secrets = secret.into_iter().map(|secret| (Purpose::Provisioner, secret)).collect();
        let csi = Some(Terms { secrets, ..Default::default() }.into());
        self.task.writer()?;
        retained.record(&Mark { state: State::Kept, offer: None, csi, ..mark.clone() }).await
    }
}
