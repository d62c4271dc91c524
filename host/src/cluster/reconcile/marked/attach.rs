//! Lets the nodes that Kubernetes has attached a volume to reach it, and shuts all others out.

use std::sync::Arc;

use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::exports::iscsi;
use wharfinger_storage::model::attachment::TargetAccess;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::Admitted;
use wharfinger_storage::model::source::Source;
use wharfinger_storage::model::summary::MarkSummary;
use wharfinger_storage::model::text::clip;

use crate::cluster::context::Context;
use crate::cluster::objects::{Attachment, Mounter, Pv};
use crate::cluster::reconcile::task::Task;

/// A volume's attachments, as the cache shows them.
struct Attachments {
    /// Each with what its node is to be told, if the volume has a target.
    wanted: Vec<(Arc<Attachment>, Option<TargetAccess>)>,
    ended: Vec<Arc<Attachment>>,
    /// Whether it has a target that this host serves, and so can fence.
    has_target: bool,
}

fn cached(context: &Context, backend: &BackendConfig, volume: &str) -> Vec<Arc<Attachment>> {
    let is_its = |found: &Attachment| found.driver == backend.provisioner && found.volume.as_deref() == Some(volume);
    let mut all = context.cache.attachments.filter(is_its);
    all.sort_by(|a, b| a.uid.cmp(&b.uid));
    all
}

impl Attachments {
    fn of(context: &Context, backend: &BackendConfig, volume: &str, source: Option<&Source>) -> Result<Self> {
        let target = if let Some(Source::Iscsi(target)) = source { Some(target) } else { None };
        let (ended, live): (Vec<_>, Vec<_>) =
            cached(context, backend, volume).into_iter().partition(|found| found.is_deleting);
        let mut wanted = Vec::new();
        for found in live {
            let access = target.map(|target| iscsi::access_for(&found.uid, target, backend, &context.node_info()));
            wanted.push((found, access.transpose()?));
        }
        Ok(Self { wanted, ended, has_target: target.is_some() && backend.grants.remote.is_none() })
    }

    /// What the mark is to say.
    fn admitted(&self) -> Option<Admitted> {
        let accesses = || self.wanted.iter().filter_map(|(_, access)| access.as_ref());
        self.has_target.then(|| Admitted {
            initiators: accesses().map(|access| access.initiator.clone()).collect(),
            portal: accesses().next().map(|access| access.portal),
        })
    }
}

/// Whether a sound volume needs a look for the sake of its attachments.
pub(super) fn are_due(context: &Context, backend: &BackendConfig, pv: &Pv, mark: MarkSummary) -> bool {
    let has_target = matches!(pv.source, Some(Source::Iscsi(_))) && backend.grants.remote.is_none();
    if pv.mounter == Mounter::Kubelet {
        return has_target && !mark.admits(None);
    }
    let Ok(all) = Attachments::of(context, backend, &pv.name, pv.source.as_ref()) else { return true };
    !backend.is_csi_driver
        || all.ended.iter().chain(all.wanted.iter().map(|(found, _)| found)).any(|found| found.is_due())
        || (has_target && !mark.admits(all.admitted().as_ref()))
}

/// For a volume whose store may be lost. With no PV it cannot be attached elsewhere, so there is nobody to protect.
pub(super) async fn release_if_pv_is_gone(context: &Context, backend: &BackendConfig, volume: &str) -> Result<()> {
    let mut ended = cached(context, backend, volume);
    ended.retain(|found| found.is_deleting && found.has_finalizer);
    if ended.is_empty() || context.cache.all_pvs.get(volume).is_some() || context.kube.pv(volume).await?.is_some() {
        return Ok(());
    }
    for found in ended {
        context.kube.release_attachment(&found).await?;
    }
    Ok(())
}

impl Task<'_> {
    /// For a volume whose mark vouches for the PV.
    pub(super) async fn follow_mounter(&mut self, pv: &Pv) -> Result<()> {
        let is_fenced = self.locked.mark().is_some_and(|mark| mark.admitted.is_some());
        match pv.mounter {
            Mounter::Kubelet if is_fenced => self.locked.step(|volume| iscsi::admit(volume, None)).await,
            Mounter::Kubelet => Ok(()),
            Mounter::Host if !self.backend.config.is_csi_driver => Err(Kind::Denied.error(format!(
                "the PV needs a CSI driver: set `csiDriver: true` for backend {}. To do without, then run `wharfinger \
                 claim convert --back`",
                self.backend.config.name
            ))),
            Mounter::Host => self.follow_attachments().await,
        }
    }

    /// For a published volume with no PV. A node may have had it to the last.
    pub(super) async fn end_attachments(&mut self) -> Result<()> {
        let is_fenced = self.locked.mark().is_some_and(|mark| mark.admitted.is_some());
        if is_fenced && self.backend.config.is_csi_driver { self.follow_attachments().await } else { Ok(()) }
    }

    async fn follow_attachments(&mut self) -> Result<()> {
        self.context.cache.attachments.listed("VolumeAttachments").await?;
        let source = self.locked.mark().and_then(|mark| mark.source().cloned());
        let all = Attachments::of(self.context, &self.backend.config, self.name, source.as_ref())?;
        // Before its node is let in, so that it cannot end unseen.
        for (found, _) in all.wanted.iter().filter(|(found, _)| all.has_target && !found.has_finalizer) {
            self.writer()?.hold_attachment(found).await?;
        }
        let is_in_play = !all.wanted.is_empty() || !all.ended.is_empty();
        let marked = self.locked.mark().and_then(|mark| mark.admitted.as_ref());
        if let Some(admitted) = all.admitted().filter(|admitted| is_in_play || marked != Some(admitted)) {
            self.locked.step(|volume| iscsi::admit(volume, Some(admitted))).await?;
        }
        for found in all.ended.iter().filter(|found| found.has_finalizer) {
            self.writer()?.release_attachment(found).await?;
        }
        for (found, access) in all.wanted.iter().filter(|_| source.is_some()) {
            let told = access.as_ref().map(TargetAccess::to_map).unwrap_or_default();
            if found.told.as_ref() != Some(&told) {
                self.writer()?.mark_attached(found, &told).await?;
            }
        }
        Ok(())
    }

    /// Tells the pods that wait for the volume why they do.
    pub(super) async fn refuse_attachments(&self, error: &Error) -> Result<()> {
        let message = clip(&error.message, 1000);
        for found in cached(self.context, &self.backend.config, self.name) {
            if found.is_due() && !found.is_deleting && found.error.as_ref() != Some(&message) {
                self.writer()?.refuse_attachment(&found, &message).await?;
            }
        }
        Ok(())
    }

    pub(super) fn check_detached(&self, pv: &Pv) -> Result<()> {
        match cached(self.context, &self.backend.config, self.name).first() {
            Some(found) if pv.mounter == Mounter::Host => Err(Kind::Busy.error(format!(
                "the volume is still attached to node {}, so it stays until that has let go of it",
                found.node
            ))),
            Some(_) | None => Ok(()),
        }
    }
}
