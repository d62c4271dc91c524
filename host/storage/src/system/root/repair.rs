//! Rebuilds from a volume's mark what a copy of the root has dropped: its link, and its empty dock.

use super::entry::RootEntry;
use super::folder::{DOCK, PRIVATE, Root};
use super::layout::Holder;
use super::marked::{Dock, Listing};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::system::files;

/// What a mark proves to be the volume's. In any other state its directory may be on its way in or out.
fn held_by(mark: &Mark) -> Option<(&SubPath, Holder<'_>)> {
    if !matches!(mark.state, State::Offered | State::Published) {
        return None;
    }
    match mark.place.as_ref()? {
        Place::Directory(path) => Some((path, Holder::Volume(&mark.volume))),
        // Whether it might nest was asked when it was opened.
        Place::Share(path) => Some((path, Holder::Share { nests: true })),
        Place::Group(_) | Place::Handle(_) | Place::Made(_) | Place::Remote(_) => None,
    }
}

impl Root {
    pub fn needs_repair(&self, mark: &Mark) -> Result<bool> {
        let Some((path, holder)) = held_by(mark) else { return Ok(false) };
        Ok(self.lacks_dock(mark)? || !self.is_reserved(path, holder)?)
    }

    fn lacks_dock(&self, mark: &Mark) -> Result<bool> {
        let is_gone = matches!(self.dock_of(&mark.volume)?, Dock::Gone | Dock::Trashed);
        Ok(is_gone && matches!(mark.place, Some(Place::Directory(_))))
    }
}

impl RootEntry {
    /// Never makes or moves a directory of data. Fails if another volume's mark leads to the same place.
    pub fn repair(&self) -> Result<()> {
        let mark = self.mark()?.filter(|mark| mark.volume == self.volume && mark.store == self.root.id);
        let Some(mark) = mark else { return Ok(()) };
        let Some((path, holder)) = held_by(&mark) else { return Ok(()) };
        if self.root.lacks_dock(&mark)? {
            let made = self.open("").and_then(|record| files::ensure_dir(&record, DOCK, PRIVATE));
            made.during("repair the volume's record")?;
        }
        if self.root.is_reserved(path, holder)? {
            return Ok(());
        }
        let layout = self.root.lock_layout(path)?;
        self.check_alone(&mark)?;
        self.root.drop_stale_links(path, &layout)?;
        self.root.reserve(path, holder, &layout)
    }

    /// Fails if another volume's mark leads to this one's directory, into it or around it. Shares may overlap.
    pub fn check_alone(&self, mark: &Mark) -> Result<()> {
        let Some((path, holder)) = held_by(mark) else { return Ok(()) };
        let counts = |other: &Place| !matches!((holder, other), (Holder::Share { .. }, Place::Share(_)));
        match self.root.find_overlap(path, &self.volume, Listing::Fresh, counts)? {
            Some(overlap) => Err(Kind::Failed.error(self.explain_overlap(path, &overlap))),
            None => Ok(()),
        }
    }
}
