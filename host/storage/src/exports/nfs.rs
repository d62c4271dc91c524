//! A directory that a NAS or this node's kernel exports.

use super::local;
use crate::config::BackendConfig;
use crate::config::grants::{Grants, KernelNfs, NfsGrant};
use crate::health::Finding;
use crate::model::error::{Error, Result};
use crate::model::mark::Mark;
use crate::model::node::NodeInfo;
use crate::model::source::Source;
use crate::parts::{Directory, Disk};
use crate::system::lock::Lock;
use crate::system::nfsd::{self, Export};
use crate::system::root::Root;
use crate::system::{fstab, mounts};
use crate::volume::Volume;

pub fn serve(volume: &mut Volume, directory: &Directory, grant: &NfsGrant, node: &NodeInfo) -> Result<Source> {
    let server = server(grant, node)?;
    let path = match directory {
        Directory::InRoot { root, path, .. } => match grant {
            NfsGrant::Nas { path: export, .. } => path.below(export),
            NfsGrant::Kernel(_) => {
                // That exports the root.
                volume.activate()?;
                path.below(root)
            }
        },
        Directory::Mounted(path) | Directory::Plain(path) => {
            ensure_export(volume, &volume.disk()?, path)?;
            path.clone()
        }
    };
    Ok(Source::Nfs { server, path })
}

/// A root's export is for all its volumes, so that is the store's to end.
pub fn withdraw(volume: &Volume) -> Result<()> {
    let Some(disk) = volume.find_disk()? else { return Ok(()) };
    nfsd::remove(&disk.identity, volume.node_lock()?)
}

pub(super) fn is_served(disk: &Disk) -> Result<bool> {
    nfsd::exists(&disk.identity)
}

/// A part of a root has no export of its own.
pub(super) fn restore(volume: &Volume, path: &str) -> Result<()> {
    let Some(disk) = volume.find_disk()? else { return Ok(()) };
    ensure_export(volume, &disk, path)
}

fn ensure_export(volume: &Volume, disk: &Disk, path: &str) -> Result<()> {
    let ungranted = || Error::ungranted(&volume.backend.name, "nfs", NfsGrant::EXAMPLE);
    let KernelNfs { clients, root_squash, .. } = volume.backend.grants.kernel_nfs().ok_or_else(ungranted)?;
    let mountpoint = volume.mark()?.made.as_ref().and_then(|made| made.mountpoint.as_deref()).unwrap_or(path);
    let export = Export { path, fsid: &disk.identity, mountpoint, clients, root_squash: *root_squash };
    nfsd::ensure(&export, volume.node_lock()?)
}

/// Where this node exports a root, keeps it exported for as long as it holds a volume.
pub(crate) fn restore_root(root: &Root, backend: &BackendConfig) -> Result<()> {
    let Some(KernelNfs { clients, root_squash, .. }) = backend.grants.kernel_nfs() else { return Ok(()) };
    let lock = root.lock_export()?;
    let fsid = root.id.replace('-', "");
    if !root.has_volumes()? {
        return nfsd::remove(&fsid, &lock);
    }
    let mountpoint = &mounts::holding(&root.path)?.path;
    nfsd::ensure(&Export { path: &root.path, fsid: &fsid, mountpoint, clients, root_squash: *root_squash }, &lock)
}

pub(super) fn clear_remains(volume: &str, path: &str, lock: &Lock) -> Result<()> {
    if !path.ends_with(&format!("/{volume}")) {
        return Ok(());
    }
    nfsd::remove_at(path, lock)?;
    mounts::remove_mount_point(path);
    fstab::remove(path)
}

pub(super) fn source_now(mark: &Mark, grants: &Grants, node: &NodeInfo, old_path: &str) -> Result<Option<Source>> {
    let Some(grant) = &grants.nfs else { return Ok(None) };
    let path = match grants.nas().zip(mark.path_in_root()) {
        Some(((_, export), path)) => path.below(export),
        None => local::path_now(mark, grants, old_path),
    };
    Ok(Some(Source::Nfs { server: server(grant, node)?, path }))
}

fn server(grant: &NfsGrant, node: &NodeInfo) -> Result<String> {
    match grant {
        NfsGrant::Nas { server, .. } | NfsGrant::Kernel(KernelNfs { server: Some(server), .. }) => Ok(server.clone()),
        NfsGrant::Kernel(_) => Ok(node.address()?.to_string()),
    }
}

pub(super) fn findings(grants: &Grants) -> Vec<Finding> {
    if grants.kernel_nfs().is_none() {
        return Vec::new();
    }
    let lack = "the kernel's NFS server is not running: run `systemctl enable --now nfs-server`";
    vec![
        Finding::tool("exportfs", "nfs-kernel-server or nfs-utils"),
        Finding::unless("nfsd", nfsd::is_server_running(), lack),
    ]
}
