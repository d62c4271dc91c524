//! The `iscsi` import: the volume's device behind a target of its own.

use wharfinger_storage::Device;
use wharfinger_storage::config::grants::IscsiGrant;
use wharfinger_storage::exports::iscsi;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::source::Source;

use super::call::{Call, Operation};

fn grant(call: &Call) -> Result<&IscsiGrant> {
    call.granted(&call.backend.grants.iscsi, "iscsi", "{}")
}

pub fn serve(call: &Call, device: &Device) -> Result<Source> {
    let grant = grant(call)?;
    call.only_in(Operation::Provision, "serve a device")?;
    iscsi::serve(&call.volume, &device.disk, grant, &call.node_info)
}

pub fn withdraw(call: &mut Call) -> Result<()> {
    grant(call)?;
    call.only_in(Operation::Delete, "remove a target")?;
    iscsi::withdraw(&call.volume)
}
