//! The `publish` import: the operator's PV source, filled in for this volume.

use wharfinger_storage::Directory;
use wharfinger_storage::config::grants::PublishGrant;
use wharfinger_storage::exports::publish;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::source::Source;

use super::call::{Call, Operation};

pub fn serve(call: &Call, directory: &Directory) -> Result<Source> {
    let grant = call.granted(&call.backend.grants.publish, "publish", PublishGrant::EXAMPLE)?;
    call.only_in(Operation::Provision, "publish a directory")?;
    publish::serve(&call.mark()?.volume, directory, grant)
}
