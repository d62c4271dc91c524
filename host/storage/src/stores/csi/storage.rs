//! One CSI volume, while it is locked. Its mark lives in memory alone.

use std::sync::Arc;

use futures::future::BoxFuture;

use crate::model::csi::Credentials;
use crate::model::error::Result;
use crate::model::mark::Mark;
use crate::model::place::Place;
use crate::parts::Disk;
use crate::storage::{Saved, Storage};
use crate::system::csi::Driver;
use crate::system::memory_lock::MemoryLock;
use crate::volume::Volume;

/// Makes an intent durable.
pub type Enter = Box<dyn Fn(Mark) -> BoxFuture<'static, Result<()>> + Send>;

/// What the next calls need from the cluster.
#[derive(Default)]
pub struct CallContext {
    pub credentials: Credentials,
    /// For a volume that has no intent yet.
    pub enter: Option<Enter>,
}

pub struct CsiStorage {
    pub driver: Arc<Driver>,
    pub context: CallContext,
    /// Whether a CreateVolume may have made the volume.
    pub may_exist: bool,
    pub is_deleted: bool,
    _lock: MemoryLock,
}

impl CsiStorage {
    pub fn new(driver: Arc<Driver>, lock: MemoryLock) -> Self {
        Self { driver, context: CallContext::default(), may_exist: true, is_deleted: false, _lock: lock }
    }
}

/// Gives a volume the mark that its intent or its PV stands for.
pub fn assume(volume: &mut Volume, mark: Mark, context: CallContext) -> Result<()> {
    let storage = volume.storage_mut::<CsiStorage>()?;
    storage.may_exist = context.enter.is_none();
    storage.context = context;
    volume.note_stored(mark);
    Ok(())
}

/// Whether a CreateVolume may have made the volume.
pub fn may_exist(volume: &Volume) -> Result<bool> {
    Ok(volume.storage::<CsiStorage>()?.may_exist)
}

impl Storage for CsiStorage {
    fn load_mark(&self) -> Result<Option<Mark>> {
        Ok(None)
    }

    fn save_mark(&mut self, _: &Mark) -> Result<Saved> {
        Ok(Saved::Yes)
    }

    fn store_id(&self) -> Option<&str> {
        None
    }

    fn mark_of(&self, _: &str) -> Result<Option<Mark>> {
        Ok(None)
    }

    fn disk(&self, _: &Mark) -> Result<Option<Disk>> {
        Ok(None)
    }

    fn is_size_enforced(&self) -> bool {
        true
    }

    /// CSI has no way to ask.
    fn check_present(&self, _: &Mark, _: &Place) -> Result<()> {
        Ok(())
    }

    fn is_occupied(&self, _: &Place) -> Result<bool> {
        Ok(false)
    }

    fn is_given_up(&self, _: &Mark, _: bool) -> Result<bool> {
        Ok(self.is_deleted)
    }

    /// The driver has done it all.
    fn destroy(&mut self, _: &Mark, _: bool) -> Result<()> {
        Ok(())
    }

    fn forget(&mut self) -> Result<()> {
        Ok(())
    }
}
