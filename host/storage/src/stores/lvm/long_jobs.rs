//! Zeroes or fills an LV, a slice at a time.

use std::time::{Duration, Instant};

use super::storage::lvm_of;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Copying, Mark, Progress};
use crate::model::place::Place;
use crate::model::size;
use crate::model::source::FsType;
use crate::origin;
use crate::parts::Data;
use crate::system::filesystem;
use crate::system::lvm::Lv;
use crate::volume::Volume;

/// Between slices the mark notes the progress, and the host can see that the claim has gone.
const SLICE: Duration = Duration::from_secs(15);

fn zeroed_so_far(volume: &Volume, lv: &Lv) -> Result<u64> {
    Ok(volume.mark()?.zeroed.as_ref().filter(|zeroed| zeroed.lv == lv.uuid).map_or(0, |zeroed| zeroed.bytes))
}

/// Passes once the LV reads as zeros, and until then has the host work on that.
pub fn require_zeroed(volume: &mut Volume, lv: &Lv) -> Result<()> {
    if zeroed_so_far(volume, lv)? >= lv.bytes {
        return Ok(());
    }
    let target = lv.clone();
    volume.ask_for_long_job(move |volume| zero(volume, &target));
    Err(still_zeroing(lv))
}

fn still_zeroing(lv: &Lv) -> Error {
    Kind::Pending.error(format!("Zeroing {}, so that the volume shows no old data", size::format(lv.bytes)))
}

fn zero(volume: &mut Volume, lv: &Lv) -> Result<()> {
    let bytes = filesystem::zero(&lv.device, zeroed_so_far(volume, lv)?..lv.bytes, Instant::now() + SLICE)?;
    let note = |mark: &mut Mark| mark.zeroed = Some(Progress { lv: lv.uuid.clone(), bytes });
    if bytes < lv.bytes {
        volume.update(note)?;
        return Err(still_zeroing(lv));
    }
    volume.stage(note);
    Ok(())
}

pub fn origin_lv(volume: &mut Volume) -> Result<(Lv, Mark)> {
    let Mark { volume: name, host, .. } = origin::mark(volume)?;
    // A snapshot taken here would not see what that node writes.
    if host != volume.mark()?.host {
        return Err(Kind::Failed.error(format!("the source volume is served by node {host}: make the clone there")));
    }
    lvm_of(volume)?.find_marked(&name)?.ok_or_else(|| origin::gone(&name))
}

/// All slices come from one snapshot.
pub fn copy_origin(volume: &mut Volume) -> Result<()> {
    let (origin, Mark { filesystem, snapshot, .. }) = origin_lv(volume)?;
    // Nothing writes to a snapshot. A thin one is kept asleep, and a snapshot of that takes no room.
    let from = if snapshot.is_some() && origin.pool.is_none() {
        activate(volume, &origin)?;
        origin
    } else {
        snapshot_as_spare(volume, &origin)?
    };
    copy_slice(volume, &from, filesystem)
}

fn activate(volume: &mut Volume, lv: &Lv) -> Result<()> {
    if lv.is_active { Ok(()) } else { lvm_of(volume)?.activate_other(lv) }
}

pub fn snapshot_as_spare(volume: &mut Volume, origin: &Lv) -> Result<Lv> {
    activate(volume, origin)?;
    check_snapshot(lvm_of(volume)?.ensure_snapshot(origin), origin)
}

/// The volume's own LV is then a snapshot of the origin, which takes room only for what changes.
pub fn lend_origin(volume: &mut Volume) -> Result<(Data, Mark)> {
    let (origin, its_mark) = origin_lv(volume)?;
    activate(volume, &origin)?;
    if its_mark.snapshot.is_some() && origin.pool.is_none() {
        return Ok((Data::Device(origin.device), its_mark));
    }
    if lvm_of(volume)?.find()?.is_none() {
        let place = Some(Place::Group(origin.group.clone()));
        let mark = Mark { place, store: its_mark.store.clone(), ..volume.mark()?.clone() };
        volume.effect("make the LV", |volume| {
            let lvm = lvm_of(volume)?;
            check_snapshot(lvm.create_as_snapshot(&origin, &mark).and_then(|()| lvm.lv().cloned()), &origin).map(drop)
        })?;
        volume.note_stored(mark);
    }
    let snapshot = check_snapshot(lvm_of(volume)?.activate().cloned(), &origin)?;
    Ok((Data::Device(snapshot.device), its_mark))
}

fn check_snapshot(made: Result<Lv>, Lv { group, .. }: &Lv) -> Result<Lv> {
    match made {
        Err(error) if error.kind == Kind::NoSpace => {
            Err(Kind::NoSpace
                .error(format!("volume group {group} has no room for a snapshot of the source: extend it")))
        }
        Ok(snapshot) if snapshot.is_invalid => Err(Kind::Failed.error(format!(
            "the source changed by more than volume group {group} had free, which spoilt its snapshot: extend the group"
        ))),
        other => other,
    }
}

/// `pending` if there is more to copy.
pub fn copy_slice(volume: &mut Volume, snapshot: &Lv, filesystem: Option<FsType>) -> Result<()> {
    let own = lvm_of(volume)?.lv()?.clone();
    let length =
        filesystem::device_size(&snapshot.device)?.ok_or_else(|| Kind::Retry.error("the snapshot has no device"))?;
    if length > own.bytes {
        return Err(Kind::Failed.error("the source has grown meanwhile: ask for at least its size"));
    }
    let start = match &volume.mark()?.copy {
        Some(Copying::From(progress)) if progress.lv == snapshot.uuid => progress.bytes,
        Some(Copying::From(_) | Copying::Done { .. }) | None => 0,
    };
    let until = Instant::now() + SLICE;
    let bytes = filesystem::copy(&snapshot.device, &own.device, start..length, || {
        origin::check_may_go_on(volume).is_ok() && Instant::now() < until
    })?;
    if bytes < length {
        volume.update(|mark| mark.copy = Some(Copying::From(Progress { lv: snapshot.uuid.clone(), bytes })))?;
        return Err(origin::still_copying(volume.mark()?));
    }
    // Any zeroing starts where the copy ends.
    volume.update(|mark| {
        mark.copy = Some(Copying::Done { filesystem });
        mark.zeroed = Some(Progress { lv: own.uuid, bytes });
    })
}
