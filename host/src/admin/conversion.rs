//! Replaces a volume's PV by one that the host mounts, or by one that kubelet mounts. It touches no storage: the
//! volume's host sees the new PV, and does the rest.

use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::CSIDriver;
use kube::Api;
use serde_json::{Value, json};
use wharfinger_storage::fault;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::request::ClaimRef;
use wharfinger_storage::model::source::Source;

use super::import::pods_using;
use crate::cluster::api::{KubeApi, find};
use crate::cluster::objects::{Advert, Claim, Mounter, Pv, source_in_spec};
use crate::cluster::relocation::pv_swap;
use crate::cluster::relocation::successor::{self, Successors};

pub struct Conversion<'a> {
    /// With the hosts' namespace as its own, since the next PV is saved there.
    kube: &'a KubeApi,
    claim: ClaimRef,
    /// Its PV, or if an earlier run has deleted that, the one that was to come.
    pub pv: Pv,
    saved: Option<PersistentVolume>,
    is_pv_gone: bool,
    to: Mounter,
}

impl<'a> Conversion<'a> {
    /// Changes nothing.
    pub async fn plan(kube: &'a KubeApi, claim: &Claim, to: Mounter) -> Result<Self> {
        let refuse = |problem: &str| Kind::Invalid.error(format!("claim {} {problem}", claim.id.name));
        let volume = claim.volume.as_ref().ok_or_else(|| refuse("has no volume yet"))?;
        let saved = Successors::read(kube).await?.held_by(volume, &claim.id.uid).cloned();
        let live = kube.pv(volume).await?;
        let is_pv_gone = live.is_none();
        let pv = live.or_else(|| saved.clone().map(Pv::from));
        let pv = pv.ok_or_else(|| refuse("has lost its PV: run `wharfinger recover` on its node"))?;
        if pv.claim.as_ref() != Some(&claim.id) || claim.is_deleting || (pv.is_terminating && saved.is_none()) {
            return Err(refuse("is not bound to its PV, or one of them is being deleted"));
        }
        if pv.record.as_ref().ok().and_then(|record| source_in_spec(record, &pv.provisioner, Mounter::Host)).is_none() {
            return Err(refuse("has a volume that Wharfinger did not make, or that another CSI driver mounts"));
        }
        let conversion = Self { kube, claim: claim.id.clone(), pv, saved, is_pv_gone, to };
        if conversion.is_due() {
            conversion.check_served().await?;
            conversion.check_unused().await?;
        }
        Ok(conversion)
    }

    pub fn is_due(&self) -> bool {
        self.pv.mounter != self.to || self.is_pv_gone || self.pv.is_terminating
    }

    /// Else no pod could mount the new PV.
    async fn check_served(&self) -> Result<()> {
        let driver = &self.pv.provisioner;
        if self.to == Mounter::Kubelet {
            return Ok(());
        }
        let backend = self.pv.record.as_ref().map_or("", |record| &record.backend);
        let is_its = |host: &&Advert| self.pv.node().is_none_or(|node| *node == host.node);
        let adverts = self.kube.adverts_of(driver).await?;
        let mut hosts: Vec<&Advert> = adverts.iter().filter(is_its).collect();
        if hosts.iter().any(|host| host.backend == backend) {
            hosts.retain(|host| host.backend == backend);
        }
        if hosts.is_empty() || !hosts.iter().all(|host| host.is_csi_driver) {
            return Err(Kind::Invalid.error(format!(
                "no running host serves the volume as a CSI driver: set `csiDriver: true` for backend {backend}"
            )));
        }
        let found = find("read the CSIDriver", Api::<CSIDriver>::all(self.kube.client.clone()).get(driver)).await?;
        let is_attached = found.is_none_or(|found| found.spec.attach_required != Some(false));
        if matches!(self.pv.source, Some(Source::Iscsi(_))) && !is_attached {
            return Err(Kind::Invalid.error(format!(
                "an iSCSI volume needs attaching: make the CSIDriver {driver} again, with `attachRequired: true`"
            )));
        }
        Ok(())
    }

    /// A pod would go on with the old kind of mount.
    async fn check_unused(&self) -> Result<()> {
        if let Some(pod) = pods_using(self.kube, &self.claim).await?.first() {
            return Err(Kind::Busy.error(format!("pod {pod} uses the claim: stop it")));
        }
        let attachments = self.kube.attachments(|found| found.volume.as_ref() == Some(&self.pv.name)).await?;
        let node = match (attachments.into_iter().next(), &self.pv.source) {
            (Some(found), _) => Some(found.node),
            (None, Some(Source::Iscsi(target))) => self.kube.node_that_uses(&target.iqn, 0).await?,
            (None, _) => None,
        };
        match node {
            Some(node) => Err(Kind::Busy.error(format!("node {node} still has the volume: wait a moment"))),
            None => Ok(()),
        }
    }

    pub async fn carry_out(&self) -> Result<()> {
        fault::working_on(&self.pv.name, self.take_steps()).await
    }

    async fn take_steps(&self) -> Result<()> {
        if self.is_due() {
            // The operator's answer may have been long in coming.
            self.check_unused().await?;
            let renew = |old: &PersistentVolume| self.converted(old);
            let next = pv_swap::remove(self.kube, &self.pv, &self.claim.uid, self.saved.as_ref(), renew).await?;
            self.kube.create_pv(&next).await?;
        } else if self.saved.is_none() {
            return Ok(());
        }
        successor::discard(self.kube, &self.pv.name).await
    }

    /// All but its source is as in `old`.
    fn converted(&self, old: &PersistentVolume) -> Result<PersistentVolume> {
        let pv = Pv::from(old.clone());
        let source_for = |mounter| {
            let record = pv.record.as_ref().ok().filter(|_| pv.claim.as_ref() == Some(&self.claim));
            record
                .and_then(|record| source_in_spec(record, &pv.provisioner, mounter))
                .ok_or_else(|| pv_swap::changed("PV"))
        };
        let (old_source, source) = (source_for(pv.mounter)?, source_for(self.to)?);
        let mut spec = json!(old.spec);
        spec[old_source.kind] = Value::Null;
        spec[source.kind] = source.fields;
        pv_swap::with_spec(old, &spec)
    }
}
