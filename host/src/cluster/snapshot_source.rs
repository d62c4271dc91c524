//! The VolumeSnapshot that a new volume is restored from.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::json;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::request::Request;
use wharfinger_storage::model::text::is_dns_name;

use super::api::{KubeApi, find};
use super::origins::{check_fits, unfit};
use super::snapshot_api;

const MODE_MAY_CHANGE: &str = "snapshot.storage.kubernetes.io/allow-volume-mode-change";

pub struct ReadySnapshot {
    pub snapshot: DynamicObject,
    pub content: DynamicObject,
    pub handle: String,
}

pub async fn require(kube: &KubeApi, namespace: &str, name: &str) -> Result<DynamicObject> {
    kube.snapshot(namespace, name).await?.ok_or_else(|| unfit("snapshot", name, "does not exist: create it"))
}

/// Only one that names the snapshot in turn, since a tenant may be able to write a snapshot's status.
pub async fn content_of(kube: &KubeApi, snapshot: &DynamicObject) -> Result<Option<DynamicObject>> {
    let name = snapshot.data["status"]["boundVolumeSnapshotContentName"].as_str();
    let Some(name) = name.filter(|name| is_dns_name(name)) else { return Ok(None) };
    let found = find("read the VolumeSnapshotContent", snapshot_api::contents(kube).get(name)).await?;
    Ok(found.filter(|content| content.data["spec"]["volumeSnapshotRef"]["uid"] == json!(snapshot.metadata.uid)))
}

impl ReadySnapshot {
    pub async fn of(kube: &KubeApi, snapshot: DynamicObject, driver: &str) -> Result<Self> {
        let name = snapshot.name_any();
        let unfit = |problem: &str| unfit("snapshot", &name, problem);
        let content =
            content_of(kube, &snapshot).await?.ok_or_else(|| unfit("is not bound to a content: wait for it"))?;
        if content.data["spec"]["driver"] != driver {
            return Err(unfit("is another driver's: use its class"));
        }
        let is_ready = snapshot.data["status"]["readyToUse"] == true;
        let handle = content.data["status"]["snapshotHandle"].as_str().filter(|_| is_ready);
        let handle = handle.ok_or_else(|| unfit("is not ready: wait for it"))?.into();
        Ok(Self { snapshot, content, handle })
    }

    /// `can_change_mode` says whether the driver can restore into another volumeMode, if the content allows that.
    pub fn check_fits(&self, request: &Request, can_change_mode: bool) -> Result<()> {
        let (name, size) = (self.snapshot.name_any(), &self.snapshot.data["status"]["restoreSize"]);
        check_fits("snapshot", &name, &size.as_str().map_or_else(|| size.to_string(), String::from), request)?;
        let mode = &self.content.data["spec"]["sourceVolumeMode"];
        let may_change = self.content.annotations().get(MODE_MAY_CHANGE);
        let may_change = may_change.is_some_and(|value| ["true", "t", "1"].contains(&value.to_lowercase().as_str()));
        if !mode.is_string() || *mode == json!(request.mode) || (can_change_mode && may_change) {
            return Ok(());
        }
        let other_way =
            if can_change_mode { format!(", or set {MODE_MAY_CHANGE} on its content") } else { String::new() };
        Err(unfit("snapshot", &name, format!("has another volumeMode: ask for the same{other_way}")))
    }
}
