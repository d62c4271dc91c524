//! The `dirs` import: the volume's directory below the granted root.

use super::{Call, Directory, Operation};
use crate::config::grants::DirsGrant;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Place, State};
use crate::model::path::SubPath;
pub use crate::system::root::Ownership;

pub(super) fn grant(call: &Call) -> Result<&DirsGrant> {
    call.granted(&call.backend.grants.dirs, "dirs", DirsGrant::EXAMPLE)
}

pub fn create(call: &mut Call, path: String, ownership: Ownership) -> Result<Directory> {
    grant(call)?;
    occupy(call, Place::Directory(SubPath::try_from(path)?), ownership)
}

pub fn open_share(call: &mut Call, path: String, ownership: Ownership) -> Result<Directory> {
    let DirsGrant { root, shares, .. } = grant(call)?;
    if !shares {
        return Err(Error::ungranted(&call.backend.name, "dirs", &format!("{{ root: {root}, shares: true }}")));
    }
    occupy(call, Place::Share(SubPath::try_from(path)?), ownership)
}

fn occupy(call: &mut Call, place: Place, ownership: Ownership) -> Result<Directory> {
    call.only_in(Operation::Provision, "make a directory or open a share")?;
    // To chown, the highest id means "leave it".
    if ownership.mode > 0o7777 || [ownership.uid, ownership.gid].contains(&Some(u32::MAX)) {
        return Err(Kind::Invalid.error("mode must be at most 7777, and uid and gid at most 4294967294"));
    }
    match &call.mark()?.place {
        Some(earlier) if *earlier == place => {}
        Some(_) => return Err(Kind::Failed.error("the volume already has other storage, and may have only one")),
        None => {
            call.volume.record.check_available(&place)?;
            call.volume.update(|mark| mark.place = Some(place.clone()))?;
        }
    }
    call.volume.record.occupy(&place, ownership)?;
    Ok(directory(&place))
}

pub fn open(call: &Call) -> Result<Directory> {
    grant(call)?;
    let place = call.mark()?.place.as_ref().ok_or_else(|| Kind::Missing.error("the volume has no directory"))?;
    call.volume.check_present()?;
    Ok(directory(place))
}

/// With `quota: none` there is nothing to set, and the PV says so.
pub fn limit(call: &Call, directory: &Directory, _bytes: u64) -> Result<()> {
    grant(call)?;
    if directory.is_share { Err(not_for_a_share("limit")) } else { Ok(()) }
}

pub fn remove(call: &Call) -> Result<()> {
    removable(call, "remove")?.map_or(Ok(()), |path| call.volume.record.discard(path))
}

pub fn archive(call: &Call) -> Result<()> {
    let mark = call.mark()?;
    match removable(call, "archive")? {
        // No pod has ever seen it, so there is nothing to keep.
        Some(path) if mark.state == State::Undoing => call.volume.record.discard(path),
        Some(path) => call.volume.record.archive(path, mark),
        None => Ok(()),
    }
}

fn removable<'a>(call: &'a Call, verb: &str) -> Result<Option<&'a SubPath>> {
    grant(call)?;
    call.only_in(Operation::Delete, &format!("{verb} a directory"))?;
    match &call.mark()?.place {
        Some(Place::Directory(path)) => Ok(Some(path)),
        Some(Place::Share(_)) => Err(not_for_a_share(verb)),
        None => Ok(None),
    }
}

fn not_for_a_share(verb: &str) -> Error {
    Kind::Denied.error(format!("a plugin may not {verb} a share, which other claims use too: fix the plugin"))
}

fn directory(place: &Place) -> Directory {
    let (Place::Directory(path) | Place::Share(path)) = place;
    Directory { path: path.clone(), is_share: matches!(place, Place::Share(_)) }
}
