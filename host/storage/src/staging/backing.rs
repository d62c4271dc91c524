//! What lies behind a staged volume.

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;

use crate::config::grants::Grants;
use crate::model::attachment::TargetAccess;
use crate::model::chap::Chap;
use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::request::VolumeMode;
use crate::model::source::{FsType, Source};
use crate::system::root::Root;
use crate::system::{files, filesystem, mounts};

pub enum Backing {
    /// It is open, so that no tenant can swap it for a symlink.
    Directory(Dir),
    /// With no filesystem, for a Block volume.
    Device(String, Option<FsType>),
    /// As `server:path`.
    Nfs(String),
    Target(Box<TargetAccess>, Option<Chap>),
}

impl Backing {
    pub fn nfs(server: &str, path: &str) -> Self {
        Self::Nfs(if server.contains(':') { format!("[{server}]:{path}") } else { format!("{server}:{path}") })
    }

    pub(crate) fn on_node(mark: &Mark, grants: &Grants) -> Result<Self> {
        if mark.is_leaving() {
            return Err(Kind::Retry.error("the volume is moving to another node: see `wharfinger claim status`"));
        }
        match mark.source().filter(|_| matches!(mark.state, State::Offered | State::Published)) {
            Some(Source::Local { path }) => directory(mark, path, grants).map(Self::Directory),
            Some(Source::Device { path, mode }) => match filesystem::device_size(path)? {
                Some(_) => Ok(Self::Device(path.clone(), mark.filesystem.filter(|_| *mode == VolumeMode::Filesystem))),
                None => Err(Kind::Retry.error("the volume's device is not active: see the events of its PV")),
            },
            Some(Source::Nfs { .. } | Source::Iscsi(_) | Source::Published(_) | Source::Csi(_)) | None => {
                Err(Kind::Missing.error(format!("{} is not served to the pods of this node", mark.volume)))
            }
        }
    }

    pub fn mode(&self) -> VolumeMode {
        let has_filesystem = match self {
            Self::Directory(_) | Self::Nfs(_) => true,
            Self::Device(_, filesystem) => filesystem.is_some(),
            Self::Target(access, _) => access.filesystem.is_some(),
        };
        if has_filesystem { VolumeMode::Filesystem } else { VolumeMode::Block }
    }
}

/// Never a bare mount point in its place.
fn directory(mark: &Mark, path: &str, grants: &Grants) -> Result<Dir> {
    let gone = || Kind::Retry.error(format!("the directory {path} is not there: see the events of its PV"));
    if let Some((below, dirs)) = mark.path_in_root().zip(grants.dirs.as_ref()) {
        // A root that has moved may be a stale copy, until the operator has said otherwise.
        if below.below(&dirs.root) != path {
            return Err(Kind::Failed.error("the backend's root has changed: run `wharfinger recover` on this node"));
        }
        let root = Root::open(&dirs.root)?.filter(|root| root.id == mark.store).ok_or_else(gone)?;
        return root.directory(below)?.ok_or_else(gone);
    }
    let (parent, name) = path.rsplit_once('/').ok_or_else(gone)?;
    let found = files::open_dir(&format!("{parent}/"))?.open_dir_nofollow(name).if_found();
    let found = found.during(format_args!("open {path}"))?.ok_or_else(gone)?;
    match mark.made.as_ref().and_then(|made| made.mountpoint.as_ref()) {
        Some(mountpoint) if mounts::holding(path)?.path != *mountpoint => Err(gone()),
        Some(_) | None => Ok(found),
    }
}
