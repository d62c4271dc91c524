//! The Node service's calls for one volume.

use std::sync::Arc;

use tracing::{Instrument, debug, info_span, warn};
use wharfinger_csi::{
    Code, NodeExpandVolume, NodeGetVolumeStats, NodePublishVolume, NodeStageVolume, NodeUnpublishVolume,
    NodeUnstageVolume, SINGLE_NODE_SINGLE_WRITER, Status, Usage, VolumeCapability, VolumeStats, unit,
};
use wharfinger_storage::model::attachment::TargetAccess;
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::request::VolumeMode;
use wharfinger_storage::model::text::clip;
use wharfinger_storage::staging::{Publication, Room, StagedVolume};

use super::backing;
use super::state::Driver;
use crate::node::blocking::blocking;

pub async fn stage(driver: Arc<Driver>, request: NodeStageVolume) -> Result<(), Status> {
    let path = absolute("staging_target_path", &request.staging_target_path)?;
    let (capability, mode) = capability(request.volume_capability.as_ref())?;
    let options = capability.mount.iter().flat_map(|mount| mount.mount_flags.clone()).collect::<Vec<_>>();
    answer("stage", &request.volume_id, async |handle| {
        let backing = backing::find(&driver, &handle, &request).await?;
        if backing.mode() != mode {
            return Err(Kind::Failed.error(format!("the volume has volumeMode {:?}: correct its PV", backing.mode())));
        }
        blocking(move || StagedVolume::lock(handle)?.stage(&backing, &path, &options)).await
    })
    .await
}

pub async fn unstage(_: Arc<Driver>, request: NodeUnstageVolume) -> Result<(), Status> {
    let path = absolute("staging_target_path", &request.staging_target_path)?;
    undo("unstage", &request.volume_id, move |volume| volume.unstage(&path)).await
}

pub async fn publish(_: Arc<Driver>, request: NodePublishVolume) -> Result<(), Status> {
    let (capability, mode) = capability(request.volume_capability.as_ref())?;
    let wanted = Publication {
        staged_at: absolute("staging_target_path", &request.staging_target_path)?,
        path: absolute("target_path", &request.target_path)?,
        is_block: mode == VolumeMode::Block,
        // kubelet sends only the first of the PV's access modes, so "reader only" does not mean that no pod writes.
        is_read_only: request.readonly,
        is_exclusive: capability.access_mode == Some(SINGLE_NODE_SINGLE_WRITER),
        initiator: TargetAccess::from_map(&request.publish_context).map(|access| access.initiator),
    };
    answer("publish", &request.volume_id, |handle| blocking(move || StagedVolume::lock(handle)?.publish(&wanted))).await
}

pub async fn unpublish(_: Arc<Driver>, request: NodeUnpublishVolume) -> Result<(), Status> {
    let path = absolute("target_path", &request.target_path)?;
    undo("unpublish", &request.volume_id, move |volume| volume.unpublish(&path)).await
}

pub async fn grow(_: Arc<Driver>, request: NodeExpandVolume) -> Result<(), Status> {
    given("volume_path", &request.volume_path)?;
    let bytes = request.capacity_range.map_or(0, |range| range.required_bytes.max(0).cast_unsigned());
    answer("grow", &request.volume_id, |handle| blocking(move || StagedVolume::lock(handle)?.grow(bytes))).await
}

pub async fn measure(_: Arc<Driver>, request: NodeGetVolumeStats) -> Result<VolumeStats, Status> {
    let path = given("volume_path", &request.volume_path)?.to_string();
    let room = |handle| blocking(move || StagedVolume::lock_to_measure(handle)?.room(&path));
    let usage = |unit, [total, free, available]: [u64; 3], each: u64| {
        let count = |count: u64| i64::try_from(count.saturating_mul(each)).unwrap_or(i64::MAX);
        Usage { available: count(available), total: count(total), used: count(total.saturating_sub(free)), unit }
    };
    let usage = match answer("measure", &request.volume_id, room).await? {
        Room::Device { bytes } => vec![usage(unit::BYTES, [bytes, bytes, 0], 1)],
        Room::Filesystem(disk) => vec![
            usage(unit::BYTES, [disk.f_blocks, disk.f_bfree, disk.f_bavail], disk.f_frsize),
            usage(unit::INODES, [disk.f_files, disk.f_ffree, disk.f_ffree], 1),
        ],
    };
    Ok(VolumeStats { usage })
}

/// Nothing was ever mounted under a handle that is not ours, and its pod must be able to end.
async fn undo(
    verb: &str,
    id: &str,
    step: impl FnOnce(StagedVolume) -> Result<()> + Send + 'static,
) -> Result<(), Status> {
    if CsiHandle::parse(given("volume_id", id)?).is_none() {
        return Ok(());
    }
    answer(verb, id, |handle| blocking(move || step(StagedVolume::lock(handle)?))).await
}

async fn answer<T, F: Future<Output = Result<T>>>(
    verb: &str,
    id: &str,
    work: impl FnOnce(CsiHandle) -> F,
) -> Result<T, Status> {
    let handle = CsiHandle::parse(given("volume_id", id)?);
    let handle =
        handle.ok_or_else(|| Status::not_found(format!("{:?} is no handle of Wharfinger's", clip(id, 100))))?;
    let span = info_span!("volume", volume = handle.name);
    let result = work(handle).instrument(span.clone()).await;
    span.in_scope(|| match &result {
        Ok(_) => debug!("kubelet's call to {verb} is done"),
        Err(error) => warn!("cannot {verb} the volume: {error}"),
    });
    result.map_err(status_of)
}

/// After `Unavailable` or `Aborted`, kubelet takes the volume to be half mounted, and cleans up in the end.
fn status_of(error: Error) -> Status {
    let code = match error.kind {
        Kind::Invalid => Code::InvalidArgument,
        Kind::Missing => Code::NotFound,
        Kind::Busy => Code::Aborted,
        Kind::Retry | Kind::Pending | Kind::NoSpace => Code::Unavailable,
        Kind::Failed | Kind::Denied | Kind::Unsupported => Code::FailedPrecondition,
    };
    Status::new(code, error.message)
}

fn given<'a>(field: &str, text: &'a str) -> Result<&'a str, Status> {
    Some(text).filter(|text| !text.is_empty()).ok_or_else(|| Status::invalid_argument(format!("{field} is missing")))
}

fn absolute(field: &str, path: &str) -> Result<String, Status> {
    let is_absolute = given(field, path)?.starts_with('/') && !path.contains('\0');
    is_absolute.then(|| path.into()).ok_or_else(|| Status::invalid_argument(format!("{field} is no absolute path")))
}

fn capability(given: Option<&VolumeCapability>) -> Result<(&VolumeCapability, VolumeMode), Status> {
    match given {
        Some(found) if found.block.is_some() => Ok((found, VolumeMode::Block)),
        Some(found) if found.mount.is_some() => Ok((found, VolumeMode::Filesystem)),
        Some(_) | None => Err(Status::invalid_argument("volume_capability is missing")),
    }
}
