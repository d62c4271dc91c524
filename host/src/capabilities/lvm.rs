//! The `lvm` import: the volume's LV in a granted volume group.

use std::time::{Duration, Instant};

use super::volume::LongJob;
use super::{Call, Device, Volume, origin};
use crate::config::grants::LvmGrant;
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Copying, Mark, Place, Progress, State};
use crate::model::request::VolumeMode;
use crate::model::size;
use crate::model::source::{Iscsi, Source};
use crate::model::text::clip;
use crate::system::filesystem;
use crate::system::lvm::{Group, LockedLv, Lv, NO_EXTENTS, Shape};

/// A full thin pool fails the writes of all its volumes, so none is added or grown past this.
const POOL_FULL_PERCENT: f64 = 90.0;
/// Between slices the mark notes the progress, and the host can see that the claim has gone.
pub(super) const SLICE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub group: Option<String>,
    pub is_mirrored: bool,
    pub thin_pool: Option<String>,
}

fn grant(call: &Call) -> Result<LvmGrant> {
    call.granted(&call.backend.grants.lvm, "lvm", LvmGrant::EXAMPLE).cloned()
}

pub fn create(call: &mut Call, bytes: u64, layout: Layout) -> Result<Device> {
    let grant = grant(call)?;
    call.only_in("provision", "make an LV")?;
    if call.mark()?.state == State::Importing {
        return Ok(Device { bytes: call.volume.lvm()?.activate()?.bytes });
    }
    if call.volume.lvm()?.find()?.is_none() {
        make(call, &grant, bytes, layout)?;
    }
    let mut lv = call.volume.lvm()?.activate()?.clone();
    if call.mark()?.request.origin.is_some() {
        origin::require_copied(&mut call.volume)?;
        call.volume.lvm()?.remove_spare()?;
        // A thin snapshot starts with the size of its origin.
        if lv.bytes < bytes {
            let bytes = allowed_size(call, &grant, &lv.group, bytes)?;
            extend(call, &grant, &lv, bytes)?;
            lv = call.volume.lvm()?.lv()?.clone();
        }
    }
    if needs_zeroing(call, &grant, &lv)? {
        require_zeroed(&mut call.volume, &lv)?;
    }
    Ok(Device { bytes: lv.bytes })
}

fn make(call: &mut Call, grant: &LvmGrant, bytes: u64, layout: Layout) -> Result<()> {
    let name = layout.group.or_else(|| grant.groups.first().cloned()).unwrap_or_default();
    if !grant.groups.contains(&name) {
        let example = format!("{{ volumeGroups: [{}, {:?}] }}", grant.groups.join(", "), clip(&name, 128));
        return Err(Error::ungranted(&call.backend.name, "lvm", &example));
    }
    let mut shape = match (layout.thin_pool, layout.is_mirrored) {
        (Some(_), true) => return Err(Kind::Invalid.error("a thin volume cannot be mirrored: mirror its pool instead")),
        (Some(pool), false) => Shape::Thin(pool),
        (None, true) => Shape::Mirrored,
        (None, false) => Shape::Linear,
    };
    let origin = call.mark()?.awaits_copy().then(|| origin::lv(&mut call.volume)).transpose()?;
    let bytes = allowed_size(call, grant, &name, bytes.max(origin.as_ref().map_or(0, |(lv, _)| lv.bytes)))?;
    let must_read_as_zeros = grant.zero && call.mark()?.request.mode == VolumeMode::Block;
    let mut mark = call.mark()?.clone();
    let record = call.volume.lvm()?;
    if record.is_name_taken() {
        return Err(Kind::Failed.error(format!("an LV named {} exists, and is not ours: rename it", mark.volume)));
    }
    let _allocating = LockedLv::allocating();
    if let Shape::Thin(pool) = &shape
        && !check_pool(record, grant, &name, pool, bytes)?
        && must_read_as_zeros
    {
        return Err(Kind::Invalid.error(format!(
            "the pool could show a Block volume other tenants' old data: run `lvchange --zero y {name}/{pool}`"
        )));
    }
    let shares_pool =
        |(lv, _): &(Lv, Mark)| lv.group == name && lv.pool.clone().is_some_and(|pool| shape == Shape::Thin(pool));
    if let Some((lv, Mark { filesystem, .. })) = origin.filter(shares_pool) {
        (shape, mark.copy) = (Shape::Snapshot { of: lv.name, is_thin: true }, Some(Copying::Done { filesystem }));
    }
    (mark.store, mark.place) = (record.group(&name)?.uuid.clone(), Some(Place::Group(name.clone())));
    let made = record.create(&name, bytes, &shape, &mark);
    made.map_err(|error| explain(error, &name, bytes, shape == Shape::Mirrored))?;
    call.volume.stored = Some(mark.clone());
    call.volume.stage(|staged| *staged = mark);
    Ok(())
}

pub fn grow(call: &mut Call, bytes: u64) -> Result<Device> {
    let grant = grant(call)?;
    call.only_in("expand", "grow an LV")?;
    if matches!(call.mark()?.source(), Some(Source::Iscsi(Iscsi { read_only: true, fs_type: Some(_), .. }))) {
        return Err(
            Kind::Unsupported.error("no node may write to this filesystem, so none can grow it: make a new claim")
        );
    }
    let lv = call.volume.lvm()?.activate()?.clone();
    if bytes > lv.bytes {
        let bytes = allowed_size(call, &grant, &lv.group, bytes)?;
        extend(call, &grant, &lv, bytes).map_err(|error| explain(error, &lv.group, bytes, lv.is_mirrored))?;
    }
    Ok(Device { bytes: call.volume.lvm()?.lv()?.bytes })
}

fn extend(call: &mut Call, grant: &LvmGrant, lv: &Lv, bytes: u64) -> Result<()> {
    if needs_zeroing(call, grant, lv)? {
        // The initiator sees new extents at once, so they are zeroed before they join the volume.
        let spare = call.volume.lvm()?.ensure_spare(bytes - lv.bytes)?;
        require_zeroed(&mut call.volume, &spare)?;
        call.volume.stage(|mark| mark.zeroed = None);
        return call.volume.lvm()?.extend_onto_spare(&spare);
    }
    let record = call.volume.lvm()?;
    let _allocating = LockedLv::allocating();
    if let Some(pool) = &lv.pool {
        check_pool(record, grant, &lv.group, pool, bytes - lv.bytes)?;
    }
    record.extend(bytes, Vec::new())
}

/// The host removes the LV itself, once the volume's Secret is gone too.
pub fn remove(call: &mut Call) -> Result<()> {
    grant(call)?;
    call.only_in("delete", "remove an LV")?;
    call.volume.find_disk()?.map_or(Ok(()), |disk| disk.check_unused(call.volume.lock()?))?;
    call.volume.is_given_up = true;
    Ok(())
}

/// Rounds up to whole extents, within the claim's limit and the grant's.
fn allowed_size(call: &mut Call, grant: &LvmGrant, group: &str, bytes: u64) -> Result<u64> {
    let extent = call.volume.lvm()?.group(group)?.extent;
    let bytes = bytes.clamp(1, size::MAX).next_multiple_of(extent);
    let (real, extent) = (size::format(bytes), size::format(extent));
    if call.size_range()?.1.is_some_and(|limit| bytes > limit) {
        return Err(Kind::Invalid.error(format!(
            "with its filesystem's minimum and in extents of {extent}, the volume needs {real}, which is more than the \
             claim's limit: raise limits.storage"
        )));
    }
    match grant.max_size.filter(|most| bytes > *most).map(size::format) {
        Some(most) => {
            Err(Kind::Denied.error(format!("{real} is more than the grant's maxSize: ask for {most} or less")))
        }
        None => Ok(bytes),
    }
}

/// Checks that a thin pool can take `bytes` more, and returns whether it zeroes new blocks.
fn check_pool(record: &mut LockedLv, grant: &LvmGrant, group: &str, name: &str, bytes: u64) -> Result<bool> {
    let find = |group: &Group| {
        let found = group.lv(name).and_then(|lv| Some((lv.clone(), lv.as_pool?)));
        let (group, name) = (&group.name, clip(name, 128));
        found.ok_or_else(|| {
            Kind::NoSpace.error(format!("volume group {group} has no thin pool {name:?}: make it with lvcreate"))
        })
    };
    record.refresh()?;
    let (lv, _) = find(record.group(group)?)?;
    if !lv.is_active {
        // Only an active pool says how full it is.
        record.activate_other(&lv)?;
    }
    let group = record.group(group)?;
    let (lv, pool) = find(group)?;
    let problem = if pool.percent_used >= POOL_FULL_PERCENT {
        format!("has used {POOL_FULL_PERCENT}% or more of its data or metadata: extend it")
    } else if bytes > group.room_in_pool(&lv, grant.overcommit) {
        format!("would pass its overcommit ratio of {}: extend it, or raise the grant's overcommit", grant.overcommit)
    } else {
        return Ok(pool.zeroes_new_blocks);
    };
    Err(Kind::NoSpace.error(format!("thin pool {} {problem}", lv.full_name())))
}

/// Leaves out how much is free: that changes, which would make each Warning a new one.
fn explain(error: Error, group: &str, bytes: u64, is_mirrored: bool) -> Error {
    if error.message != NO_EXTENTS {
        return error;
    }
    let copies = if is_mirrored { " on each of two disks" } else { "" };
    Kind::NoSpace.error(format!(
        "volume group {group} has no room for {}{copies}: extend it, or ask for less",
        size::format(bytes)
    ))
}

fn needs_zeroing(call: &Call, grant: &LvmGrant, lv: &Lv) -> Result<bool> {
    Ok(grant.zero && lv.pool.is_none() && call.mark()?.request.mode == VolumeMode::Block)
}

fn zeroed_so_far(volume: &Volume, lv: &Lv) -> Result<u64> {
    Ok(volume.mark()?.zeroed.as_ref().filter(|zeroed| zeroed.lv == lv.uuid).map_or(0, |zeroed| zeroed.bytes))
}

fn require_zeroed(volume: &mut Volume, lv: &Lv) -> Result<()> {
    if zeroed_so_far(volume, lv)? >= lv.bytes {
        return Ok(());
    }
    volume.long_job = Some(LongJob::Zero(lv.clone().into()));
    Err(still_zeroing(lv))
}

fn still_zeroing(lv: &Lv) -> Error {
    Kind::Pending.error(format!("Zeroing {}, so that the volume shows no old data", size::format(lv.bytes)))
}

pub(super) fn zero(volume: &mut Volume, lv: &Lv) -> Result<()> {
    let bytes = filesystem::zero(&lv.device, zeroed_so_far(volume, lv)?..lv.bytes, Instant::now() + SLICE)?;
    let note = |mark: &mut Mark| mark.zeroed = Some(Progress { lv: lv.uuid.clone(), bytes });
    if bytes < lv.bytes {
        return volume.update(note).and(Err(still_zeroing(lv)));
    }
    volume.stage(note);
    Ok(())
}
