//! The `nfs` import: a directory that a NAS or this node's kernel exports.

use wharfinger_storage::Directory;
use wharfinger_storage::config::grants::NfsGrant;
use wharfinger_storage::exports::nfs;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::source::Source;

use super::call::{Call, Operation};

fn grant(call: &Call) -> Result<NfsGrant> {
    call.granted(&call.backend.grants.nfs, "nfs", NfsGrant::EXAMPLE).cloned()
}

pub fn serve(call: &mut Call, directory: &Directory) -> Result<Source> {
    let grant = grant(call)?;
    call.only_in(Operation::Provision, "export a directory")?;
    nfs::serve(&mut call.volume, directory, &grant, &call.node_info)
}

pub fn withdraw(call: &mut Call) -> Result<()> {
    grant(call)?;
    call.only_in(Operation::Delete, "end an export")?;
    nfs::withdraw(&call.volume)
}
