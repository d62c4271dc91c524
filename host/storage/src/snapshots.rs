//! The life of a snapshot, in any store. It is locked and marked as a volume is.

use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Copying, Mark, State};
use crate::origin;
use crate::volume::Volume;

/// A store's part. Each call may be cut short. A snapshot with no cut is then destroyed, and any other goes on.
pub trait Snapshotter: Sync {
    /// Stores the mark no later than the first side effect. `pending` if there is more to do, which may be a long job.
    fn take(&self, snapshot: &mut Volume) -> Result<()>;

    /// Fails if it cannot tell.
    fn is_present(&self, snapshot: &mut Volume) -> Result<bool>;

    /// Removes whatever `take` made, which may be nothing.
    fn destroy(&self, snapshot: &mut Volume) -> Result<()>;

    /// Fills a new volume before its plugin's provision, unless the store does that within it, as for a clone.
    fn restore(&self, _volume: &mut Volume) -> Result<()> {
        Ok(())
    }
}

/// After a take that began at `started`. Ends in `published`.
pub fn finish(snapshotter: &dyn Snapshotter, snapshot: &mut Volume, started: u64) -> Result<()> {
    if !snapshotter.is_present(snapshot)? {
        return Err(Kind::Failed.error("no snapshot was made: fix the plugin, or the grant's templates"));
    }
    snapshot.update(|mark| {
        mark.note_cut(started);
        mark.state = State::Published;
        mark.copy = Some(Copying::Done { filesystem: mark.filesystem });
        mark.zeroed = None;
    })
}

/// After a destroy. Ends the mark.
pub fn forget(snapshotter: &dyn Snapshotter, snapshot: &mut Volume) -> Result<()> {
    if snapshotter.is_present(snapshot)? {
        return Err(Kind::Failed.error("the snapshot is still there: fix the plugin, or the grant's templates"));
    }
    snapshot.forget()
}

/// Before templates restore a volume. Nothing tells how far they got in an earlier try, so that is undone.
pub fn check_restore_is_new(volume: &Volume) -> Result<()> {
    origin::mark(volume)?;
    match volume.mark()?.place {
        Some(_) => Err(Kind::Failed.error("the restore was cut short, and will be made again")),
        None => Ok(()),
    }
}

/// After templates have restored a volume.
pub fn finish_restore(volume: &mut Volume) -> Result<()> {
    // The plugin's provision would make an empty volume in its place.
    if !volume.mark()?.place.as_ref().map_or(Ok(false), |place| volume.is_occupied(place))? {
        return Err(Kind::Failed.error("nothing was restored: fix the plugin, or the grant's templates"));
    }
    // A deletion is marked before it takes any data.
    let Mark { filesystem, .. } = origin::mark(volume)?;
    volume.update(|mark| mark.copy = Some(Copying::Done { filesystem }))
}

pub(crate) fn lost() -> Error {
    Kind::Failed
        .error("what was kept of the moment of the cut is gone, so the snapshot cannot be finished: take another")
}
