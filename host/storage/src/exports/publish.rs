//! The operator's PV source, filled in for one volume.

use std::net::SocketAddr;

use crate::config::grants::{Grants, PublishGrant, RemoteGrant, RemoteIscsi, RemoteNfs};
use crate::model::error::{Kind, Result};
use crate::model::mark::Mark;
use crate::model::source::{Iscsi, Source};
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
    Ok(Source::Published(grant.fill(&[("volume", volume), ("path", &path)])))
}

pub(super) fn source_now(mark: &Mark, grants: &Grants) -> Option<Source> {
    let path = mark.path_in_root()?.to_string();
    Some(Source::Published(grants.publish.as_ref()?.fill(&[("volume", &mark.volume), ("path", &path)])))
}

/// An address that the grant spells out may have changed. What was captured stays.
pub(super) fn remote_source_now(grant: &RemoteGrant, old: &Source) -> Source {
    match old {
        Source::Nfs { server, path } => {
            let now = grant.nfs.as_ref().and_then(|nfs| RemoteNfs::parse_server(&nfs.server).ok());
            Source::Nfs { server: now.unwrap_or_else(|| server.clone()), path: path.clone() }
        }
        Source::Iscsi(old) => Source::Iscsi(Iscsi { portal: portal_now(grant, old), ..old.clone() }),
        Source::Local { .. } | Source::Device { .. } | Source::Published(_) | Source::Csi(_) => old.clone(),
    }
}

pub(super) fn portal_now(grant: &RemoteGrant, old: &Iscsi) -> SocketAddr {
    grant.iscsi.as_ref().and_then(|iscsi| RemoteIscsi::parse_portal(&iscsi.portal).ok()).unwrap_or(old.portal)
}
