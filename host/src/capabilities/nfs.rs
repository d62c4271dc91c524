//! The `nfs` import: a directory that a NAS or this node's kernel exports.

use super::{Call, Directory, NodeInfo, Volume, dirs};
use crate::config::BackendConfig;
use crate::config::grants::{KernelNfs, NfsGrant};
use crate::model::error::{Error, Result};
use crate::model::source::Source;
use crate::system::exports::{self, Export};
use crate::system::mounts;
use crate::system::root::Root;

fn grant(call: &Call) -> Result<NfsGrant> {
    call.granted(&call.backend.grants.nfs, "nfs", NfsGrant::EXAMPLE).cloned()
}

pub(super) fn server(grant: &NfsGrant, node_info: &NodeInfo) -> Result<String> {
    match grant {
        NfsGrant::Nas { server, .. } | NfsGrant::Kernel(KernelNfs { server: Some(server), .. }) => Ok(server.clone()),
        NfsGrant::Kernel(_) => Ok(node_info.address()?.to_string()),
    }
}

pub fn serve(call: &mut Call, directory: &Directory) -> Result<Source> {
    let grant = grant(call)?;
    call.only_in("provision", "export a directory")?;
    let server = server(&grant, &call.node_info)?;
    let path = match (directory, &grant) {
        (Directory::InRoot(place), NfsGrant::Nas { path, .. }) => place.path()?.below(path),
        (Directory::InRoot(place), NfsGrant::Kernel(_)) => {
            restore_root(&call.volume.dir()?.root, &call.backend)?;
            place.path()?.below(&dirs::grant(call)?.root)
        }
        (Directory::Mounted(path) | Directory::Made(path), _) => {
            ensure_export(&call.volume, path).map(|()| path.clone())?
        }
    };
    Ok(Source::Nfs { server, path })
}

/// A root's export is for all its volumes, so that is the host's to end.
pub fn withdraw(call: &mut Call) -> Result<()> {
    grant(call)?;
    call.only_in("delete", "end an export")?;
    call.volume.find_disk()?.map_or(Ok(()), |disk| exports::remove(&disk.identity, call.volume.lock()?))
}

pub(super) fn ensure_export(volume: &Volume, path: &str) -> Result<()> {
    let ungranted = || Error::ungranted(&volume.backend.name, "nfs", NfsGrant::EXAMPLE);
    let KernelNfs { clients, root_squash, .. } = volume.backend.grants.kernel_nfs().ok_or_else(ungranted)?;
    let mountpoint = volume.mark()?.made.as_ref().and_then(|made| made.mountpoint.as_deref()).unwrap_or(path);
    exports::ensure(
        &Export { path, fsid: &volume.disk()?.identity, mountpoint, clients, root_squash: *root_squash },
        volume.lock()?,
    )
}

/// Where this node exports a root, keeps it exported for as long as it holds a volume.
pub(super) fn restore_root(root: &Root, backend: &BackendConfig) -> Result<()> {
    let Some(KernelNfs { clients, root_squash, .. }) = backend.grants.kernel_nfs() else { return Ok(()) };
    let (lock, fsid) = (root.lock_export()?, root.id.replace('-', ""));
    if !root.has_volumes()? {
        return exports::remove(&fsid, &lock);
    }
    let mountpoint = &mounts::holding(&root.path)?.path;
    exports::ensure(&Export { path: &root.path, fsid: &fsid, mountpoint, clients, root_squash: *root_squash }, &lock)
}
