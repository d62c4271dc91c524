//! The `iscsi` import: the volume's device behind a target of its own.

use std::net::SocketAddr;

use super::disk::Disk;
use super::{Call, NodeInfo};
use crate::config::BackendConfig;
use crate::config::grants::IscsiGrant;
use crate::model::chap::Chap;
use crate::model::error::{Error, Kind, Result};
use crate::model::request::{AccessMode, VolumeMode};
use crate::model::source::{Iscsi, SecretRef, Source};
use crate::system::lio::{self, IQN_PREFIX, Target};

fn grant(call: &Call) -> Result<&IscsiGrant> {
    call.granted(&call.backend.grants.iscsi, "iscsi", "{}")
}

/// Differs even between two hosts that make the same volume, so the loser's undo misses the winner's.
fn suffix(disk: &Disk) -> String {
    format!("{:.8}", disk.identity)
}

pub(super) fn iqn(disk: &Disk) -> String {
    format!("{IQN_PREFIX}{}-{}", disk.volume, suffix(disk))
}

pub(super) fn portal(grant: &IscsiGrant, node_info: &NodeInfo) -> Result<SocketAddr> {
    grant.portal.map_or_else(|| Ok(SocketAddr::new(node_info.address()?, IscsiGrant::PORT)), Ok)
}

pub fn serve(call: &mut Call) -> Result<Source> {
    let grant = grant(call)?;
    call.only_in("provision", "serve a device")?;
    let mark = call.mark()?.clone();
    let (is_block, access) = (mark.request.mode == VolumeMode::Block, &mark.request.access_modes);
    let read_only = access.iter().all(|mode| *mode == AccessMode::ReadOnlyMany);
    // Kubernetes attaches a volume to many nodes if any one of its modes allows that.
    let is_shared = access.contains(&AccessMode::ReadWriteMany) || access.contains(&AccessMode::ReadOnlyMany);
    let misuse = match () {
        () if mark.mount.is_some() => Some("that this node has mounted"),
        () if !is_block && mark.filesystem.is_none() => Some("with no filesystem to a claim that needs one"),
        () if !is_block && is_shared && !read_only => Some("with a filesystem to many nodes for writing"),
        () => None,
    };
    if let Some(misuse) = misuse {
        return Err(Kind::Denied.error(format!("a plugin may not serve a device {misuse}: fix the plugin")));
    }
    let portal = portal(grant, &call.node_info)?;
    let disk = &call.volume.disk()?;
    let secret = || SecretRef::for_volume(&call.node_info.namespace, &disk.volume, &suffix(disk));
    let source = Iscsi { portal, iqn: iqn(disk), fs_type: mark.filesystem, read_only, secret: grant.chap.then(secret) };
    ensure_target(disk, &source, &call.backend, None)?;
    Ok(Source::Iscsi(source))
}

pub fn withdraw(call: &mut Call) -> Result<()> {
    grant(call)?;
    call.only_in("delete", "remove a target")?;
    call.volume.find_disk()?.map_or(Ok(()), |disk| lio::remove(&iqn(&disk)))
}

/// Without `chap`, keeps the target's credentials, or makes new ones. Returns those in force.
pub(super) fn ensure_target(
    disk: &Disk,
    source: &Iscsi,
    backend: &BackendConfig,
    chap: Option<Chap>,
) -> Result<Option<Chap>> {
    let grant = backend.grants.iscsi.as_ref().ok_or_else(|| Error::ungranted(&backend.name, "iscsi", "{}"))?;
    let chap = source.secret.as_ref().map(|_| chap.or_else(|| lio::chap(&source.iqn)).unwrap_or_else(Chap::random));
    lio::ensure(&Target {
        iqn: &source.iqn,
        device: &disk.path,
        serial: &disk.identity,
        portal: source.portal,
        can_discard: disk.can_discard,
        is_read_only: source.read_only,
        initiators: grant.initiators.as_deref(),
        chap: chap.as_ref(),
    })?;
    Ok(chap)
}
