//! Finds the volumes that LabDisk made on this node.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use wharfinger_storage::StoreHandle;
use wharfinger_storage::import::Existing;
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::request::ClaimRef;
use wharfinger_storage::model::text::is_dns_name;
use wharfinger_storage::system::lvm::Lvm;

use super::names::{ISCSI, NFS, PREFIX, SHARED};
use super::node::{self, Serving};
use crate::admin::LocalBackend;
use crate::cli::session::NodeSession;
use crate::cluster::api::list;
use crate::cluster::objects::Pv;

pub struct Old<'a> {
    pub local: &'a LocalBackend<'a>,
    pub storage: Existing,
    pub claim: ClaimRef,
    pub serving: Option<Serving>,
}

pub fn is_for(local: &LocalBackend, kind: &str) -> bool {
    local.backend.config.class_match.when.get("type").is_some_and(|found| found.eq_ignore_ascii_case(kind))
}

pub async fn pvs(session: &NodeSession) -> Result<Vec<PersistentVolume>> {
    let is_here =
        |pv: &PersistentVolume| pv.annotations().get(&format!("{PREFIX}lab-disk-node")) == Some(&session.node);
    Ok(list("list the PVs", &session.kube.volumes(), "", |pv| Some(pv).filter(is_here)).await?)
}

fn is_own_mount(path: &str) -> bool {
    path.strip_prefix("/srv/nfs/pvc-").is_some_and(is_dns_name)
}

/// The root of this backend that the PV is a share of.
pub fn shared_root<'a>(local: &'a LocalBackend, pv: &PersistentVolume) -> Option<&'a str> {
    let (path, root) = (&pv.spec.as_ref()?.nfs.as_ref()?.path, local.backend.config.grants.root()?);
    (is_for(local, SHARED) && !is_own_mount(path) && std::path::Path::new(path).starts_with(root)).then_some(root)
}

/// `None` for a PV that no claim is bound to.
pub async fn locate<'a>(
    session: &NodeSession,
    locals: &'a [LocalBackend<'a>],
    object: &PersistentVolume,
) -> Result<Option<Old<'a>>> {
    let (pv, spec) = (Pv::from(object.clone()), object.spec.clone().unwrap_or_default());
    let Some(claim) = pv.claim.clone().filter(|_| pv.is_bound()) else { return Ok(None) };
    if let (Some(local), Some(nfs)) = (locals.iter().find(|local| shared_root(local, object).is_some()), &spec.nfs) {
        let storage = StoreHandle::find_existing(&node::tidy(&nfs.path), true, &local.backend.config.grants)?;
        return Ok(Some(Old {
            local,
            storage: storage.context("its backend's `dirs` grant needs `shares`")?,
            claim,
            serving: None,
        }));
    }
    let (kind, serving) = match (spec.iscsi, spec.nfs) {
        (Some(iscsi), _) if iscsi.iqn == node::target_of(&session.node) => (ISCSI, Serving::Lun { iqn: iscsi.iqn }),
        (None, Some(nfs)) if is_own_mount(&nfs.path) => (NFS, Serving::Export { path: nfs.path }),
        _ => bail!("it is not laid out as LabDisk does it, or no backend has its shared root: use `wharfinger import`"),
    };
    // The class may be gone, so the LV is looked for.
    let class =
        session.kube.class(spec.storage_class_name.as_deref().unwrap_or("-")).await?.map(|class| class.parameters);
    let mut found = Vec::new();
    for local in locals.iter().filter(|local| is_for(local, kind)) {
        let grants = &local.backend.config.grants;
        let report = Lvm::new(&grants.lvm.as_ref().map(|lvm| lvm.groups.clone()).unwrap_or_default()).report()?;
        for lv in report.groups.iter().filter_map(|group| group.lv(&pv.name)) {
            found.extend(StoreHandle::find_existing(&lv.full_name(), false, grants)?.map(|storage| (local, storage)));
        }
    }
    if found.len() > 1 {
        found.retain(|(local, _)| {
            class.as_ref().is_some_and(|class| local.backend.config.taker(class) == Ok(&local.backend.config.name))
        });
    }
    match (found.pop(), found.is_empty()) {
        (Some((local, storage)), true) => Ok(Some(Old { local, storage, claim, serving: Some(serving) })),
        _ => bail!(
            "no backend with `type: {kind}` has exactly one LV of its name: check `volumeGroups`, and `wharfinger doctor`"
        ),
    }
}

/// Those whose old PV an earlier run deleted, just before it was cut short.
pub async fn interrupted<'a>(session: &NodeSession, local: &'a LocalBackend<'a>) -> Result<Vec<Old<'a>>> {
    let mut found = Vec::new();
    for mark in
        local.marks().await?.into_iter().filter(|mark| mark.state == State::Published && mark.cluster == local.cluster)
    {
        if let (Some(name), Some(place)) = (mark.imported, mark.place)
            && session.kube.pv(&mark.volume).await?.is_none()
            && session.kube.claim(&mark.request.claim).await?.is_some()
        {
            found.push(Old { local, storage: Existing { name, place }, claim: mark.request.claim, serving: None });
        }
    }
    Ok(found)
}
