//! The `publish` import: the operator's PV source, filled in for this volume.

use super::{Call, Directory};
use crate::config::grants::PublishGrant;
use crate::model::error::{Kind, Result};
use crate::model::source::Source;
use crate::model::text::is_plain_path;

pub fn serve(call: &Call, directory: &Directory) -> Result<Source> {
    let grant = call.granted(&call.backend.grants.publish, "publish", PublishGrant::EXAMPLE)?;
    call.only_in("provision", "publish a directory")?;
    let Directory::InRoot(place) = directory else {
        return Err(Kind::Unsupported.error("only a directory in a root can be published"));
    };
    let path = place.path()?.to_string();
    // There is no knowing what the driver puts it into, such as a list of mount options.
    if !is_plain_path(&path) || path.starts_with('-') {
        return Err(Kind::Invalid.error(format!(
            "the path {path:?} goes to a driver: use only letters, digits and `/._-`, and no `-` at its start"
        )));
    }
    Ok(Source::Published(grant.fill(&call.mark()?.volume, &path)))
}
