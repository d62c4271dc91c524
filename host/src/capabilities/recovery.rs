//! Where an old volume is to be reached in a new cluster.

use super::NodeInfo;
use crate::config::grants::{Grants, NfsGrant};
use crate::model::error::{Kind, Result};
use crate::model::mark::{Mark, Place};
use crate::model::source::{Iscsi, SecretRef, Source};

/// The source that the volume would get today. The node's address, the root and the host's namespace may all be new.
pub fn source_now(mark: &Mark, grants: &Grants, node_info: &NodeInfo) -> Result<Source> {
    let old = mark.source().ok_or_else(|| Kind::Retry.error("its mark is incomplete: restore that from a backup"))?;
    let in_root = mark.place.as_ref().and_then(|place| Place::path(place).ok()).zip(grants.dirs.as_ref());
    let on_node = |path: &String| in_root.map_or(path.clone(), |(path, dirs)| path.below(&dirs.root));
    Ok(match (old, grants) {
        (Source::Local { path }, _) => Source::Local { path: on_node(path) },
        (Source::Nfs { path, .. }, Grants { nfs: Some(grant), .. }) => Source::Nfs {
            server: super::nfs::server(grant, node_info)?,
            path: match (grant, in_root) {
                (NfsGrant::Nas { path: export, .. }, Some((path, _))) => path.below(export),
                _ => on_node(path),
            },
        },
        (Source::Iscsi(old), Grants { iscsi: Some(grant), .. }) => Source::Iscsi(Iscsi {
            portal: super::iscsi::portal(grant, node_info)?,
            secret: old.secret.clone().map(|secret| SecretRef { namespace: node_info.namespace.clone(), ..secret }),
            ..old.clone()
        }),
        (Source::Published(_), Grants { publish: Some(grant), .. }) if let Some((path, _)) = in_root => {
            Source::Published(grant.fill(&mark.volume, &path.to_string()))
        }
        _ => return Err(Kind::Denied.error("the backend lacks the grant that served it: put that back")),
    })
}
