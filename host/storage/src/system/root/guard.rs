//! Whether a volume's directory may go, or would take along something that is not ours.

use super::entry::RootEntry;
use super::folder::{ARCHIVE, RESERVED, VOLUMES};
use super::marked::{Dock, Listing, Overlap};
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::system::mounts;

fn stays(reason: String) -> Error {
    Kind::Busy.error(format!("the volume stays, since {reason}"))
}

/// Whether no pod can have written to the directory, if its mark is current.
fn should_be_empty(mark: &Mark) -> bool {
    let had_no_pv = match mark.state {
        State::Making => true,
        State::Undoing => mark.offer.is_none(),
        State::Importing | State::Offered | State::Published | State::Deleting | State::Kept => false,
    };
    had_no_pv && !mark.brings_data() && mark.transit.is_none()
}

impl RootEntry {
    /// `busy`, with the thing that is in the way.
    pub fn check_only_ours(&self, path: &SubPath, mark: &Mark) -> Result<()> {
        let mut directories = vec![self.path_in(VOLUMES, &self.volume)];
        if self.root.is_in_place(&self.volume, mark)? {
            self.check_what_lies_at(path, mark)?;
            directories.push(path.below(&self.root.path));
        } else if self.root.dock_of(&self.volume)? == Dock::Full
            && self.root.holder_of(path)?.as_ref() == Some(&self.volume)
            && !self.is_empty(path)?
        {
            return Err(self.in_doubt(path));
        }
        mounts::check_none_inside(&directories, None)
    }

    pub fn check_archive_only_ours(&self) -> Result<()> {
        mounts::check_none_inside(&[self.path_in(ARCHIVE, &self.volume)], None)
    }

    fn check_what_lies_at(&self, path: &SubPath, mark: &Mark) -> Result<()> {
        let Some(found) = self.root.look_at(path)? else { return Ok(()) };
        let whole = path.below(&self.root.path);
        if !found.is_dir() {
            return Err(stays(format!(
                "a symlink or a file lies at {whole}, in place of its directory: put the directory back, or remove that"
            )));
        }
        if let Some(overlap) = self.root.find_overlap(path, &self.volume, Listing::Fresh, |_| true)? {
            return Err(stays(self.explain_overlap(path, &overlap)));
        }
        if self.root.dock_of(&self.volume)? != Dock::Empty {
            return Err(self.in_doubt(path));
        }
        if should_be_empty(mark) && !self.is_empty(path)? {
            return Err(stays(format!(
                "{whole} holds files, though its mark says that it never had a PV: restore a later mark, or move the \
                 files away"
            )));
        }
        Ok(())
    }

    pub(super) fn explain_overlap(&self, path: &SubPath, Overlap { volume, place }: &Overlap) -> String {
        let kind = if matches!(place, Place::Share(_)) { "share" } else { "directory" };
        let theirs = place.path().map(ToString::to_string).unwrap_or_default();
        format!(
            "{} overlaps {theirs}, the {kind} of volume {volume}, as after a restore: move out the files that are to \
             be kept, and remove the record of the volume that is not wanted from {}",
            path.below(&self.root.path),
            self.path_in(VOLUMES, "")
        )
    }

    fn in_doubt(&self, path: &SubPath) -> Error {
        stays(format!(
            "{} may be its directory or someone else's, as after a restore: remove that, or move it away",
            path.below(&self.root.path)
        ))
    }

    /// Also if no directory lies there.
    pub fn is_empty(&self, path: &SubPath) -> Result<bool> {
        if !self.root.look_at(path)?.is_some_and(|found| found.is_dir()) {
            return Ok(true);
        }
        let entries = self.directory(path)?.entries();
        Ok(entries.during(format_args!("list {}", path.below(&self.root.path)))?.next().is_none())
    }

    pub(super) fn path_in(&self, folder: &str, name: &str) -> String {
        format!("{}/{RESERVED}/{folder}/{name}", self.root.path)
    }
}
