//! What a plugin can have done to its LV.

use super::long_jobs::{copy_origin, origin_lv, require_zeroed};
use super::storage::{LvStorage, disk_of, lvm_of};
use crate::config::grants::LvmGrant;
use crate::model::error::{Cause, Error, Kind, Result};
use crate::model::mark::{Copying, Mark, State};
use crate::model::place::Place;
use crate::model::request::VolumeMode;
use crate::model::size;
use crate::model::source::{Iscsi, Source};
use crate::model::text::clip;
use crate::parts::Device;
use crate::system::lvm::{Group, LockedLv, Lv, Shape};
use crate::volume::Volume;
use crate::{exports, origin};

/// A full thin pool fails the writes of all its volumes, so none is added or grown past this.
const POOL_FULL_PERCENT: f64 = 90.0;
/// lvm's own limit.
const MAX_STRIPES: u32 = 128;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub group: Option<String>,
    pub is_mirrored: bool,
    pub thin_pool: Option<String>,
    pub stripes: Option<u32>,
}

impl Layout {
    fn shape(&self) -> Result<Shape> {
        let refuse = |problem: &str| Err(Kind::Invalid.error(problem));
        let stripes = self.stripes.unwrap_or(1);
        if !(1..=MAX_STRIPES).contains(&stripes) {
            return refuse(&format!("a volume cannot have {stripes} stripes: ask for 1 to {MAX_STRIPES}"));
        }
        match &self.thin_pool {
            Some(_) if self.is_mirrored => refuse("a thin volume cannot be mirrored: mirror its pool instead"),
            Some(_) if stripes > 1 => refuse("a thin volume cannot be striped: stripe its pool instead"),
            Some(pool) => Ok(Shape::Thin(pool.clone())),
            None if self.is_mirrored && stripes > 1 => {
                refuse("a volume cannot be both mirrored and striped: choose one")
            }
            None if self.is_mirrored => Ok(Shape::Mirrored),
            None if stripes > 1 => Ok(Shape::Striped(stripes)),
            None => Ok(Shape::Linear),
        }
    }
}

/// What the plugin asks for, and the claim's limit on that.
#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: u64,
    pub limit: Option<u64>,
}

fn device_of(lv: &Lv) -> Device {
    Device { disk: disk_of(lv), bytes: lv.bytes }
}

pub fn create(volume: &mut Volume, grant: &LvmGrant, size: Size, layout: Layout) -> Result<Device> {
    if volume.mark()?.state == State::Importing {
        return Ok(device_of(lvm_of(volume)?.activate()?));
    }
    if lvm_of(volume)?.find()?.is_none() {
        make(volume, grant, size, layout)?;
    }
    let mut lv = lvm_of(volume)?.activate()?.clone();
    if volume.mark()?.request.origin.is_some() {
        origin::require_copied(volume, copy_origin)?;
        lvm_of(volume)?.remove_spare()?;
        // A thin snapshot starts with the size of its origin.
        if lv.bytes < size.bytes {
            let bytes = allowed_size(volume, grant, &lv.group, &Shape::of_thick(&lv), size)?;
            extend(volume, grant, &lv, bytes)?;
            lv = lvm_of(volume)?.lv()?.clone();
        }
    }
    if needs_zeroing(volume, grant, &lv)? {
        require_zeroed(volume, &lv)?;
    }
    Ok(device_of(&lv))
}

fn make(volume: &mut Volume, grant: &LvmGrant, size: Size, layout: Layout) -> Result<()> {
    let mut shape = layout.shape()?;
    let name = layout.group.or_else(|| grant.groups.first().cloned()).unwrap_or_default();
    if !grant.groups.contains(&name) {
        let example = format!("{{ volumeGroups: [{}, {:?}] }}", grant.groups.join(", "), clip(&name, 128));
        return Err(Error::ungranted(&volume.backend.name, "lvm", &example));
    }
    let origin = if volume.mark()?.awaits_copy() { Some(origin_lv(volume)?) } else { None };
    let least = size.bytes.max(origin.as_ref().map_or(0, |(lv, _)| lv.bytes));
    let bytes = allowed_size(volume, grant, &name, &shape, Size { bytes: least, ..size })?;
    let must_read_as_zeros = grant.zero && volume.mark()?.request.mode == VolumeMode::Block;
    let mut mark = volume.mark()?.clone();
    let lvm = lvm_of(volume)?;
    if lvm.is_name_taken() {
        return Err(Kind::Failed.error(format!("an LV named {} exists, and is not ours: rename it", mark.volume)));
    }
    if shape.stripes() > lvm.group(&name)?.disks {
        return Err(Kind::NoSpace.error(format!(
            "volume group {name} has too few disks for {} stripes: extend it, or ask for fewer",
            shape.stripes()
        )));
    }
    let _allocating = LockedLv::allocating();
    if let Shape::Thin(pool) = &shape
        && !check_pool(lvm, grant, &name, pool, bytes)?
        && must_read_as_zeros
    {
        return Err(Kind::Invalid.error(format!(
            "the pool could show a Block volume other tenants' old data: run `lvchange --zero y {name}/{pool}`"
        )));
    }
    let shares_pool =
        |(lv, _): &(Lv, Mark)| lv.group == name && lv.pool.clone().is_some_and(|pool| shape == Shape::Thin(pool));
    if let Some((lv, Mark { filesystem, .. })) = origin.filter(shares_pool) {
        shape = Shape::Snapshot { of: lv.name, is_thin: true };
        mark.copy = Some(Copying::Done { filesystem });
    }
    mark.store = lvm.group(&name)?.uuid.clone();
    mark.place = Some(Place::Group(name.clone()));
    let made = lvm.create(&name, bytes, &shape, &mark);
    made.map_err(|error| explain(error, &name, bytes, &shape, "ask for less"))?;
    volume.note_stored(mark);
    Ok(())
}

pub fn grow(volume: &mut Volume, grant: &LvmGrant, size: Size) -> Result<Device> {
    if matches!(volume.mark()?.source(), Some(Source::Iscsi(Iscsi { read_only: true, fs_type: Some(_), .. }))) {
        return Err(
            Kind::Unsupported.error("no node may write to this filesystem, so none can grow it: make a new claim")
        );
    }
    let lv = lvm_of(volume)?.activate()?.clone();
    if size.bytes > lv.bytes {
        let shape = Shape::of_thick(&lv);
        let bytes = allowed_size(volume, grant, &lv.group, &shape, size)?;
        extend(volume, grant, &lv, bytes).map_err(|error| explain(error, &lv.group, bytes, &shape, "ask for less"))?;
    }
    Ok(device_of(lvm_of(volume)?.lv()?))
}

fn extend(volume: &mut Volume, grant: &LvmGrant, lv: &Lv, bytes: u64) -> Result<()> {
    if needs_zeroing(volume, grant, lv)? {
        // The initiator sees new extents at once, so they are zeroed before they join the volume.
        let spare = lvm_of(volume)?.ensure_spare(bytes - lv.bytes)?;
        require_zeroed(volume, &spare)?;
        volume.stage(|mark| mark.zeroed = None);
        return lvm_of(volume)?.extend_onto_spare(&spare);
    }
    let lvm = lvm_of(volume)?;
    let _allocating = LockedLv::allocating();
    if let Some(pool) = &lv.pool {
        check_pool(lvm, grant, &lv.group, pool, bytes - lv.bytes)?;
    }
    lvm.extend(bytes, Vec::new())
}

/// The host removes the LV itself, once the volume's Secret is gone too.
pub fn give_up(volume: &mut Volume) -> Result<()> {
    if let Some(disk) = volume.find_disk()? {
        exports::check_unused(&disk, volume.node_lock()?)?;
    }
    volume.storage_mut::<LvStorage>()?.is_given_up = true;
    Ok(())
}

/// Rounds up to whole extents on each stripe, within the claim's limit and the grant's.
fn allowed_size(
    volume: &mut Volume,
    grant: &LvmGrant,
    group: &str,
    shape: &Shape,
    Size { bytes, limit }: Size,
) -> Result<u64> {
    let extent = lvm_of(volume)?.group(group)?.extent * u64::from(shape.stripes());
    let bytes = bytes.clamp(1, size::MAX).next_multiple_of(extent);
    let (real, extent) = (size::format(bytes), size::format(extent));
    if limit.is_some_and(|limit| bytes > limit) {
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
pub(super) fn check_pool(lvm: &mut LockedLv, grant: &LvmGrant, group: &str, name: &str, bytes: u64) -> Result<bool> {
    let find = |group: &Group| {
        let found = group.lv(name).and_then(|lv| Some((lv.clone(), lv.as_pool?)));
        let (group, name) = (&group.name, clip(name, 128));
        found.ok_or_else(|| {
            Kind::NoSpace.error(format!("volume group {group} has no thin pool {name:?}: make it with lvcreate"))
        })
    };
    lvm.refresh()?;
    let (lv, _) = find(lvm.group(group)?)?;
    if !lv.is_active {
        // Only an active pool says how full it is.
        lvm.activate_other(&lv)?;
    }
    let group = lvm.group(group)?;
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
pub(super) fn explain(error: Error, group: &str, bytes: u64, shape: &Shape, other_fix: &str) -> Error {
    if error.cause != Some(Cause::NoExtents) {
        return error;
    }
    let copies = match shape {
        Shape::Mirrored => " on each of two disks".into(),
        Shape::Striped(count) => format!(" spread over {count} disks"),
        Shape::Linear | Shape::Thin(_) | Shape::Snapshot { .. } | Shape::Frozen { .. } => String::new(),
    };
    Kind::NoSpace.error(format!(
        "volume group {group} has no room for {}{copies}: extend it, or {other_fix}",
        size::format(bytes)
    ))
}

fn needs_zeroing(volume: &Volume, grant: &LvmGrant, lv: &Lv) -> Result<bool> {
    Ok(grant.zero && lv.pool.is_none() && volume.mark()?.request.mode == VolumeMode::Block)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stripes_go_with_no_other_layout() {
        let shape = |stripes, is_mirrored, pool: Option<&str>| {
            let layout = Layout { group: None, is_mirrored, thin_pool: pool.map(String::from), stripes: Some(stripes) };
            layout.shape().map_err(|error| error.message)
        };
        assert_eq!(shape(2, false, None), Ok(Shape::Striped(2)));
        assert_eq!(shape(1, false, None), Ok(Shape::Linear));
        assert_eq!(shape(1, true, None), Ok(Shape::Mirrored));
        assert_eq!(shape(1, false, Some("pool")), Ok(Shape::Thin("pool".into())));
        assert!(shape(2, true, None).unwrap_err().contains("choose one"));
        assert!(shape(2, false, Some("pool")).unwrap_err().contains("stripe its pool"));
        assert!([0, 129].iter().all(|count| shape(*count, false, None).unwrap_err().contains("1 to 128")));
    }
}
