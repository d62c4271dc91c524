//! Finds the volumes that LabDisk made on this node.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::node::{self, Serving};
use super::{ISCSI, NFS, PREFIX, SHARED};
use crate::capabilities::import::Storage;
use crate::cli::errand::Errand;
use crate::cluster::Yard;
use crate::cluster::api::list;
use crate::cluster::objects::Pv;
use crate::model::mark::State;
use crate::model::request::ClaimRef;
use crate::model::text::is_dns_name;
use crate::system::lvm::Lvm;

pub struct Old<'a> {
    pub yard: &'a Yard<'a>,
    pub storage: Storage,
    pub claim: ClaimRef,
    pub serving: Option<Serving>,
}

pub fn is_for(yard: &Yard, kind: &str) -> bool {
    yard.backend.config.dialect.when.get("type").is_some_and(|found| found.eq_ignore_ascii_case(kind))
}

pub async fn pvs(errand: &Errand) -> Result<Vec<PersistentVolume>> {
    let is_here = |pv: &PersistentVolume| pv.annotations().get(&format!("{PREFIX}lab-disk-node")) == Some(&errand.node);
    Ok(list("list the PVs", &errand.live.volumes(), "", |pv| Some(pv).filter(is_here)).await?)
}

fn is_own_mount(path: &str) -> bool {
    path.strip_prefix("/srv/nfs/pvc-").is_some_and(is_dns_name)
}

/// The root of this yard that the PV is a share of.
pub fn shared_root<'a>(yard: &'a Yard, pv: &PersistentVolume) -> Option<&'a str> {
    let (path, root) = (&pv.spec.as_ref()?.nfs.as_ref()?.path, yard.backend.config.grants.root()?);
    (is_for(yard, SHARED) && !is_own_mount(path) && std::path::Path::new(path).starts_with(root)).then_some(root)
}

/// `None` for a PV that no claim is bound to.
pub async fn locate<'a>(errand: &Errand, yards: &'a [Yard<'a>], object: &PersistentVolume) -> Result<Option<Old<'a>>> {
    let (pv, spec) = (Pv::from(object.clone()), object.spec.clone().unwrap_or_default());
    let Some(claim) = pv.claim.filter(|_| pv.phase == "Bound") else { return Ok(None) };
    if let (Some(yard), Some(nfs)) = (yards.iter().find(|yard| shared_root(yard, object).is_some()), &spec.nfs) {
        let storage = Storage::new(&node::tidy(&nfs.path), true, &yard.backend.config.grants)?;
        return Ok(Some(Old {
            yard,
            storage: storage.context("its backend's `dirs` grant needs `shares`")?,
            claim,
            serving: None,
        }));
    }
    let (kind, serving) = match (spec.iscsi, spec.nfs) {
        (Some(iscsi), _) if iscsi.iqn == node::target_of(&errand.node) => (ISCSI, Serving::Lun { iqn: iscsi.iqn }),
        (None, Some(nfs)) if is_own_mount(&nfs.path) => (NFS, Serving::Export { path: nfs.path }),
        _ => bail!("it is not laid out as LabDisk does it, or no backend has its shared root: use `wharfinger import`"),
    };
    // The class may be gone, so the LV is looked for.
    let class =
        errand.live.class(spec.storage_class_name.as_deref().unwrap_or("-")).await?.map(|class| class.parameters);
    let mut found = Vec::new();
    for yard in yards.iter().filter(|yard| is_for(yard, kind)) {
        let grants = &yard.backend.config.grants;
        let report = Lvm::new(&grants.lvm.as_ref().map(|lvm| lvm.groups.clone()).unwrap_or_default()).report()?;
        for lv in report.groups.iter().filter_map(|group| group.lv(&pv.name)) {
            found.extend(Storage::new(&lv.full_name(), false, grants)?.map(|storage| (yard, storage)));
        }
    }
    if found.len() > 1 {
        found.retain(|(yard, _)| {
            class.as_ref().is_some_and(|class| yard.backend.config.taker(class) == Ok(&yard.backend.config.name))
        });
    }
    match (found.pop(), found.is_empty()) {
        (Some((yard, storage)), true) => Ok(Some(Old { yard, storage, claim, serving: Some(serving) })),
        _ => bail!(
            "no backend with `type: {kind}` has exactly one LV of its name: check `volumeGroups`, and `wharfinger doctor`"
        ),
    }
}

/// Those whose old PV an earlier run deleted, just before it was cut short.
pub async fn interrupted<'a>(errand: &Errand, yard: &'a Yard<'a>) -> Result<Vec<Old<'a>>> {
    let mut found = Vec::new();
    for mark in
        yard.marks().await?.into_iter().filter(|mark| mark.state == State::Published && mark.cluster == yard.cluster)
    {
        if let (Some(name), Some(place)) = (mark.imported, mark.place)
            && errand.live.pv(&mark.volume).await?.is_none()
            && errand.live.claim(&mark.request.claim).await?.is_some()
        {
            found.push(Old { yard, storage: Storage { name, place }, claim: mark.request.claim, serving: None });
        }
    }
    Ok(found)
}
