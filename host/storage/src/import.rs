//! Makes storage that exists into a volume, on an operator's order. Nothing here writes to its data.

use crate::config::grants::Grants;
use crate::model::error::{Kind, Result};
use crate::model::mark::{Mark, Offer, State};
use crate::model::place::Place;
use crate::volume::Volume;

/// Storage that a grant covers.
#[derive(Clone, Debug)]
pub struct Existing {
    /// `group/lv`, or an absolute path.
    pub name: String,
    pub place: Place,
}

#[derive(Default)]
pub struct Contents {
    /// An LV's size, or what a directory takes up.
    pub bytes: u64,
    /// What blkid finds on an LV.
    pub format: String,
}

impl Existing {
    pub fn lv_name(&self) -> Option<&str> {
        self.name.split_once('/').filter(|_| matches!(self.place, Place::Group(_))).map(|(_, lv)| lv)
    }

    pub(crate) fn refuse<T>(&self, problem: impl std::fmt::Display) -> Result<T> {
        Err(Kind::Invalid.error(format!("{} {problem}", self.name)))
    }
}

/// A store's part in an import.
pub trait Importer: Send + Sync {
    /// `None` if the grants do not cover it.
    fn covers(&self, name: &str, is_share: bool, grants: &Grants) -> Result<Option<Existing>>;

    /// Refuses what is another volume's than the one named. It may activate the storage, and changes nothing else.
    fn inspect(&self, volume: &mut Volume, existing: &Existing, name: &str) -> Result<Contents>;

    fn check_idle(&self, volume: &mut Volume, existing: &Existing) -> Result<()>;

    /// Gives the storage this mark, unless that has been done.
    fn take(&self, volume: &mut Volume, existing: &Existing, mark: Mark) -> Result<()>;

    /// What could not be taken back, and so waits until the plugin has served the storage.
    fn commit(&self, _volume: &mut Volume) -> Result<()> {
        Ok(())
    }

    /// Leaves the storage with its data and its old name, unmarked and not served.
    fn give_back(&self, volume: &mut Volume, existing: &Existing) -> Result<()>;
}

/// Marks the storage as `importing`, unless that has been done.
pub fn adopt(importer: &dyn Importer, volume: &mut Volume, existing: &Existing, mut mark: Mark) -> Result<()> {
    mark.state = State::Importing;
    mark.place = Some(existing.place.clone());
    mark.imported = Some(existing.name.clone());
    importer.take(volume, existing, mark)
}

/// Ends in `published`, so that the volume is never undone.
pub fn finish(importer: &dyn Importer, volume: &mut Volume, offer: Offer) -> Result<()> {
    importer.commit(volume)?;
    volume.update(|mark| {
        mark.state = State::Published;
        mark.set_offer(offer);
    })
}

/// Ends an unfinished import.
pub fn disown(importer: &dyn Importer, volume: &mut Volume, existing: &Existing) -> Result<()> {
    if volume.stored_mark().is_some_and(|mark| mark.state != State::Importing) {
        return existing.refuse("has been imported already");
    }
    importer.give_back(volume, existing)
}
