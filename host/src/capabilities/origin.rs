//! Fills a new volume from the one that it is to be a copy of. No plugin has a part in this, or learns which that is.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use super::Volume;
use super::lvm::SLICE;
use super::volume::{Backing, LongJob};
use crate::config::grants::Quota;
use crate::fault;
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::{Copying, Mark, Place, Progress, State};
use crate::model::path::SubPath;
use crate::model::size;
use crate::system::lvm::{self, Lv};
use crate::system::{copy, filesystem, quota, tree};

fn gone(name: &str) -> Error {
    Kind::Failed.error(format!("the source volume {name} is not here, or is being deleted: choose another dataSource"))
}

/// The origin's mark, as it stands. The PV that named it proves nothing.
pub(super) fn mark(volume: &Volume) -> Result<Mark> {
    let own = volume.mark()?;
    let origin = own.request.origin.as_ref().ok_or_else(|| Kind::Failed.error("the volume is no copy"))?;
    let found = match &volume.record {
        Backing::Dir(record) | Backing::Made(record) => record.root.mark(&origin.volume)?,
        Backing::Lv(record) => find_lv(record, &origin.volume)?.map(|(_, mark)| mark),
        Backing::Csi(_) => None,
    };
    let is_fit = |found: &Mark| {
        (found.state, &found.volume, &found.cluster) == (State::Published, &origin.volume, &own.cluster)
            && found.request.mode == own.request.mode
            && volume.backend.owns(found)
    };
    found.filter(is_fit).ok_or_else(|| gone(&origin.volume))
}

fn find_lv(record: &lvm::LockedLv, name: &str) -> Result<Option<(Lv, Mark)>> {
    record.named(name).find_map(|lv| lvm::mark_of(lv).transpose().map(|mark| Ok((lv.clone(), mark?)))).transpose()
}

pub(super) fn lv(volume: &mut Volume) -> Result<(Lv, Mark)> {
    let name = mark(volume)?.volume;
    find_lv(volume.lvm()?, &name)?.ok_or_else(|| gone(&name))
}

/// Passes once the copy is whole, and until then asks the host for it.
pub(super) fn require_copied(volume: &mut Volume) -> Result<()> {
    if !volume.mark()?.awaits_copy() {
        return Ok(());
    }
    volume.long_job = Some(LongJob::Copy);
    Err(still_copying(volume.mark()?))
}

fn still_copying(mark: &Mark) -> Error {
    Kind::Pending.error(format!("Copying claim {}", mark.request.origin.as_ref().map_or("", |origin| &origin.claim)))
}

pub(super) fn copy(volume: &mut Volume) -> Result<()> {
    if matches!(volume.record, Backing::Lv(_)) { copy_lv(volume) } else { copy_directory(volume) }
}

fn check_in(volume: &Volume) -> Result<()> {
    if volume.abandoned.is_cancelled() {
        return Err(Kind::Retry.error("the claim no longer waits"));
    }
    fault::around(&volume.mark()?.volume, "copy a piece", || volume.fence.check())
}

/// One of the few turns that a root has for copies, each of which keeps one of its backend's workers for long.
struct Turn(String);

static TURNS: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Turn {
    fn take(root: &str, concurrency: usize) -> Result<Self> {
        let mut turns = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
        if turns.iter().filter(|taken| *taken == root).count() >= concurrency.div_ceil(4) {
            return Err(Kind::Pending.error("Waiting for other copies to end"));
        }
        turns.push(root.into());
        Ok(Self(root.into()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut turns = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
        turns.iter().position(|taken| *taken == self.0).map(|index| turns.swap_remove(index));
    }
}

/// A copy that fills the root fails the writes of all its volumes.
fn check_room(volume: &Volume, origin: &SubPath) -> Result<()> {
    let (record, request) = (volume.dir()?, &volume.mark()?.request);
    let from = record.directory(origin)?;
    let bytes = tree::size(&from)
        .during(format_args!("measure {origin}"))
        .map_err(|error| Kind::Failed.error(error.message))?;
    if bytes > request.bytes && volume.backend.grants.dirs.as_ref().is_some_and(|dirs| dirs.quota != Quota::None) {
        return Err(
            Kind::Failed.error(format!("the source's files take up {}: ask for at least that", size::roughly(bytes)))
        );
    }
    if !copy::fits(&record.root.path, bytes).during("measure the root")? {
        return Err(
            Kind::NoSpace.error(format!("{} has no room for a copy of the source: free some", record.root.path))
        );
    }
    Ok(())
}

/// Starts over after an interruption, so that the files are of one pass.
fn copy_directory(volume: &mut Volume) -> Result<()> {
    let (origin, record) = (mark(volume)?, volume.dir()?);
    let path = origin.place.as_ref().map(Place::path).ok_or_else(|| gone(&origin.volume))??;
    let _turn = Turn::take(&record.root.path, volume.backend.limits.concurrency)?;
    record.empty_docked()?;
    check_room(volume, path)?;
    if let (Some(project), Some(docked)) = (volume.mark()?.project, record.docked()?) {
        quota::assign(&record.root.path, &docked, project, &record.lock)?;
    }
    record.fill_docked(path, &|| check_in(volume))?;
    // A deletion is marked before it takes any file.
    mark(volume)?;
    volume.update(|mark| mark.copy = Some(Copying::Done { filesystem: None }))
}

/// A slice at a time, from one snapshot.
fn copy_lv(volume: &mut Volume) -> Result<()> {
    let (origin, Mark { filesystem, .. }) = lv(volume)?;
    let no_room = |error: Error| match error.kind {
        Kind::NoSpace => Kind::NoSpace
            .error(format!("volume group {} has no room for a snapshot of the source: extend it", origin.group)),
        _ => error,
    };
    let record = volume.lvm()?;
    if !origin.is_active {
        record.activate_other(&origin)?;
    }
    let (snapshot, own) = (record.ensure_snapshot(&origin).map_err(no_room)?, record.lv()?.clone());
    if snapshot.is_invalid {
        return Err(Kind::Failed.error(format!(
            "the source changed by more than volume group {} had free, which spoilt its snapshot: extend the group",
            origin.group
        )));
    }
    let length =
        filesystem::device_size(&snapshot.device)?.ok_or_else(|| Kind::Retry.error("the snapshot has no device"))?;
    if length > own.bytes {
        return Err(Kind::Failed.error("the source has grown meanwhile: ask for at least its size"));
    }
    let start = match &volume.mark()?.copy {
        Some(Copying::From(progress)) if progress.lv == snapshot.uuid => progress.bytes,
        _ => 0,
    };
    let until = Instant::now() + SLICE;
    let bytes = filesystem::copy(&snapshot.device, &own.device, start..length, || {
        check_in(volume).is_ok() && Instant::now() < until
    })?;
    if bytes < length {
        volume.update(|mark| mark.copy = Some(Copying::From(Progress { lv: snapshot.uuid, bytes })))?;
        return Err(still_copying(volume.mark()?));
    }
    // Any zeroing starts where the copy ends.
    volume.update(|mark| {
        (mark.copy, mark.zeroed) = (Some(Copying::Done { filesystem }), Some(Progress { lv: own.uuid, bytes }))
    })
}

/// Takes the place of formatting.
pub(super) fn renew_filesystem(volume: &mut Volume) -> Result<()> {
    let Some(Copying::Done { filesystem: Some(kind) }) = volume.mark()?.copy else {
        return Err(
            Kind::Failed.error("the plugin made no copy of the source's filesystem: use a plugin that can clone")
        );
    };
    filesystem::renew(&volume.disk()?.path, kind, &volume.mark()?.volume, volume.lock()?)?;
    volume.update(|mark| mark.filesystem = Some(kind))
}
