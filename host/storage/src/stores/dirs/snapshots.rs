//! A copy of a directory. It never leaves its record's dock, where no tenant reaches it.

use super::copy;
use super::storage::entry_of;
use crate::model::error::Result;
use crate::origin;
use crate::snapshots::Snapshotter;
use crate::volume::Volume;

pub struct DirSnapshotter;

impl Snapshotter for DirSnapshotter {
    fn take(&self, snapshot: &mut Volume) -> Result<()> {
        origin::require_copied(snapshot, copy::copy_origin)
    }

    fn is_present(&self, snapshot: &mut Volume) -> Result<bool> {
        Ok(entry_of(snapshot)?.docked()?.is_some())
    }

    fn destroy(&self, snapshot: &mut Volume) -> Result<()> {
        snapshot.effect("clear the storage", |snapshot| {
            snapshot.fence.check()?;
            entry_of(snapshot)?.remove_dock()
        })
    }
}
