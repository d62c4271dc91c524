//! The snapshots of one backend that the cluster has lost sight of: to list, to purge, and to recover.

use kube::api::DynamicObject;
use serde_json::json;
use wharfinger_storage::fault;
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};

use super::local_backend::LocalBackend;
use crate::backend::conformance;
use crate::cluster::api::ask;
use crate::cluster::objects::Content;
use crate::cluster::relocation::former_node;
use crate::cluster::snapshot_api;

/// Each snapshot's mark, with the contents that name it.
pub(super) async fn with_contents(local: &LocalBackend<'_>) -> Result<Vec<(Mark, Vec<Content>)>> {
    // Before the contents, so that a snapshot that is taken meanwhile has its own.
    let marks = local.backend.store()?.snapshot_marks(local.access.clone()).await?;
    if marks.is_empty() {
        return Ok(Vec::new());
    }
    let contents = local.kube.contents_of(&local.backend.config.provisioner).await?;
    let of = |mark: &Mark| contents.iter().filter(|content| content.snapshot == mark.volume).cloned().collect();
    Ok(marks.into_iter().map(|mark| (mark.clone(), of(&mark))).collect())
}

/// A snapshot that is to become this cluster's and this node's. One that is not whole is then the host's to finish or
/// to remove.
pub struct LostSnapshot<'a> {
    local: &'a LocalBackend<'a>,
    pub mark: Mark,
    pub contents: Vec<Content>,
}

/// `named` are those that the operator has chosen. Changes nothing.
pub async fn survey<'a>(local: &'a LocalBackend<'a>, named: &[String]) -> Result<Vec<LostSnapshot<'a>>> {
    let mut lost = Vec::new();
    for (mark, contents) in with_contents(local).await? {
        let is_named = named.contains(&mark.volume);
        // With a fixed clusterID, the old cluster's marks look like our own.
        let may_be_old = is_named || local.backend.settings.cluster_id.is_some();
        let is_due = match former_node(&local.backend, &local.node, &mark, None) {
            _ if mark.cluster == conformance::CLUSTER => false,
            _ if mark.cluster != local.cluster => true,
            Some(former) => local.may_take_from(local.presence_of(&former).await?, is_named),
            None => may_be_old && contents.is_empty() && mark.state == State::Published,
        };
        if is_due {
            lost.push(LostSnapshot { local, mark, contents });
        }
    }
    Ok(lost)
}

impl LostSnapshot<'_> {
    /// The old cluster's id, if it is another's.
    pub fn old_cluster(&self) -> Option<&String> {
        Some(&self.mark.cluster).filter(|cluster| **cluster != self.local.cluster)
    }

    pub fn is_whole(&self) -> bool {
        self.mark.state == State::Published
    }

    /// One that was left with none on purpose gets none just because its node has a new name.
    pub fn gets_content(&self, named: &[String]) -> bool {
        let is_only_moved = self.old_cluster().is_none() && self.mark.host != self.local.node.name;
        self.is_whole() && self.contents.is_empty() && (!is_only_moved || named.contains(&self.mark.volume))
    }

    pub async fn carry_out(&self, named: &[String]) -> Result<()> {
        fault::working_on(&self.mark.volume, self.take_steps(named)).await
    }

    /// The mark comes last, so that a run that is cut short finds the snapshot again.
    async fn take_steps(&self, named: &[String]) -> Result<()> {
        let (local, store) = (self.local, self.local.verify_store().await?);
        let mut locked = local.lock_volume(&store.ids, &self.mark.volume).await?;
        if locked.mark() != Some(&self.mark) {
            return Err(Kind::Busy.error("its mark has changed, so the old cluster may still run: stop its hosts"));
        }
        // A restored content may have lost its VolumeSnapshot, which under Delete would be an order.
        for content in self.contents.iter().filter(|content| self.old_cluster().is_some() && !content.is_retained) {
            local.kube.patch_content(content, json!({ "spec": { "deletionPolicy": "Retain" } })).await?;
        }
        if self.gets_content(named) {
            self.create_content().await?;
        }
        let host = local.node.name.clone();
        let adopt = |mark: &mut Mark| {
            mark.cluster = store.cluster;
            mark.host = host;
        };
        locked.step(|snapshot| snapshot.update(adopt)).await
    }

    /// Only a VolumeSnapshot of the old name, in the old namespace, can bind to it.
    async fn create_content(&self) -> Result<()> {
        let (mark, kube) = (&self.mark, self.local.kube);
        if !snapshot_api::are_installed(kube).await? {
            return Err(Kind::Missing.error("the cluster has no VolumeSnapshot CRDs: install them"));
        }
        let owner =
            mark.snapshot.as_ref().map(|snapshot| json!({ "namespace": snapshot.namespace, "name": snapshot.name }));
        let content = json!({
            "apiVersion": format!("{}/v1", snapshot_api::GROUP),
            "kind": "VolumeSnapshotContent",
            "metadata": { "name": mark.volume },
            "spec": {
                "driver": mark.provisioner,
                "deletionPolicy": "Retain",
                "source": { "snapshotHandle": CsiHandle::of(mark).to_string() },
                "sourceVolumeMode": mark.request.mode,
                "volumeSnapshotRef": owner,
            },
        });
        let content: DynamicObject = serde_json::from_value(content)
            .map_err(|error| Kind::Failed.error(format!("cannot build the content: {error}")))?;
        ask("create the content", snapshot_api::contents(kube).create(&Default::default(), &content)).await.map(drop)
    }
}
