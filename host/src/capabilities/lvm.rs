//! The `lvm` import: the volume's LV in a granted volume group.

use wharfinger_storage::Device;
use wharfinger_storage::config::grants::LvmGrant;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::stores::lvm::calls::{self, Layout, Size};

use super::call::{Call, Operation};

fn grant(call: &Call) -> Result<LvmGrant> {
    call.granted(&call.backend.grants.lvm, "lvm", LvmGrant::EXAMPLE).cloned()
}

pub fn create(call: &mut Call, bytes: u64, layout: Layout) -> Result<Device> {
    let grant = grant(call)?;
    call.only_in(Operation::Provision, "make an LV")?;
    calls::create(&mut call.volume, &grant, Size { bytes, limit: call.size.most }, layout)
}

pub fn grow(call: &mut Call, bytes: u64) -> Result<Device> {
    let grant = grant(call)?;
    call.only_in(Operation::Expand, "grow an LV")?;
    calls::grow(&mut call.volume, &grant, Size { bytes, limit: call.size.most })
}

pub fn remove(call: &mut Call) -> Result<()> {
    grant(call)?;
    call.only_in(Operation::Delete, "remove an LV")?;
    calls::give_up(&mut call.volume)
}
