//! What each kind of store does with one locked volume.

use std::any::Any;

use crate::model::error::{Kind, Result};
use crate::model::mark::Mark;
use crate::model::place::Place;
use crate::parts::{Data, Disk};
use crate::system::lock::Lock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saved {
    Yes,
    /// There is no storage yet to carry the mark.
    NotYet,
}

/// One volume's storage, whether or not it exists yet. The volume's lock is held until this is dropped.
///
/// [`crate::Volume`] decides when each of these may be called. Any of them may be cut short, and is then called again.
/// One that cannot tell whether the storage is there must fail, and never answer that it is not.
pub trait Storage: Any + Send {
    fn load_mark(&self) -> Result<Option<Mark>>;

    fn save_mark(&mut self, mark: &Mark) -> Result<Saved>;

    /// The id for a new mark, unless that depends on where the plugin puts the volume.
    fn store_id(&self) -> Option<&str>;

    /// The mark of another volume in the same store.
    fn mark_of(&self, volume: &str) -> Result<Option<Mark>>;

    /// For a tool that works on the volume, so that the lock lasts as long as the tool does.
    fn node_lock(&self) -> Result<&Lock> {
        Err(Kind::Failed.error("the volume does not lie on this node"))
    }

    /// `None` if it has not been made, or has no device or filesystem of its own.
    fn disk(&self, mark: &Mark) -> Result<Option<Disk>>;

    fn is_size_enforced(&self) -> bool;

    /// Fails with `missing` if the storage is not at the mark's place.
    fn check_present(&self, mark: &Mark, place: &Place) -> Result<()>;

    /// The size that its server or its device says that it has, where templates have set that.
    fn told_size(&self, _mark: &Mark) -> Result<Option<u64>> {
        Ok(None)
    }

    /// For a volume with no mark: whether something lies at a place that it would own.
    fn is_occupied(&self, place: &Place) -> Result<bool>;

    /// Makes storage that is present usable, as after a reboot.
    fn activate(&mut self) -> Result<()> {
        Ok(())
    }

    /// Brings it up if need be. It is found also while it is put away.
    fn data(&mut self, _mark: &Mark) -> Result<Data> {
        Err(Kind::Unsupported.error("the volume is no directory or device of this node"))
    }

    /// Takes away the path by which a pod would get it, where the store can.
    fn put_away(&self, _mark: &Mark) -> Result<()> {
        Ok(())
    }

    fn put_back(&self, _mark: &Mark) -> Result<()> {
        Ok(())
    }

    /// Frees what an unfinished expansion set aside.
    fn abandon_growth(&mut self) -> Result<()> {
        Ok(())
    }

    /// `busy` if something that is not ours would go with the storage, or without a `mark`, with its archive.
    /// `is_kept` says that its data is to stay.
    fn check_only_ours(&self, _mark: Option<&Mark>, _is_kept: bool) -> Result<()> {
        Ok(())
    }

    /// A snapshot that would not outlive the volume's storage.
    fn needed_by(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether storage that was made empty now holds something. `false` where that cannot be told cheaply.
    fn holds_files(&self, _mark: &Mark) -> Result<bool> {
        Ok(false)
    }

    /// Whether the plugin's delete has let go of the storage. `is_kept` says that its data is to stay.
    fn is_given_up(&self, mark: &Mark, is_kept: bool) -> Result<bool>;

    /// The host's part of a delete, however long that takes.
    fn destroy(&mut self, mark: &Mark, is_kept: bool) -> Result<()>;

    /// Removes the mark of storage that has been destroyed.
    fn forget(&mut self) -> Result<()>;

    fn destroy_archive(&mut self) -> Result<()> {
        Err(Kind::Failed.error("the store has no archives"))
    }
}
