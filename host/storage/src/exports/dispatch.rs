//! What the host does with an export by itself, for each kind of [`Source`].

use serde_json::{Value, json};

use super::{iscsi, local, nfs, publish};
use crate::config::grants::Grants;
use crate::features::MarkHome;
use crate::health::Finding;
use crate::model::chap::Chap;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::Mark;
use crate::model::node::NodeInfo;
use crate::model::request::VolumeMode;
use crate::model::source::Source;
use crate::mounted;
use crate::parts::Disk;
use crate::store::Chaps;
use crate::system::lock::Lock;
use crate::system::tenants;
use crate::volume::Volume;

/// A source, as a PV spells it.
pub struct PvSource {
    /// The key in the PV's spec.
    pub kind: String,
    pub fields: Value,
    /// Whether pods reach it only on this node.
    pub is_local: bool,
}

/// `None` for a source whose PV is not written from its mark alone.
pub fn pv_source(source: &Source) -> Option<PvSource> {
    let remote = |kind: &str, fields: Value| Some(PvSource { kind: kind.into(), fields, is_local: false });
    let on_node = |fields: Value| Some(PvSource { kind: "local".into(), fields, is_local: true });
    match source {
        Source::Local { path } => on_node(json!({ "path": path })),
        Source::Device { path, mode } => on_node(local::device_pv_fields(path, *mode)),
        Source::Nfs { server, path } => remote("nfs", json!({ "server": server, "path": path })),
        Source::Iscsi(source) => remote("iscsi", iscsi::pv_fields(source)),
        Source::Published(part) => {
            let (kind, fields) = part.as_object()?.iter().next()?;
            remote(kind, fields.clone())
        }
        Source::Csi(_) => None,
    }
}

/// Passes if a pod would get what the claim asks for. Kubernetes binds the two without looking.
pub fn check_mode(source: &Source, mode: VolumeMode) -> Result<()> {
    let served = match source {
        Source::Local { .. } | Source::Nfs { .. } | Source::Published(_) => VolumeMode::Filesystem,
        Source::Device { mode, .. } => *mode,
        Source::Iscsi(source) if source.fs_type.is_none() => VolumeMode::Block,
        // A formatted device serves as either, and a driver has been told the claim's mode.
        Source::Iscsi(_) | Source::Csi(_) => mode,
    };
    match served {
        _ if served == mode => Ok(()),
        VolumeMode::Filesystem => Err(Error::misuse("serve a directory to a Block claim")),
        VolumeMode::Block => Err(Error::misuse("serve a device with no filesystem to a claim that needs one")),
    }
}

/// Brings back whatever is lacking of an offered volume's activation, mount and export, and returns the CHAP
/// credentials in force. Those are `chap` if it is given.
pub fn restore(volume: &mut Volume, chap: Option<Chap>) -> Result<Option<Chap>> {
    volume.fence.check()?;
    if volume.mark()?.is_leaving() {
        return Ok(None);
    }
    volume.check_present()?;
    if volume.mark()?.is_remote() {
        return Ok(None);
    }
    volume.activate()?;
    mounted::restore(volume)?;
    match volume.mark()?.source() {
        Some(Source::Nfs { path, .. }) => nfs::restore(volume, path).map(|()| None),
        Some(Source::Iscsi(source)) => iscsi::ensure_target(volume, &volume.disk()?, source, chap),
        Some(Source::Local { .. } | Source::Device { .. } | Source::Published(_) | Source::Csi(_)) | None => Ok(None),
    }
}

/// For a sweep. `false`, with nothing done, if the volume's Secret is lost, since that needs the API server.
pub(crate) fn restore_with_known_chap(volume: &mut Volume, chaps: &Chaps) -> Result<bool> {
    let secret = volume.mark()?.source().and_then(Source::secret);
    let chap = secret.and_then(|secret| chaps.get(secret)).cloned();
    if secret.is_some() && chap.is_none() {
        return Ok(false);
    }
    restore(volume, chap)?;
    Ok(true)
}

/// For a volume whose storage is gone, and took its mark with it: removes what is left that bears its name.
pub fn clear_remains(volume: &Volume, name: &str, source: &Source) -> Result<()> {
    volume.fence.check()?;
    // Any other mark goes only after its export.
    if volume.features.marks != MarkHome::OnStorage {
        return Ok(());
    }
    match source {
        Source::Iscsi(source) => iscsi::clear_remains(name, source),
        Source::Nfs { path, .. } => nfs::clear_remains(name, path, volume.node_lock()?),
        Source::Local { .. } | Source::Device { .. } | Source::Published(_) | Source::Csi(_) => Ok(()),
    }
}

/// The source that an old volume would get today. The node's address, the root and the host's namespace may all be new.
pub fn source_now(mark: &Mark, grants: &Grants, node: &NodeInfo) -> Result<Source> {
    let old = mark.source().ok_or_else(|| Kind::Retry.error("its mark is incomplete: restore that from a backup"))?;
    let now = match old {
        _ if mark.is_remote() => grants.remote.as_ref().map(|grant| publish::remote_source_now(grant, old)),
        Source::Local { path } => Some(Source::Local { path: local::path_now(mark, grants, path) }),
        Source::Device { .. } => Some(old.clone()),
        Source::Nfs { path, .. } => nfs::source_now(mark, grants, node, path)?,
        Source::Iscsi(old) => iscsi::source_now(grants, node, old)?,
        Source::Published(_) => publish::source_now(mark, grants),
        Source::Csi(_) => None,
    };
    now.ok_or_else(|| Kind::Denied.error("the backend lacks the grant that served it: put that back"))
}

/// Two nodes that mount one filesystem ruin it.
pub(crate) fn check_may_mount(disk: &Disk) -> Result<()> {
    if iscsi::is_served(disk) {
        return Err(Error::misuse("mount a device that it serves over iSCSI"));
    }
    Ok(())
}

pub(crate) fn check_may_unmount(disk: &Disk) -> Result<()> {
    if nfs::is_served(disk)? {
        return Err(Error::misuse("unmount a filesystem that is still exported"));
    }
    Ok(())
}

/// Passes if the disk may be destroyed.
pub(crate) fn check_unused(disk: &Disk, lock: &Lock) -> Result<()> {
    if iscsi::is_served(disk) || nfs::is_served(disk)? {
        return Err(Error::misuse("remove storage that it still serves"));
    }
    if let Some(name) = tenants::loop_on(&disk.path) {
        return Err(Kind::Busy.error(format!(
            "the device is still mapped for a pod, through /dev/{name}, so it stays: wait until kubelet has let go of it"
        )));
    }
    mounted::check_unmounted(disk, lock)
}

/// Ends every export of the volume's own, and its mount.
pub fn withdraw_all(volume: &Volume) -> Result<()> {
    iscsi::withdraw(volume)?;
    nfs::withdraw(volume)?;
    mounted::remove(volume)
}

pub(crate) fn needs_root_user(grants: &Grants) -> bool {
    grants.kernel_nfs().is_some() || grants.iscsi.is_some()
}

pub(crate) fn findings(grants: &Grants) -> Vec<Finding> {
    nfs::findings(grants).into_iter().chain(iscsi::findings(grants)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::source::{FsType, Iscsi};

    #[test]
    fn a_source_must_be_of_the_claims_mode() {
        let portal = "192.0.2.1:3260".parse().unwrap();
        let device =
            |fs_type| Source::Iscsi(Iscsi { portal, iqn: "iqn".into(), fs_type, read_only: false, secret: None });
        let cases = [
            (Source::Local { path: "/a".into() }, [true, false]),
            (Source::Nfs { server: "nas".into(), path: "/a".into() }, [true, false]),
            (Source::Published(json!({ "hostPath": { "path": "/a" } })), [true, false]),
            (Source::Device { path: "/dev/a".into(), mode: VolumeMode::Block }, [false, true]),
            (Source::Device { path: "/dev/a".into(), mode: VolumeMode::Filesystem }, [true, false]),
            (device(None), [false, true]),
            (device(Some(FsType::Xfs)), [true, true]),
        ];
        for (source, expected) in cases {
            let fits = [VolumeMode::Filesystem, VolumeMode::Block].map(|mode| check_mode(&source, mode).is_ok());
            assert_eq!(fits, expected, "{source:?}");
        }
    }
}
