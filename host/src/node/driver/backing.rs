//! Finds what a handle names. It asks no plugin, and takes no worker.

use wharfinger_csi::{Map, NodeStageVolume};
use wharfinger_storage::Access;
use wharfinger_storage::exports::iscsi;
use wharfinger_storage::model::attachment::TargetAccess;
use wharfinger_storage::model::chap::Chap;
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::source::Source;
use wharfinger_storage::staging::Backing;

use super::state::Driver;
use crate::cluster::objects::Export;

pub async fn find(driver: &Driver, handle: &CsiHandle, request: &NodeStageVolume) -> Result<Backing> {
    match Export::read(&request.volume_context) {
        Some(Export::Local) => in_own_store(driver, handle).await,
        Some(Export::Nfs) => in_record(driver, handle).await,
        Some(Export::Iscsi) => in_attachment(driver, handle, &request.publish_context, &request.secrets),
        None => Err(Kind::Unsupported.error("this host does not know the PV's kind of `export`: upgrade it")),
    }
}

async fn in_own_store(driver: &Driver, handle: &CsiHandle) -> Result<Backing> {
    let backends = driver.plans.borrow().backends.clone();
    let mut problem = Kind::Missing.error(format!("no backend on this node has the volume {handle}"));
    for backend in backends.values().filter(|backend| backend.config.provisioner == driver.name) {
        let access =
            Access { ids: vec![handle.store.clone()], backend: backend.config.clone(), fence: Fence::always_open() };
        let Some(store) = &backend.store else { continue };
        match store.backing_of(access, &handle.name).await {
            Ok(Some(backing)) => return Ok(backing),
            Ok(None) => {}
            // It may be in another backend's store.
            Err(error) => problem = error,
        }
    }
    Err(problem)
}

async fn in_record(driver: &Driver, handle: &CsiHandle) -> Result<Backing> {
    let pv = driver.context.kube.pv(&handle.name).await?.filter(|pv| pv.provisioner == driver.name);
    match pv.and_then(|pv| pv.record.ok()).filter(|record| record.handle() == *handle).map(|record| record.source) {
        Some(Source::Nfs { server, path }) => Ok(Backing::nfs(&server, &path)),
        _ => Err(Kind::Missing.error(format!("no PV named {} has the record of this NFS volume", handle.name))),
    }
}

fn in_attachment(driver: &Driver, handle: &CsiHandle, told: &Map, secrets: &Map) -> Result<Backing> {
    if told.is_empty() {
        return Err(Kind::Failed.error(format!(
            "an iSCSI volume needs attaching: make the CSIDriver {} again, with `attachRequired: true`",
            driver.name
        )));
    }
    let access = TargetAccess::from_map(told).filter(|access| iscsi::is_named_for(&access.iqn, &handle.name));
    let access = access.ok_or_else(|| {
        Kind::Failed
            .error("the attachment names no target of this volume, or a later release wrote it: upgrade this host")
    })?;
    let chap = Chap::from_secret(|key| secrets.get(key).map(String::as_str));
    if chap.is_none() && !secrets.is_empty() {
        return Err(Kind::Failed.error("the CHAP Secret needs four values: delete it, and it is made again"));
    }
    Ok(Backing::Target(access.into(), chap))
}
