//! The `local` import: a directory for the pods of this node.

use super::{Call, Directory, dirs};
use crate::model::description::Scope;
use crate::model::error::{Kind, Result};
use crate::model::source::Source;

pub fn serve(call: &Call, directory: &Directory) -> Result<Source> {
    if call.scope == Scope::Cluster {
        // The next holder of the Lease could not reach it to delete it.
        let key = format!("backends.{}.scope", call.backend.name);
        return Err(Kind::Denied.error(format!("a local volume needs node scope: set {key} to node in the config")));
    }
    match directory {
        Directory::InRoot(place) => Ok(Source::Local { path: place.path()?.below(&dirs::grant(call)?.root) }),
        Directory::Made(path)
            if call.mark()?.made.as_ref().is_some_and(|made| made.mountpoint.as_ref() != Some(path)) =>
        {
            Ok(Source::Local { path: path.clone() })
        }
        // After a reboot, a pod could start before the mount, and write to the bare directory.
        Directory::Mounted(_) | Directory::Made(_) => {
            Err(Kind::Unsupported.error("a mount of its own cannot be served as a local volume: serve it over NFS"))
        }
    }
}
