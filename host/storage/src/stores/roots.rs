//! What the stores that keep their marks in a [`Root`] have in common.

use crate::access::Access;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Mark, State};
use crate::system::root::Root;

/// Empty for a blank root.
pub fn ids(path: &str) -> Result<Vec<String>> {
    Ok(Root::open(path)?.into_iter().map(|root| root.id).collect())
}

pub fn unusable_marks(path: &str) -> Result<Vec<Error>> {
    Root::open(path)?.map_or(Ok(Vec::new()), |root| root.unusable_marks())
}

pub fn initialise(path: &str) -> Result<String> {
    Root::initialise(path)?;
    ids(path)?.pop().ok_or_else(|| Kind::Retry.error(format!("{path} lost its new id")))
}

pub fn open(path: &str, Access { ids, .. }: &Access) -> Result<Root> {
    let root = Root::open(path)?.filter(|root| ids.contains(&root.id));
    root.ok_or_else(|| Kind::Retry.error(format!("{path} no longer holds store {}: mount it again", ids.concat())))
}

/// The backend's, of any cluster.
pub fn marks<'a>(root: &'a Root, access: &'a Access) -> Result<impl Iterator<Item = Mark> + 'a> {
    marks_among(root, access, &|_| true)
}

/// Reads only those whose volume's name is picked.
pub fn marks_among<'a>(
    root: &'a Root,
    access: &'a Access,
    is_picked: &'a dyn Fn(&str) -> bool,
) -> Result<impl Iterator<Item = Mark> + 'a> {
    let names = root.volumes()?.into_iter().filter(|name| is_picked(name));
    Ok(names
        .filter_map(|name| access.own_mark(root.mark(&name), &name))
        .chain(archived_marks(root, access, is_picked)?))
}

pub fn archived_marks<'a>(
    root: &'a Root,
    access: &'a Access,
    is_picked: &'a dyn Fn(&str) -> bool,
) -> Result<impl Iterator<Item = Mark> + 'a> {
    let names = root.archives()?.into_iter().filter(|name| is_picked(name));
    let marks = names.filter_map(|name| access.own_mark(root.archived_mark(&name), &name));
    Ok(marks.map(|mark| Mark { state: State::Kept, ..mark }))
}

pub fn peek_mark(path: &str, access: &Access, volume: &str) -> Result<Option<Mark>> {
    let found = open(path, access)?.mark(volume)?;
    Ok(access.own_mark(Ok(found), volume))
}
