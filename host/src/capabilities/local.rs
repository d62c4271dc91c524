//! The `local` import: a directory or a device for the pods of this node.

use wharfinger_storage::exports::local;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::source::Source;
use wharfinger_storage::{Device, Directory};

use super::call::Call;

pub fn serve(call: &Call, directory: &Directory) -> Result<Source> {
    check_may_serve(call)?;
    local::serve(directory)
}

pub fn serve_device(call: &Call, device: &Device) -> Result<Source> {
    check_may_serve(call)?;
    local::serve_device(call.mark()?, &device.disk)
}

fn check_may_serve(call: &Call) -> Result<()> {
    if call.scope == Scope::Cluster {
        // The next holder of the Lease could not reach it to delete it.
        let key = format!("backends.{}.scope", call.backend.name);
        return Err(Kind::Denied.error(format!("a local volume needs node scope: set {key} to node in the config")));
    }
    call.check_may_act()
}
