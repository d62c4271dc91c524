//! Takes a PV away, to be made again under its name. It destroys no storage, and can be run again from wherever it
//! stopped.

use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::{Value, json};
use wharfinger_storage::model::error::{Error, Kind, Result};

use crate::cluster::api::{KubeApi, find};
use crate::cluster::objects::Pv;
use crate::cluster::relocation::successor;

pub(super) fn changed(what: &str) -> Error {
    Kind::Busy.error(format!("its {what} has changed meanwhile"))
}

/// `None` if it is gone.
pub(super) async fn read(kube: &KubeApi, pv: &Pv) -> Result<Option<PersistentVolume>> {
    match find("read the PV", kube.volumes().get(&pv.name)).await? {
        Some(found) if found.uid().as_ref() != Some(&pv.uid) => Err(changed("PV")),
        found => Ok(found),
    }
}

/// Returns the PV that is to take its place, which is saved by then. That is `saved` if an earlier run has removed it.
/// The old one keeps its policy, since a later run could not tell a Retain of ours from the operator's.
pub(super) async fn remove(
    kube: &KubeApi,
    pv: &Pv,
    holder_uid: &str,
    saved: Option<&PersistentVolume>,
    renew: impl Fn(&PersistentVolume) -> Result<PersistentVolume>,
) -> Result<PersistentVolume> {
    let mut next = saved.map(&renew).transpose()?;
    for _ in 0..50 {
        let Some(object) = read(kube, pv).await? else { return next.ok_or_else(|| changed("PV")) };
        successor::save(kube, next.insert(renew(&object)?), holder_uid).await?;
        // Either write fails unless the PV is still as it was saved.
        let old = Pv::from(object);
        let removed = if old.is_terminating {
            let patch = json!({ "metadata": { "resourceVersion": old.version, "finalizers": null } });
            kube.patch_pv(&old, patch).await.map(drop)
        } else {
            kube.delete_pv(&old).await.map(drop)
        };
        match removed {
            Err(error) if error.kind == Kind::Busy => tokio::time::sleep(Duration::from_millis(100)).await,
            other => other?,
        }
    }
    Err(Kind::Busy.error("something keeps changing its PV: stop that"))
}

/// A PV to create, with this spec and the metadata of `old`.
pub(super) fn with_spec(old: &PersistentVolume, spec: &Value) -> Result<PersistentVolume> {
    let metadata = json!({
        "name": old.name_any(),
        "labels": old.labels(),
        "annotations": old.annotations(),
        "finalizers": old.finalizers(),
        "ownerReferences": old.metadata.owner_references,
    });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec }))
        .map_err(|error| Kind::Failed.error(format!("cannot build the PV: {error}")))
}
