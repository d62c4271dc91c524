//! What a node and its cluster need for `csiDriver`.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::storage::v1::CSIDriver;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::ListParams;
use wharfinger_csi::{Client, GetPluginInfo};
use wharfinger_storage::config::Config;
use wharfinger_storage::health::Finding;
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::staging;

use crate::cluster::api::{KubeApi, ask, find, visit};
use crate::cluster::objects::Lease;
use crate::cluster::snapshot_api;
use crate::node::driver::{REGISTRATION, path_of};

const PATIENCE: Duration = Duration::from_secs(10);
/// What snapshot-controller names its Lease.
const CONTROLLER_LEASE: &str = "snapshot-controller-leader";
/// It has dealt with a new snapshot by then.
const ANSWERED_AFTER_SECONDS: i64 = 60;

pub async fn needs(config: &Config, drivers: &BTreeSet<String>) -> Vec<Finding> {
    let grants = config.backends.iter().filter(|entry| entry.is_csi_driver).map(|entry| &entry.grants);
    let mut findings = staging::findings(&grants.collect::<Vec<_>>());
    for driver in drivers {
        findings.push(Finding::new(format!("kubelet has registered {driver}"), check_registered(config, driver).await));
    }
    findings
}

async fn check_registered(config: &Config, driver: &str) -> Result<()> {
    let socket = path_of(&config.kubelet.root, driver)?;
    let silent = |_| Kind::Retry.error(format!("no host answers at {}: start one on this node", socket.display()));
    let client = Client::connect(&socket).await.during("connect").map_err(silent)?;
    let info = client.call(GetPluginInfo {}, PATIENCE).await;
    let info = info.map_err(|status| Kind::Retry.error(format!("the driver {driver} fails: {}", status.message())))?;
    match info.manifest.get(REGISTRATION).map(String::as_str) {
        Some("ok") => Ok(()),
        Some(refusal) => Err(Kind::Retry.error(format!("kubelet refuses the driver {driver}: {refusal}"))),
        None => Err(Kind::Retry.error(format!(
            "kubelet has not called at {}: start it, or set kubeletRoot to its --root-dir",
            socket.display()
        ))),
    }
}

/// Volumes work without these.
pub async fn advice(kube: &KubeApi, config: &Config, drivers: &BTreeSet<String>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for driver in drivers {
        findings.push(Finding::new(format!("the CSIDriver {driver}"), check_declared(kube, config, driver).await));
    }
    let crds = snapshot_api::are_installed(kube).await.and_then(|are_installed| {
        let lack = "the cluster has no VolumeSnapshot CRDs. Volumes work without them. For snapshots, install the CRDs \
                    and snapshot-controller of kubernetes-csi/external-snapshotter";
        are_installed.then_some(()).ok_or_else(|| Kind::Missing.error(lack))
    });
    let has_crds = crds.is_ok();
    findings.push(Finding::new("the VolumeSnapshot CRDs", crds));
    if has_crds {
        findings.push(Finding::new("snapshot-controller", check_controller(kube).await));
    }
    findings
}

async fn check_declared(kube: &KubeApi, config: &Config, driver: &str) -> Result<()> {
    let found = find("read the CSIDriver", Api::<CSIDriver>::all(kube.client.clone()).get(driver)).await?;
    let has_targets = config.backends.iter().any(|entry| entry.provisioner == driver && entry.grants.serves_iscsi());
    match found {
        None => {
            Err(Kind::Missing.error(format!("there is no CSIDriver {driver}, which backup tools look for: create it")))
        }
        Some(found) if has_targets && found.spec.attach_required == Some(false) => Err(Kind::Invalid.error(format!(
            "no pod can mount an iSCSI volume of {driver}: make its CSIDriver again, with `attachRequired: true`"
        ))),
        Some(_) => Ok(()),
    }
}

/// It may run where nobody can see it, as in a managed control plane, so its work counts as a sign too.
async fn check_controller(kube: &KubeApi) -> Result<()> {
    let (now, mut has_answered, mut ignored) = (Timestamp::now().as_second(), false, None);
    let snapshots = snapshot_api::snapshots(kube, None);
    visit("list the VolumeSnapshots", &snapshots, ListParams::default(), |snapshot| {
        let age = snapshot.metadata.creation_timestamp.as_ref().map_or(0, |time| now - time.0.as_second());
        has_answered |= !snapshot.data["status"].is_null();
        if snapshot.data["status"].is_null() && age > ANSWERED_AFTER_SECONDS {
            ignored = snapshot.metadata.namespace.zip(snapshot.metadata.name);
        }
    })
    .await?;
    if let Some((namespace, name)) = ignored {
        let lack =
            format!("no snapshot-controller has answered VolumeSnapshot {namespace}/{name}: install or start it");
        return Err(Kind::Missing.error(lack));
    }
    let named = ListParams::default().fields(&format!("metadata.name={CONTROLLER_LEASE}"));
    let leases = ask("list snapshot-controller's Lease", Api::<Lease>::all(kube.client.clone()).list(&named)).await?;
    if has_answered || !leases.items.is_empty() {
        return Ok(());
    }
    Err(Kind::Missing.error(format!(
        "there is no sign of snapshot-controller: no Lease {CONTROLLER_LEASE}, and no snapshot that it has answered. \
         Volumes work without it. For snapshots, install it"
    )))
}
