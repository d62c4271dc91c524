//! Takes a PV away, to be made again under its name. It destroys no storage, and can be run again from wherever it
//! stopped.

use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::{Value, json};
use wharfinger_storage::model::error::{Error, Kind, Result};

use super::successor;
use crate::cluster::api::{KubeApi, find};
use crate::cluster::objects::{Pv, source_in_spec};

pub fn changed(what: &str) -> Error {
    Kind::Busy.error(format!("its {what} has changed meanwhile"))
}

/// `None` if it is gone.
pub async fn read(kube: &KubeApi, pv: &Pv) -> Result<Option<PersistentVolume>> {
    match find("read the PV", kube.volumes().get(&pv.name)).await? {
        Some(found) if found.uid().as_ref() != Some(&pv.uid) => Err(changed("PV")),
        found => Ok(found),
    }
}

/// Returns the PV that is to take its place, which is saved by then. That is `saved` if an earlier run has removed it.
/// The old one keeps its policy, since a later run could not tell a Retain of ours from the operator's.
pub async fn remove(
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
        match take_away(kube, &object.into()).await {
            Err(error) if error.kind == Kind::Busy => tokio::time::sleep(Duration::from_millis(100)).await,
            other => other?,
        }
    }
    Err(Kind::Busy.error("something keeps changing its PV: stop that"))
}

/// One of the two writes that remove a PV. Either is `busy` unless the PV is still as it was read.
pub async fn take_away(kube: &KubeApi, old: &Pv) -> Result<()> {
    if !old.is_terminating {
        return kube.delete_pv(old).await.map(drop);
    }
    kube.patch_pv(old, json!({ "metadata": { "resourceVersion": old.version, "finalizers": null } })).await.map(drop)
}

/// `fresh` is the PV that a new volume in the new place would get. All but where the volume lies is as in `old`.
pub fn relocated(old: &PersistentVolume, fresh: &PersistentVolume) -> Result<PersistentVolume> {
    let unknown = || Kind::Unsupported.error("its PV has a kind of source that cannot be written again");
    let source_of = |pv: &Pv| source_in_spec(pv.record.as_ref().ok()?, &pv.provisioner, pv.mounter);
    let old_source = source_of(&old.clone().into()).ok_or_else(unknown)?;
    let source = source_of(&fresh.clone().into()).ok_or_else(unknown)?;
    let mut spec = json!(old.spec);
    spec[old_source.kind] = Value::Null;
    spec[source.kind] = source.fields;
    if source.is_local || old_source.is_local {
        spec["nodeAffinity"] = json!(fresh.spec.as_ref().map(|spec| &spec.node_affinity));
    }
    let mut next = with_spec(old, &spec)?;
    next.labels_mut().extend(fresh.labels().clone());
    next.annotations_mut().extend(fresh.annotations().clone());
    Ok(next)
}

/// A PV to create, with this spec and the metadata of `old`.
pub fn with_spec(old: &PersistentVolume, spec: &Value) -> Result<PersistentVolume> {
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
