//! A directory or a device for the pods of this node.

use serde_json::{Value, json};

use crate::config::grants::Grants;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::Mark;
use crate::model::request::VolumeMode;
use crate::model::source::Source;
use crate::parts::{Directory, Disk};

/// kubelet formats a device on which it finds no filesystem, as after damage, by running `mkfs.<fsType>`. `mount`
/// knows this type, and there is no such program.
pub const NEVER_FORMATTED: &str = "auto";

pub fn serve(directory: &Directory) -> Result<Source> {
    match directory {
        Directory::InRoot { root, path, .. } => Ok(Source::Local { path: path.below(root) }),
        Directory::Plain(path) => Ok(Source::Local { path: path.clone() }),
        // After a reboot, a pod could start before the mount, and write to the bare directory.
        Directory::Mounted(_) => Err(Kind::Unsupported
            .error("a mount of its own cannot be served as a local volume: serve it over NFS, or serve its device")),
    }
}

/// The PV names the device and no mount point, so a pod cannot start without the volume.
pub fn serve_device(mark: &Mark, disk: &Disk) -> Result<Source> {
    let mode = mark.request.mode;
    if mode == VolumeMode::Filesystem && mark.filesystem.is_none() {
        return Err(Error::misuse("serve a device with no filesystem to a claim that needs one"));
    }
    Ok(Source::Device { path: disk.lasting_path.clone(), mode })
}

pub(super) fn device_pv_fields(path: &str, mode: VolumeMode) -> Value {
    json!({ "path": path, "fsType": (mode == VolumeMode::Filesystem).then_some(NEVER_FORMATTED) })
}

/// Where the directory that was at `old` lies on this node, whose root may be elsewhere.
pub(super) fn path_now(mark: &Mark, grants: &Grants, old: &str) -> String {
    mark.path_in_root().zip(grants.dirs.as_ref()).map_or(old.into(), |(path, dirs)| path.below(&dirs.root))
}
