//! The operator's PV source, filled in for one volume.

use crate::config::grants::{Grants, PublishGrant};
use crate::model::error::{Kind, Result};
use crate::model::mark::Mark;
use crate::model::source::Source;
use crate::model::text::is_plain_path;
use crate::parts::Directory;

pub fn serve(volume: &str, directory: &Directory, grant: &PublishGrant) -> Result<Source> {
    let Directory::InRoot { path, .. } = directory else {
        return Err(Kind::Unsupported.error("only a directory in a root can be published"));
    };
    let path = path.to_string();
    // There is no knowing what the driver puts it into, such as a list of mount options.
    if !is_plain_path(&path) || path.starts_with('-') {
        return Err(Kind::Invalid.error(format!(
            "the path {path:?} goes to a driver: use only letters, digits and `/._-`, and no `-` at its start"
        )));
    }
    Ok(Source::Published(grant.fill(volume, &path)))
}

pub(super) fn source_now(mark: &Mark, grants: &Grants) -> Option<Source> {
    Some(Source::Published(grants.publish.as_ref()?.fill(&mark.volume, &mark.path_in_root()?.to_string())))
}
