//! Of a thin LV, a thin snapshot. Of a thick one, an LV of its own, copied from a classic snapshot.

use super::calls::{check_pool, explain};
use super::long_jobs::{copy_slice, origin_lv, snapshot_as_spare};
use super::storage::lvm_of;
use crate::config::grants::LvmGrant;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Copying, Progress, State};
use crate::model::place::Place;
use crate::model::snapshot::now;
use crate::origin;
use crate::snapshots::{self, Snapshotter};
use crate::system::lvm::{LockedLv, Lv, Shape};
use crate::volume::Volume;

pub struct LvSnapshotter;

impl Snapshotter for LvSnapshotter {
    fn take(&self, snapshot: &mut Volume) -> Result<()> {
        if lvm_of(snapshot)?.find()?.is_none() {
            let (origin, _) = origin_lv(snapshot)?;
            snapshot.effect("make the LV", |snapshot| make(snapshot, &origin))?;
            if origin.pool.is_none() {
                snapshot.effect("cut", |snapshot| cut(snapshot, &origin))?;
                // So that the cut is told before the copy begins.
                return Err(origin::still_copying(snapshot.mark()?));
            }
        }
        if snapshot.mark()?.awaits_copy() {
            snapshot.ask_for_long_job(|snapshot| snapshot.effect("copy the origin", copy));
            return Err(origin::still_copying(snapshot.mark()?));
        }
        remove_spare(snapshot)
    }

    fn is_present(&self, snapshot: &mut Volume) -> Result<bool> {
        Ok(lvm_of(snapshot)?.find()?.is_some())
    }

    fn destroy(&self, snapshot: &mut Volume) -> Result<()> {
        if !self.is_present(snapshot)? {
            return Ok(());
        }
        remove_spare(snapshot)?;
        snapshot.effect("remove the LV", |snapshot| lvm_of(snapshot)?.remove())
    }
}

fn remove_spare(snapshot: &mut Volume) -> Result<()> {
    if lvm_of(snapshot)?.spare()?.is_none() {
        return Ok(());
    }
    snapshot.effect("remove the spare", |snapshot| lvm_of(snapshot)?.remove_spare())
}

/// A thin snapshot is whole from the start, and counts against its pool's overcommit at its full size.
fn make(snapshot: &mut Volume, origin: &Lv) -> Result<()> {
    let backend = snapshot.backend.clone();
    let grant = backend.grants.lvm.as_ref().ok_or_else(|| Error::ungranted(&backend.name, "lvm", LvmGrant::EXAMPLE))?;
    let mut mark = snapshot.mark()?.clone();
    mark.place = Some(Place::Group(origin.group.clone()));
    mark.request.bytes = origin.bytes;
    snapshot.fence.check()?;
    let lvm = lvm_of(snapshot)?;
    if lvm.is_name_taken() {
        return Err(Kind::Failed.error(format!("an LV named {} exists, and is not ours: rename it", mark.volume)));
    }
    let _allocating = LockedLv::allocating();
    let shape = match &origin.pool {
        Some(pool) => {
            check_pool(lvm, grant, &origin.group, pool, origin.bytes)?;
            mark.state = State::Published;
            mark.copy = Some(Copying::Done { filesystem: mark.filesystem });
            mark.note_cut(now());
            Shape::Frozen { of: origin.name.clone() }
        }
        None if origin.is_mirrored => Shape::Mirrored,
        None => Shape::Linear,
    };
    let made = lvm.create(&origin.group, origin.bytes, &shape, &mark);
    made.map_err(|error| explain(error, &origin.group, origin.bytes, &shape, "delete older snapshots"))?;
    snapshot.note_stored(mark);
    Ok(())
}

fn cut(snapshot: &mut Volume, origin: &Lv) -> Result<()> {
    let time = now();
    let spare = snapshot_as_spare(snapshot, origin)?;
    snapshot.update(|mark| {
        mark.note_cut(time);
        mark.copy = Some(Copying::From(Progress { lv: spare.uuid, bytes: 0 }));
    })
}

/// Never from a later snapshot than that of the cut, since a database has been told that it may go on.
fn copy(snapshot: &mut Volume) -> Result<()> {
    let mark = snapshot.mark()?.clone();
    let spare = lvm_of(snapshot)?.spare()?.map(|spare| spare.uuid.clone());
    if !matches!(&mark.copy, Some(Copying::From(progress)) if Some(&progress.lv) == spare.as_ref()) {
        return Err(snapshots::lost());
    }
    let (origin, _) = origin_lv(snapshot)?;
    let spare = snapshot_as_spare(snapshot, &origin)?;
    lvm_of(snapshot)?.activate()?;
    copy_slice(snapshot, &spare, mark.filesystem)?;
    remove_spare(snapshot)
}
