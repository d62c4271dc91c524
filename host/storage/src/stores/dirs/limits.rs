//! Puts back a quota that a copy of the root has dropped. It is no file, so no ordinary tool copies it.

use crate::config::grants::Quota;
use crate::model::error::{Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::model::text::is_plain_path;
use crate::system::root::{Root, RootEntry};
use crate::system::{ceph, quota, users};

/// The directory and its size, if its PV says that the size is enforced, and it is not.
fn lost_limit<'a>(root: &Root, mark: &'a Mark, kind: Quota) -> Option<(&'a SubPath, u64)> {
    let Mark { state: State::Published, place: Some(Place::Directory(path)), offer: Some(offer), .. } = mark else {
        return None;
    };
    let is_lost = offer.size_enforced
        && match kind {
            Quota::None => false,
            Quota::Xfs => {
                mark.project.is_some() && quota::is_unlimited(&root.path, &path.below(&root.path), offer.bytes)
            }
            Quota::Ceph => mark.project.is_none() && ceph::is_unlimited(&path.below(&root.path)),
        };
    is_lost.then_some((path, offer.bytes))
}

pub fn is_lost(root: &Root, mark: &Mark, kind: Quota) -> bool {
    lost_limit(root, mark, kind).is_some()
}

pub fn restore(entry: &RootEntry, mark: &Mark, kind: Quota) -> Result<()> {
    let Some((path, bytes)) = lost_limit(&entry.root, mark, kind) else { return Ok(()) };
    let (root, directory) = (&entry.root.path, entry.directory(path)?);
    let Some(project) = mark.project else { return ceph::limit(&directory, bytes) };
    let whole = path.below(root);
    quota::limit_project(root, project, bytes, &entry.lock)?;
    if !quota::is_unlimited(root, &whole, bytes) {
        return Ok(());
    }
    let lost = |fix: String| Kind::Failed.error(format!("{whole} has left its XFS project, and has no quota: {fix}"));
    if !is_plain_path(&whole) {
        return Err(lost(format!("put it in project {project} with xfs_quota")));
    }
    // xfs_quota goes by path, so a pod could lead it to another volume's files.
    if let Some(how) = users::of_directory(&whole)? {
        return Err(lost(format!("{how}, so stop its pods for a while")));
    }
    quota::assign(root, &whole, project, &entry.lock)
}
