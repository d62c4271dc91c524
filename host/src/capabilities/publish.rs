//! The `publish` import: the operator's PV source, filled in for this volume.

use wharfinger_storage::Directory;
use wharfinger_storage::config::grants::{PublishGrant, RemoteGrant, RemoteIscsi, RemoteNfs};
use wharfinger_storage::exports::publish;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::source::{FsType, Source};
use wharfinger_storage::stores::templated::sources;

use super::call::{Call, Operation};

pub fn serve(call: &Call, directory: &Directory) -> Result<Source> {
    let grant = call.granted(&call.backend.grants.publish, "publish", PublishGrant::EXAMPLE)?;
    call.only_in(Operation::Provision, "publish a directory")?;
    publish::serve(&call.mark()?.volume, directory, grant)
}

/// One kind of source of storage that is elsewhere.
fn remote<T: Clone>(call: &Call, example: &str, kind: impl Fn(&RemoteGrant) -> &Option<T>) -> Result<T> {
    let source = call.backend.grants.remote.as_ref().and_then(|grant| kind(grant).clone());
    call.only_in(Operation::Provision, "publish a volume")?;
    call.granted(&source, "publish", example).cloned()
}

pub fn remote_nfs(call: &mut Call) -> Result<Source> {
    let grant = remote(call, RemoteNfs::EXAMPLE, |grant| &grant.nfs)?;
    sources::nfs(&mut call.volume, &grant, call.deadline)
}

pub fn remote_iscsi(call: &mut Call, filesystem: &str) -> Result<Source> {
    let grant = remote(call, RemoteIscsi::EXAMPLE, |grant| &grant.iscsi)?;
    let kind = FsType::parse(filesystem).map_err(|problem| Kind::Invalid.error(problem))?;
    sources::iscsi(&mut call.volume, &grant, kind, &call.node_info, call.deadline)
}

pub fn remote_csi(call: &mut Call) -> Result<Source> {
    let grant = remote(call, "{ csi: { driver: nas.example.com, volumeHandle: '{volume}' } }", |grant| &grant.csi)?;
    sources::csi(&mut call.volume, &grant, call.deadline)
}
