//! The `dirs` import: the volume's directory below the granted root.

use wharfinger_storage::Directory;
use wharfinger_storage::config::grants::{DirsGrant, Shares};
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::path::SubPath;
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::size;
use wharfinger_storage::stores::dirs::calls;
use wharfinger_storage::system::ownership::Ownership;

use super::call::{Call, Operation};

fn grant(call: &Call) -> Result<&DirsGrant> {
    call.granted(&call.backend.grants.dirs, "dirs", DirsGrant::EXAMPLE)
}

pub fn create(call: &mut Call, path: String, ownership: Ownership) -> Result<Directory> {
    grant(call)?;
    if call.mark()?.state == State::Importing {
        return imported(call, false);
    }
    occupy(call, &Place::Directory(SubPath::try_from(path)?), ownership)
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
    occupy(call, &Place::Share(SubPath::try_from(path)?), ownership)
}

/// The operator has chosen the path.
fn imported(call: &Call, is_share: bool) -> Result<Directory> {
    match &call.mark()?.place {
        Some(place) if matches!(place, Place::Share(_)) == is_share => calls::at(&call.volume, place),
        _ if is_share => Err(Kind::Invalid.error("with these parameters the plugin opens a share: add --share")),
        _ => Err(Kind::Invalid.error("with these parameters the plugin opens no share: drop --share")),
    }
}

fn occupy(call: &mut Call, place: &Place, ownership: Ownership) -> Result<Directory> {
    call.only_in(Operation::Provision, "make a directory or open a share")?;
    ownership.check()?;
    calls::occupy(&mut call.volume, place, ownership)
}

pub fn open(call: &Call) -> Result<Directory> {
    grant(call)?;
    calls::open(&call.volume)
}

pub fn quota(call: &Call) -> Result<String> {
    Ok(grant(call)?.quota.name().into())
}

pub fn limit(call: &mut Call, directory: &Directory, bytes: u64) -> Result<()> {
    grant(call)?;
    let Directory::InRoot { path, is_share: false, .. } = directory else {
        return Err(calls::not_for_a_share("limit"));
    };
    let least = call.mark()?.offer.as_ref().map_or(call.size.least, |offer| offer.bytes);
    if !(least..=call.size.most.unwrap_or(size::MAX)).contains(&bytes) {
        return Err(Error::misuse("shrink a volume, or pass its limit"));
    }
    calls::limit(&mut call.volume, path, bytes)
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
    call.only_in(Operation::Delete, &format!("{verb} a directory"))?;
    calls::give_up(&call.volume, verb, is_kept)
}
