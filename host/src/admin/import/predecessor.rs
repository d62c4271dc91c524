//! Another provisioner's PV, which ours is to replace under its claim.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::fs::Dir;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use serde_json::json;
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::system::files;

use super::{drivers, pods};
use crate::cluster::api::KubeApi;
use crate::cluster::objects::{Claim, Pv};

pub struct Predecessor {
    pub object: PersistentVolume,
    claim_object: PersistentVolumeClaim,
    pv: Pv,
    claim: Claim,
}

impl Predecessor {
    pub fn new(object: PersistentVolume, claim_object: PersistentVolumeClaim) -> Result<Self> {
        let (pv, claim) = (Pv::from(object.clone()), Claim::from(claim_object.clone()));
        if pv.claim.as_ref() != Some(&claim.id) {
            return Err(Kind::Invalid.error(format!(
                "a PV named {} exists, and is not bound to this claim: make the claim again",
                pv.name
            )));
        }
        Ok(Self { object, claim_object, pv, claim })
    }

    /// Empty if the PV was made by hand.
    pub fn provisioner(&self) -> &str {
        if self.pv.is_static { &self.claim.spec.provisioner } else { &self.pv.provisioner }
    }

    /// Those of the claim's that have the provisioner's domain, or that the PV has too.
    pub fn finalizers_on_claim(&self) -> Vec<String> {
        let domain = |name: &str| name.split('/').next().unwrap_or_default().to_string();
        let known = drivers::named(self.provisioner()).map_or(&[][..], |driver| driver.finalizers);
        let is_theirs = |name: &&String| {
            let is_kubernetes =
                domain(name) == "kubernetes.io" || domain(name).ends_with(".kubernetes.io") || !name.contains('/');
            let is_in_domain = domain(name) == domain(self.provisioner()) || known.contains(&name.as_str());
            !is_kubernetes && (is_in_domain || self.object.finalizers().contains(name))
        };
        self.claim_object.finalizers().iter().filter(is_theirs).cloned().collect()
    }

    pub async fn check_unused(&self, kube: &KubeApi) -> Result<()> {
        let claim = self.claim.id.full_name();
        if let Some(pod) = pods::using(kube, &self.claim.id).await?.first() {
            return Err(Kind::Busy.error(format!("pod {pod} uses claim {claim}: stop it")));
        }

        let Some(iscsi) = self.object.spec.as_ref().and_then(|spec| spec.iscsi.as_ref()) else { return Ok(()) };
        match kube.node_that_uses(&iscsi.iqn, iscsi.lun).await? {
            Some(node) => Err(Kind::Busy.error(format!("node {node} still has claim {claim} attached: wait for it"))),
            None => Ok(()),
        }
    }

    pub fn file(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:.200}.{:.8}.json", self.pv.name, self.pv.uid))
    }

    /// What an earlier run saved stays, since the objects may have been changed by then.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let file = self.file(folder);
        let write = || {
            std::fs::create_dir_all(folder)?;
            let list = json!({ "apiVersion": "v1", "kind": "List", "items": [self.object, self.claim_object] });
            let (dir, name) =
                (Dir::open_ambient_dir(folder, cap_std::ambient_authority())?, file.file_name().unwrap_or_default());
            if file.try_exists()? {
                Ok(())
            } else {
                files::replace(&dir, &name.to_string_lossy(), format!("{list:#}\n").as_bytes())
            }
        };
        write().during(format_args!("write {}; choose another folder with --save-in", file.display()))
    }

    pub async fn retain(&self, kube: &KubeApi) -> Result<()> {
        kube.patch_pv(&self.pv, json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } })).await?;
        self.read_retained(kube).await.map(drop)
    }

    /// `None` once it is gone.
    async fn read_retained(&self, kube: &KubeApi) -> Result<Option<Pv>> {
        match kube.pv(&self.pv.name).await?.filter(|pv| pv.uid == self.pv.uid) {
            Some(pv) if pv.policy != Policy::Retain => {
                Err(Kind::Busy.error(format!("something sets PV {} back to Delete: stop that", pv.name)))
            }
            pv => Ok(pv),
        }
    }

    /// The finalizers go before the PV is deleted, so that no controller takes that for an order. Kubernetes puts its
    /// own back until then.
    pub async fn remove(&self, kube: &KubeApi) -> Result<()> {
        for _ in 0..50 {
            let Some(pv) = self.read_retained(kube).await? else { return Ok(()) };
            let stripped =
                kube.patch_pv(&pv, json!({ "metadata": { "resourceVersion": pv.version, "finalizers": null } })).await;
            let deleted = match stripped {
                Ok(Some(pv)) if !pv.is_terminating => kube.delete_pv_by_uid(&pv).await,
                other => other.map(drop),
            };
            match deleted {
                Err(error) if error.kind == Kind::Busy => tokio::time::sleep(Duration::from_millis(100)).await,
                other => other?,
            }
        }
        Err(Kind::Busy.error(format!("something keeps PV {} from going: stop that", self.pv.name)))
    }
}
