//! A directory for the pods of this node.

use crate::config::grants::Grants;
use crate::model::error::{Kind, Result};
use crate::model::mark::Mark;
use crate::model::source::Source;
use crate::parts::Directory;

pub fn serve(directory: &Directory) -> Result<Source> {
    match directory {
        Directory::InRoot { root, path, .. } => Ok(Source::Local { path: path.below(root) }),
        Directory::Plain(path) => Ok(Source::Local { path: path.clone() }),
        // After a reboot, a pod could start before the mount, and write to the bare directory.
        Directory::Mounted(_) => {
            Err(Kind::Unsupported.error("a mount of its own cannot be served as a local volume: serve it over NFS"))
        }
    }
}

/// Where the directory that was at `old` lies on this node, whose root may be elsewhere.
pub(super) fn path_now(mark: &Mark, grants: &Grants, old: &str) -> String {
    mark.path_in_root().zip(grants.dirs.as_ref()).map_or(old.into(), |(path, dirs)| path.below(&dirs.root))
}
