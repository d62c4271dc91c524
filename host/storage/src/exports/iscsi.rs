//! A volume's device behind an iSCSI target of its own.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use serde_json::{Value, json};

use super::publish;
use crate::config::BackendConfig;
use crate::config::grants::{Grants, IscsiGrant};
use crate::health::Finding;
use crate::model::attachment::TargetAccess;
use crate::model::chap::Chap;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Admitted, Mark};
use crate::model::node::NodeInfo;
use crate::model::request::{AccessMode, VolumeMode};
use crate::model::secret::SecretRef;
use crate::model::source::{Iscsi, Source};
use crate::node_state;
use crate::parts::Disk;
use crate::system::lio::{self, IQN_PREFIX, Target};
use crate::system::{command, mounts};
use crate::volume::Volume;

pub fn serve(volume: &Volume, disk: &Disk, grant: &IscsiGrant, node: &NodeInfo) -> Result<Source> {
    let mark = volume.mark()?;
    check_fit(mark)?;
    let source = Iscsi {
        portal: portal(grant, node)?,
        iqn: iqn(disk),
        fs_type: mark.filesystem,
        read_only: is_read_only(mark),
        secret: grant.chap.then(|| SecretRef::for_volume(&node.namespace, &disk.volume, &suffix(disk))),
    };
    ensure_target(volume, disk, &source, None)?;
    Ok(Source::Iscsi(source))
}

pub(crate) fn is_read_only(mark: &Mark) -> bool {
    mark.request.access_modes.iter().all(|mode| *mode == AccessMode::ReadOnlyMany)
}

fn check_fit(mark: &Mark) -> Result<()> {
    if mark.mount.is_some() {
        return Err(Error::misuse("serve a device that this node has mounted"));
    }
    if mark.request.mode == VolumeMode::Filesystem && mark.filesystem.is_none() {
        return Err(Error::misuse("serve a device with no filesystem to a claim that needs one"));
    }
    check_one_writer(mark)
}

pub(crate) fn check_one_writer(mark: &Mark) -> Result<()> {
    // Kubernetes attaches a volume to many nodes if any one of its modes allows that.
    let modes = &mark.request.access_modes;
    let is_shared = modes.contains(&AccessMode::ReadWriteMany) || modes.contains(&AccessMode::ReadOnlyMany);
    if mark.request.mode == VolumeMode::Filesystem && is_shared && !is_read_only(mark) {
        return Err(Error::misuse("serve a device with a filesystem to many nodes for writing"));
    }
    Ok(())
}

pub fn withdraw(volume: &Volume) -> Result<()> {
    let Some(disk) = volume.find_disk()? else { return Ok(()) };
    remove_target(&iqn(&disk))
}

fn remove_target(iqn: &str) -> Result<()> {
    lio::remove(iqn)?;
    node_state::forget_chap(iqn);
    Ok(())
}

/// The node's copy comes first, since at boot targetctl may have put back a password that has since been changed.
fn last_chap(iqn: &str) -> Option<Chap> {
    node_state::chap(iqn).or_else(|| lio::chap(iqn))
}

/// Ends once another program has taken apart a target that this host served, counting from this call. targetctl
/// clears them all whenever its service is restarted.
pub fn targets_are_lost(grants: &Grants) -> impl Future<Output = ()> + use<> {
    const POLL: Duration = Duration::from_secs(2);
    let (has_targets, before) = (grants.iscsi.is_some(), lio::losses_so_far());
    async move {
        if !has_targets {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(POLL).await;
            if tokio::task::spawn_blocking(lio::count_losses).await.is_ok_and(|losses| losses != before) {
                return;
            }
        }
    }
}

pub(super) fn is_served(disk: &Disk) -> bool {
    lio::exists(&iqn(disk))
}

/// Whether an initiator has logged in with other credentials. It keeps those, so with these it could not reconnect.
pub fn would_lock_out(volume: &Volume, chap: &Chap) -> Result<bool> {
    let Some(Source::Iscsi(source)) = volume.mark()?.source() else { return Ok(false) };
    lio::is_used_with_other_chap(&source.iqn, chap)
}

/// Gives the target these credentials, whoever is logged in. Follow it with a restore.
pub fn replace_chap(volume: &Volume, chap: &Chap) -> Result<()> {
    let Some(Source::Iscsi(source)) = volume.mark()?.source() else { return Ok(()) };
    volume.fence.check()?;
    lio::replace_chap(&source.iqn, chap)
}

/// Without `chap`, keeps the target's last credentials, or makes new ones. Returns those in force.
/// `busy` if `chap` [would lock an initiator out](would_lock_out), which a sweep cannot warn of.
pub(super) fn ensure_target(volume: &Volume, disk: &Disk, source: &Iscsi, chap: Option<Chap>) -> Result<Option<Chap>> {
    let (backend, admitted) = (&volume.backend, volume.mark()?.admitted.as_ref());
    let grant = backend.grants.iscsi.as_ref().ok_or_else(|| Error::ungranted(&backend.name, "iscsi", "{}"))?;
    if let Some(chap) = &chap
        && lio::is_used_with_other_chap(&source.iqn, chap)?
    {
        return Err(Kind::Busy.error("the CHAP Secret has been edited while an initiator is logged in"));
    }
    let chap = source.secret.as_ref().map(|_| chap.or_else(|| last_chap(&source.iqn)).unwrap_or_else(Chap::random));
    if let Some((secret, chap)) = source.secret.as_ref().zip(chap.as_ref()) {
        node_state::save_chap(&source.iqn, secret, chap);
    }
    lio::ensure(&Target {
        iqn: &source.iqn,
        device: &disk.path,
        serial: &disk.identity,
        portal: admitted.and_then(|admitted| admitted.portal).unwrap_or(source.portal),
        can_discard: disk.can_discard,
        is_read_only: source.read_only,
        initiators: admitted.map(|admitted| &*admitted.initiators).or(grant.initiators.as_deref()),
        chap: chap.as_ref(),
    })?;
    Ok(chap)
}

/// Has the target let in only these, or with `None`, whomever the grant does. Any other has lost its session, and has
/// no write under way, once this returns.
pub fn admit(volume: &mut Volume, admitted: Option<Admitted>) -> Result<()> {
    let mark = volume.mark()?;
    let Some(Source::Iscsi(source)) = mark.source().cloned() else { return Ok(()) };
    if mark.admitted.is_some() != admitted.is_some() && lio::is_used(&source.iqn)? {
        return Err(Kind::Busy.error("the volume's PV has been replaced while a node is logged in: stop its pods"));
    }
    volume.update(|mark| mark.admitted = admitted)?;
    volume.effect("admit the initiators", |volume| ensure_target(volume, &volume.disk()?, &source, None).map(drop))
}

/// A node that was shut out may still hold unwritten pages. Under a new name for each attachment, its old session
/// never gets back in.
pub fn initiator_for(attachment_uid: &str) -> String {
    format!("{IQN_PREFIX}attachment:{attachment_uid}")
}

/// What the node of an attachment needs to know today.
pub fn access_for(
    attachment_uid: &str,
    source: &Iscsi,
    backend: &BackendConfig,
    node: &NodeInfo,
) -> Result<TargetAccess> {
    let grant = backend.grants.iscsi.as_ref();
    let portal = match &backend.grants.remote {
        Some(remote) => publish::portal_now(remote, source),
        None => portal(grant.ok_or_else(|| Error::ungranted(&backend.name, "iscsi", "{}"))?, node)?,
    };
    Ok(TargetAccess {
        portal,
        iqn: source.iqn.clone(),
        initiator: initiator_for(attachment_uid),
        filesystem: source.fs_type,
        is_read_only: source.read_only,
        allowed_nodes: grant.and_then(|grant| grant.initiators.clone()),
    })
}

/// Whether it is the volume's target, here or on another machine.
pub fn is_named_for(iqn: &str, volume: &str) -> bool {
    let is_unique = volume.strip_prefix("pvc-").is_some_and(|uid| uid.parse::<uuid::Uuid>().is_ok());
    is_target_of(iqn, volume) || (is_unique && !iqn.starts_with(IQN_PREFIX) && iqn.contains(volume))
}

fn is_target_of(iqn: &str, volume: &str) -> bool {
    let name = iqn.strip_prefix(IQN_PREFIX).and_then(|name| name.rsplit_once('-'));
    name.is_some_and(|(name, suffix)| name == volume && !suffix.contains('/'))
}

pub(super) fn clear_remains(volume: &str, source: &Iscsi) -> Result<()> {
    if is_target_of(&source.iqn, volume) { remove_target(&source.iqn) } else { Ok(()) }
}

pub(super) fn source_now(grants: &Grants, node: &NodeInfo, old: &Iscsi) -> Result<Option<Source>> {
    let Some(grant) = &grants.iscsi else { return Ok(None) };
    let secret = old.secret.clone().map(|secret| SecretRef { namespace: node.namespace.clone(), ..secret });
    Ok(Some(Source::Iscsi(Iscsi { portal: portal(grant, node)?, secret, ..old.clone() })))
}

pub(super) fn pv_fields(Iscsi { portal, iqn, fs_type, read_only, secret }: &Iscsi) -> Value {
    json!({
        "targetPortal": portal,
        "iqn": iqn,
        "lun": 0,
        "fsType": fs_type,
        "readOnly": read_only,
        "chapAuthSession": secret.is_some(),
        "secretRef": secret,
    })
}

/// Differs even between two hosts that make the same volume, so the loser's undo misses the winner's.
fn suffix(disk: &Disk) -> String {
    format!("{:.8}", disk.identity)
}

fn iqn(disk: &Disk) -> String {
    format!("{IQN_PREFIX}{}-{}", disk.volume, suffix(disk))
}

fn portal(grant: &IscsiGrant, node: &NodeInfo) -> Result<SocketAddr> {
    grant.portal.map_or_else(|| Ok(SocketAddr::new(node.address()?, IscsiGrant::PORT)), Ok)
}

pub(super) fn findings(grants: &Grants) -> Vec<Finding> {
    let Some(grant) = &grants.iscsi else { return Vec::new() };
    let mut findings = Vec::new();
    // The kernel would listen on any address at all, and the PV would name it for life.
    if let Some(portal) = grant.portal {
        let address = portal.ip();
        let lack = format!("the portal {address} is no address of this node: correct it, or set the backend's `nodes`");
        findings.push(Finding::unless(format!("the portal {portal}"), UdpSocket::bind((address, 0)).is_ok(), lack));
    }
    let is_mounted = mounts::holding(lio::CONFIGFS).is_ok_and(|mount| mount.fs_type == "configfs");
    let lack = format!("configfs is not mounted: run `mount -t configfs configfs {}`", lio::CONFIGFS);
    findings.push(Finding::unless("configfs", is_mounted, lack));
    findings.extend(lio::MODULES.map(module));
    findings
}

fn module(name: &str) -> Finding {
    let is_there = lio::is_loaded(name) || command::run(&["modprobe", "--dry-run", name], None).is_ok();
    Finding::unless(name, is_there, format!("the kernel has no module {name}: install the kernel's extra modules"))
}
