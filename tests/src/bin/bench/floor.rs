//! The least that a provisioner can do: it watches claims, and creates their PVs.

use std::collections::HashSet;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

pub async fn serve(provisioner: &str) -> Result<()> {
    let client = Client::try_default().await?;
    let (pvs, mut served) = (Api::<PersistentVolume>::all(client.clone()), HashSet::new());
    let claims =
        watcher(Api::<PersistentVolumeClaim>::all(client), Default::default()).default_backoff().applied_objects();
    let waiting = claims.filter_map(|claim| {
        let is_ours = |claim: &PersistentVolumeClaim| {
            let asked = claim.annotations().get("volume.kubernetes.io/storage-provisioner");
            asked.is_some_and(|asked| asked == provisioner) && served.insert(claim.uid())
        };
        std::future::ready(claim.ok().filter(is_ours))
    });
    let create = async |claim: PersistentVolumeClaim| {
        let spec = claim.spec.clone().unwrap_or_default();
        let pv = json!({
            "metadata": { "name": format!("pvc-{}", claim.uid().unwrap_or_default()) },
            "spec": {
                "capacity": spec.resources.and_then(|resources| resources.requests),
                "accessModes": spec.access_modes,
                "storageClassName": spec.storage_class_name,
                "claimRef": { "namespace": claim.namespace(), "name": claim.name_any(), "uid": claim.uid() },
                "hostPath": { "path": "/none" },
            },
        });
        anyhow::Ok(pvs.create(&Default::default(), &serde_json::from_value(pv)?).await?)
    };
    waiting
        .for_each_concurrent(32, async |claim| drop(create(claim).await.inspect_err(|error| eprintln!("{error}"))))
        .await;
    Ok(())
}
