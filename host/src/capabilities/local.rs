//! The `local` import: a directory for the pods of this node.

use wharfinger_storage::Directory;
use wharfinger_storage::exports::local;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::source::Source;

use super::call::Call;

pub fn serve(call: &Call, directory: &Directory) -> Result<Source> {
    if call.scope == Scope::Cluster {
        // The next holder of the Lease could not reach it to delete it.
        let key = format!("backends.{}.scope", call.backend.name);
        return Err(Kind::Denied.error(format!("a local volume needs node scope: set {key} to node in the config")));
    }
    call.check_may_act()?;
    local::serve(directory)
}
