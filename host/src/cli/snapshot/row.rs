//! What the commands read of a VolumeSnapshot.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams};
use serde::Serialize;
use serde_json::Value;

use crate::cluster::api::{DEADLINE, KubeApi, list};
use crate::cluster::snapshot_api;

/// On a snapshot that `take` made: its claim's class, access modes and volumeMode, which outlive the claim there.
pub const CLAIM_SPEC: &str = "wharfinger.dev/claim-spec";
/// On the same: when it was asked for. Unlike its `creationTimestamp`, that has fractions of a second.
pub const ASKED_AT: &str = "wharfinger.dev/asked-at";

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    #[serde(skip)]
    pub uid: String,
    pub claim: Option<String>,
    pub ready: bool,
    pub size: Option<String>,
    pub class: Option<String>,
    /// The moment of the cut.
    pub taken: Option<String>,
    pub error: Option<String>,
    pub deleting: bool,
    #[serde(skip)]
    pub asked_at: String,
}

impl From<DynamicObject> for Row {
    fn from(snapshot: DynamicObject) -> Self {
        let (spec, status) = (&snapshot.data["spec"], &snapshot.data["status"]);
        let text = |value: &Value| value.as_str().map(String::from).or_else(|| Some(value.as_u64()?.to_string()));
        Self {
            namespace: snapshot.namespace().unwrap_or_default(),
            name: snapshot.name_any(),
            uid: snapshot.uid().unwrap_or_default(),
            claim: text(&spec["source"]["persistentVolumeClaimName"]),
            ready: status["readyToUse"] == true,
            size: text(&status["restoreSize"]),
            class: text(&spec["volumeSnapshotClassName"]),
            taken: text(&status["creationTime"]),
            error: text(&status["error"]["message"]),
            deleting: snapshot.metadata.deletion_timestamp.is_some(),
            asked_at: snapshot.annotations().get(ASKED_AT).cloned().unwrap_or_default(),
        }
    }
}

/// `None` is for all namespaces.
pub async fn rows(kube: &KubeApi, namespace: Option<&str>, labels: &str) -> Result<Vec<Row>> {
    let api = snapshot_api::snapshots(kube, namespace);
    Ok(list("list the VolumeSnapshots", &api, labels, |found| Some(Row::from(found))).await?)
}

/// It asks in the user's own namespace, since a tenant may look no further.
pub async fn require_crds(kube: &KubeApi) -> Result<()> {
    let api = snapshot_api::snapshots(kube, Some(kube.client.default_namespace()));
    let listed = tokio::time::timeout(DEADLINE, api.list(&ListParams::default().limit(1))).await;
    ensure!(
        !matches!(listed, Ok(Err(kube::Error::Api(status))) if status.code == 404),
        "the cluster has no VolumeSnapshot CRDs: install them, and snapshot-controller"
    );
    Ok(())
}
