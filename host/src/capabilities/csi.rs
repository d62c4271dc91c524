//! The `csi` import: calls to a driver's controller, about this volume alone.

use wharfinger_storage::config::grants::CsiGrant;
use wharfinger_storage::model::csi::Ask;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::stores::csi::calls::{self, Reply};

use super::call::{Call, Operation};

fn grant(call: &Call) -> Result<&CsiGrant> {
    call.granted(&call.backend.grants.csi, "csi", CsiGrant::EXAMPLE)
}

pub fn has_capability(call: &mut Call, number: u32) -> Result<bool> {
    grant(call)?;
    calls::has_capability(&mut call.volume, number)
}

pub fn create(call: &mut Call, ask: Ask) -> Result<Reply> {
    grant(call)?;
    call.only_in(Operation::Provision, "create a volume")?;
    calls::create(&mut call.volume, ask, call.deadline)
}

pub fn expand(call: &mut Call, mode: Option<i32>) -> Result<Reply> {
    grant(call)?;
    call.only_in(Operation::Expand, "grow a volume")?;
    calls::expand(&mut call.volume, (call.size.least, call.size.most), mode, call.deadline)
}

pub fn delete(call: &mut Call) -> Result<Reply> {
    grant(call)?;
    call.only_in(Operation::Delete, "delete a volume")?;
    calls::delete(&mut call.volume, call.deadline)
}
