//! What a plugin can have done to its directory.

use super::copy;
use super::storage::{DirStorage, entry_of};
use crate::config::grants::Quota;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::Mark;
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::origin;
use crate::parts::Directory;
use crate::system::ownership::Ownership;
use crate::system::{ceph, quota};
use crate::volume::Volume;

/// The directory at a place, whether or not it is there.
pub fn at(volume: &Volume, place: &Place) -> Result<Directory> {
    let root = entry_of(volume)?.root.path.clone();
    Ok(Directory::InRoot { root, path: place.path()?.clone(), is_share: matches!(place, Place::Share(_)) })
}

/// Stores the intent, and then puts a directory at the place, unless that has been done.
pub fn occupy(volume: &mut Volume, place: &Place, ownership: Ownership) -> Result<Directory> {
    match &volume.mark()?.place {
        Some(earlier) if earlier == place => {}
        Some(_) => return Err(Kind::Failed.error("the volume already has other storage, and may have only one")),
        None => begin(volume, place)?,
    }
    origin::require_copied(volume, copy::copy_origin)?;
    let entry = entry_of(volume)?;
    let is_new = !volume.mark()?.brings_data();
    // While it is in the dock, its path holds none of the tenant's text.
    if is_new
        && let Some(project) = volume.mark()?.project
        && let Some(docked) = entry.docked()?
    {
        quota::assign(&entry.root.path, &docked, project, &entry.lock)?;
    }
    entry.occupy(place, is_new.then_some(ownership))?;
    at(volume, place)
}

fn begin(volume: &mut Volume, place: &Place) -> Result<()> {
    let entry = entry_of(volume)?;
    if let Err(refusal) = entry.check_available(place) {
        let earlier = entry.root.left_by(&volume.mark()?.request.claim, place, &entry.volume);
        return Err(match earlier {
            Ok(Some(earlier)) => taken_by_own(place.path()?, &earlier),
            Ok(None) | Err(_) => refusal,
        });
    }
    if let Place::Share(path) = place {
        volume.check_may_share(path)?;
    }
    if volume.mark()?.awaits_copy() {
        origin::mark(volume)?;
    }
    let has_quota = volume.backend.grants.quota() == Quota::Xfs && matches!(place, Place::Directory(_));
    let project = if has_quota { Some(quota::unused_project(&entry.root.path, &entry.lock)?) } else { None };
    volume.update(|mark| {
        mark.place = Some(place.clone());
        mark.project = project;
    })
}

fn taken_by_own(path: &SubPath, Mark { volume, host, .. }: &Mark) -> Error {
    Kind::Failed.error(format!(
        "the path {path} holds volume {volume}, of an earlier claim of this name. If that was retained, give this claim \
         its data: run `wharfinger recover --use {volume}` on node {host}. To destroy that data instead, delete any PV \
         of that name, and run `wharfinger orphans purge {volume}` there"
    ))
}

pub fn open(volume: &Volume) -> Result<Directory> {
    let place = volume.mark()?.place.as_ref().ok_or_else(|| Kind::Missing.error("the volume has no directory"))?;
    volume.check_present()?;
    at(volume, place)
}

/// For a directory that was made with no quota there is nothing to set, and its PV says so.
pub fn limit(volume: &mut Volume, path: &SubPath, bytes: u64) -> Result<()> {
    let entry = entry_of(volume)?;
    if let Some(project) = volume.mark()?.project {
        quota::limit(&entry.root.path, &path.below(&entry.root.path), project, bytes, &entry.lock)?;
    } else if volume.backend.grants.quota() == Quota::Ceph {
        ceph::limit(&entry.directory(path)?, bytes)?;
    } else {
        return Ok(());
    }
    volume.storage_mut::<DirStorage>()?.is_limited = true;
    Ok(())
}

/// Takes the directory out of the root: to the archive if it `is_kept`, and else to the trash.
pub fn give_up(volume: &Volume, verb: &str, is_kept: bool) -> Result<()> {
    let (mark, entry) = (volume.mark()?, entry_of(volume)?);
    let Some(place) = &mark.place else { return Ok(()) };
    let Place::Directory(path) = place else { return Err(not_for_a_share(verb)) };
    volume.check_only_ours()?;
    if is_kept { entry.archive(path) } else { entry.discard(path) }
}

pub fn not_for_a_share(verb: &str) -> Error {
    Error::misuse(format_args!("{verb} a share, which other claims use too"))
}
