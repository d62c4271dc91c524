//! The `local` import: a directory for the pods of this node.

use super::{Call, Directory, dirs};
use crate::model::description::Scope;
use crate::model::error::{Kind, Result};
use crate::model::source::Source;

pub fn serve(call: &Call, directory: &Directory) -> Result<Source> {
    if call.scope == Scope::Cluster {
        // The next holder of the Lease could not reach it to delete it.
        let key = format!("backends.{}.scope", call.backend.name);
        return Err(Kind::Denied.error(format!("a local volume needs node scope: set {key} to node in the config")));
    }
    Ok(Source::Local { path: directory.path.below(&dirs::grant(call)?.root) })
}
