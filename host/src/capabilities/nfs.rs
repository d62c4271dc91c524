//! The `nfs` import: a directory below a root that a NAS exports.

use super::{Call, Directory};
use crate::config::grants::NfsGrant;
use crate::model::error::Result;
use crate::model::source::Source;

pub fn serve(call: &Call, directory: &Directory) -> Result<Source> {
    let NfsGrant { server, path } = call.granted(&call.backend.grants.nfs, "nfs", NfsGrant::EXAMPLE)?;
    Ok(Source::Nfs { server: server.clone(), path: directory.path.below(path) })
}
