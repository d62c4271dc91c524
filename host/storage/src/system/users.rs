//! Who uses a directory, as far as this node can tell.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use cap_std::fs::{Dir, MetadataExt};

use super::mounts::{self, Mount};
use super::{nfsd, tree};
use crate::model::error::{IoResult, Result};

/// A client's file handles outlive a rename, for as long as the root is exported.
pub fn is_open_over_nfs(top: &Dir) -> Result<bool> {
    let find = || {
        let open = nfsd::open_inodes(top.dir_metadata()?.dev());
        io::Result::Ok(!open.is_empty() && tree::has_inode(top, &open, 0)?)
    };
    find().during("look for the files that NFS clients have open")
}

/// Says how it is in use.
pub fn of_directory(path: &str) -> Result<Option<String>> {
    let (real, holding) = (std::fs::canonicalize(path).during(format_args!("find {path}"))?, mounts::holding(path)?);
    let in_filesystem = Path::new(&holding.top).join(real.strip_prefix(&holding.path).unwrap_or(&real));
    let shows_it = |mount: &Mount| mount.device == holding.device && Path::new(&mount.top).starts_with(&in_filesystem);
    for mount in mounts::list()? {
        if Path::new(&mount.path).starts_with(&real) {
            return Ok(Some(format!("something is mounted at {}", mount.path)));
        }
        if shows_it(&mount) {
            return Ok(Some(format!("it is mounted at {}", mount.path)));
        }
    }
    let mut namespaces = HashSet::new();
    let children = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut uses_it = |process: &Path| {
        // A container has mounts, and so paths, of its own.
        let is_new = std::fs::read_link(process.join("ns/mnt")).is_ok_and(|namespace| namespaces.insert(namespace));
        if is_new && mounts::seen_by(process).is_ok_and(|mounts| mounts.iter().any(shows_it)) {
            return true;
        }
        let mut links = children(&process.join("fd")).chain([process.join("cwd")]);
        links.any(|link| std::fs::read_link(link).is_ok_and(|target| target.starts_with(&real)))
    };
    let number =
        |process: &Path| process.file_name()?.to_str()?.parse::<u32>().ok().filter(|id| *id != std::process::id());
    let user = children(Path::new("/proc")).find_map(|process| number(&process).filter(|_| uses_it(&process)));
    Ok(user.map(|id| format!("process {id} has it open or mounted")))
}
