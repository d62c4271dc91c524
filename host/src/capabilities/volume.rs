//! A locked volume's mark, and the steps that the host takes without a plugin.

use crate::model::error::{Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::{Mark, Place};
use crate::system::root::Record;

pub struct Volume {
    pub(super) record: Record,
    pub(super) fence: Fence,
    mark: Option<Mark>,
    /// A new mark is stored only with the first effect, so that a refused claim leaves no trace.
    is_stored: bool,
}

impl Volume {
    pub(super) fn load(record: Record, fence: Fence) -> Result<Self> {
        let mark = record.mark()?;
        Ok(Self { record, fence, is_stored: mark.is_some(), mark })
    }

    pub(super) fn stored(&self) -> Option<&Mark> {
        self.mark.as_ref().filter(|_| self.is_stored)
    }

    pub fn mark(&self) -> Result<&Mark> {
        self.mark.as_ref().ok_or_else(|| Kind::Retry.error("the volume has no mark"))
    }

    /// Starts a new volume, unless one has been started.
    pub fn begin(&mut self, mark: Mark) -> Result<()> {
        self.mark.get_or_insert(mark);
        self.fence.check()
    }

    /// Changes the mark, durably.
    pub fn update(&mut self, change: impl FnOnce(&mut Mark)) -> Result<()> {
        let old = self.mark()?;
        let mut new = old.clone();
        change(&mut new);
        if !old.state.may_become(new.state) {
            return Err(Kind::Retry.error(format!("a volume that is {:?} cannot become {:?}", old.state, new.state)));
        }
        if self.stored() != Some(&new) {
            self.fence.check()?;
            self.record.save(&new)?;
            (self.mark, self.is_stored) = (Some(new), true);
        }
        Ok(())
    }

    /// Fails with `missing` if the storage that the mark names is not there.
    pub fn check_present(&self) -> Result<()> {
        match &self.mark()?.place {
            Some(place) if self.record.root.has(place)? => Ok(()),
            Some(Place::Directory(path) | Place::Share(path)) => Err(self.record.missing(path)),
            None => Err(Kind::Missing.error("the volume has no storage")),
        }
    }

    /// Whether something lies at a place that a volume would own.
    pub fn is_occupied(&self, place: &Place) -> Result<bool> {
        match place {
            Place::Directory(_) => self.record.root.has(place),
            Place::Share(_) => Ok(false),
        }
    }

    /// After the plugin's delete: does the long work, and fails if anything is left.
    pub fn clear(&self) -> Result<()> {
        self.fence.check()?;
        match &self.mark()?.place {
            Some(Place::Directory(path)) => self.record.clear(path),
            Some(Place::Share(_)) | None => Ok(()),
        }
    }

    /// Removes the mark of a volume that has been cleared.
    pub fn forget(&mut self) -> Result<()> {
        self.fence.check()?;
        self.record.forget()?;
        (self.mark, self.is_stored) = (None, false);
        Ok(())
    }
}
