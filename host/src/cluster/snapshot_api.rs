//! Kubernetes' snapshot objects. They are custom resources, so a cluster may lack them.

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use wharfinger_storage::model::error::Result;

use super::api::{KubeApi, ask};

pub const GROUP: &str = "snapshot.storage.k8s.io";

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind))
}

/// `None` is for all namespaces.
pub fn snapshots(kube: &KubeApi, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(kube.client.clone(), namespace, &resource("VolumeSnapshot")),
        None => Api::all_with(kube.client.clone(), &resource("VolumeSnapshot")),
    }
}

pub fn contents(kube: &KubeApi) -> Api<DynamicObject> {
    Api::all_with(kube.client.clone(), &resource("VolumeSnapshotContent"))
}

pub async fn are_installed(kube: &KubeApi) -> Result<bool> {
    let probe = async {
        match contents(kube).list(&ListParams::default().limit(1)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            listed => listed.map(|_| true),
        }
    };
    ask("list the VolumeSnapshotContents", probe).await
}
