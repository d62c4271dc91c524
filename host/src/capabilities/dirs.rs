//! The `dirs` import: the volume's directory below the granted root.

use super::{Call, Directory, Volume, origin};
use crate::config::grants::{DirsGrant, Quota, Shares};
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Place, State};
use crate::model::path::SubPath;
use crate::model::size;
use crate::system::ownership::Ownership;
use crate::system::{ceph, quota};

pub(super) fn grant(call: &Call) -> Result<&DirsGrant> {
    call.granted(&call.backend.grants.dirs, "dirs", DirsGrant::EXAMPLE)
}

pub fn create(call: &mut Call, path: String, ownership: Ownership) -> Result<Directory> {
    let has_quota = grant(call)?.quota == Quota::Xfs;
    if call.mark()?.state == State::Importing {
        return imported(call, false);
    }
    occupy(call, Place::Directory(SubPath::try_from(path)?), ownership, has_quota)
}

pub fn open_share(call: &mut Call, path: String, ownership: Ownership) -> Result<Directory> {
    let DirsGrant { root, shares, .. } = grant(call)?;
    if *shares == Shares::None {
        return Err(Error::ungranted(&call.backend.name, "dirs", &format!("{{ root: {root}, shares: true }}")));
    }
    if call.mark()?.state == State::Importing {
        return imported(call, true);
    }
    if call.mark()?.request.origin.is_some() {
        return Err(Kind::Unsupported.error("a share cannot be filled from a dataSource: remove one of the two"));
    }
    occupy(call, Place::Share(SubPath::try_from(path)?), ownership, false)
}

/// The operator has chosen the path.
fn imported(call: &Call, is_share: bool) -> Result<Directory> {
    match call.mark()?.place.clone() {
        Some(place) if matches!(place, Place::Share(_)) == is_share => Ok(Directory::InRoot(place)),
        _ if is_share => Err(Kind::Invalid.error("with these parameters the plugin opens a share: add --share")),
        _ => Err(Kind::Invalid.error("with these parameters the plugin opens no share: drop --share")),
    }
}

fn occupy(call: &mut Call, place: Place, ownership: Ownership, has_quota: bool) -> Result<Directory> {
    call.only_in("provision", "make a directory or open a share")?;
    ownership.check()?;
    match &call.mark()?.place {
        Some(earlier) if *earlier == place => {}
        Some(_) => return Err(Kind::Failed.error("the volume already has other storage, and may have only one")),
        None => {
            let record = call.volume.dir()?;
            record.check_available(&place)?;
            if call.mark()?.awaits_copy() {
                origin::mark(&call.volume)?;
            }
            let project = has_quota.then(|| quota::unused_project(&record.root.path, &record.lock)).transpose()?;
            call.volume.update(|mark| (mark.place, mark.project) = (Some(place.clone()), project))?;
        }
    }
    origin::require_copied(&mut call.volume)?;
    let (record, is_new) = (call.volume.dir()?, !call.mark()?.brings_data());
    // While it is in the dock, its path holds none of the tenant's text.
    if let Some(project) = call.mark()?.project.filter(|_| is_new)
        && let Some(docked) = record.docked()?
    {
        quota::assign(&record.root.path, &docked, project, &record.lock)?;
    }
    record.occupy(&place, is_new.then_some(ownership))?;
    Ok(Directory::InRoot(place))
}

pub fn open(call: &Call) -> Result<Directory> {
    grant(call)?;
    let place = call.mark()?.place.clone().ok_or_else(|| Kind::Missing.error("the volume has no directory"))?;
    call.volume.check_present()?;
    Ok(Directory::InRoot(place))
}

pub fn quota(call: &Call) -> Result<String> {
    Ok(grant(call)?.quota.name().into())
}

/// For a directory that was made with no quota there is nothing to set, and its PV says so.
pub fn limit(call: &mut Call, directory: &Directory, bytes: u64) -> Result<()> {
    let kind = grant(call)?.quota;
    let Directory::InRoot(Place::Directory(path)) = directory else { return Err(not_for_a_share("limit")) };
    let (least, most) = call.size_range()?;
    let least = call.mark()?.offer.as_ref().map_or(least, |offer| offer.bytes);
    if !(least..=most.unwrap_or(size::MAX)).contains(&bytes) {
        return Err(Kind::Denied.error("a plugin may not shrink a volume, or pass its limit: fix the plugin"));
    }
    if let Some(project) = call.mark()?.project {
        let record = call.volume.dir()?;
        quota::limit(&record.root.path, &path.below(&record.root.path), project, bytes, &record.lock)?;
        call.volume.is_limited = true;
    } else if kind == Quota::Ceph {
        ceph::limit(&call.volume.dir()?.directory(path)?, bytes)?;
        call.volume.is_limited = true;
    }
    Ok(())
}

pub fn remove(call: &Call) -> Result<()> {
    give_up(call, "remove", call.volume.is_to_be_kept()?)
}

pub fn archive(call: &Call) -> Result<()> {
    // An undone volume has never been seen by a pod, so there is nothing to keep.
    give_up(call, "archive", call.mark()?.state == State::Deleting)
}

fn give_up(call: &Call, verb: &str, is_kept: bool) -> Result<()> {
    grant(call)?;
    call.only_in("delete", &format!("{verb} a directory"))?;
    let (mark, record) = (call.mark()?, call.volume.dir()?);
    match &mark.place {
        Some(Place::Directory(path)) if is_kept => record.archive(path, mark),
        Some(Place::Directory(path)) => record.discard(path),
        Some(_) => Err(not_for_a_share(verb)),
        None => Ok(()),
    }
}

pub(super) fn clear(volume: &Volume) -> Result<()> {
    let (mark, record) = (volume.mark()?, volume.dir()?);
    let Some(Place::Directory(path)) = &mark.place else { return Ok(()) };
    record.clear(path, volume.backend.grants.dirs.as_ref().is_some_and(|dirs| dirs.quota == Quota::Ceph))?;
    // With quotas switched off there is no limit left to lift.
    let project = mark.project.filter(|_| quota::check_enforced(&record.root.path).is_ok());
    project.map_or(Ok(()), |project| quota::lift(&record.root.path, project, &record.lock))
}

fn not_for_a_share(verb: &str) -> Error {
    Kind::Denied.error(format!("a plugin may not {verb} a share, which other claims use too: fix the plugin"))
}
