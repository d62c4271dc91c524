//! The volume that a new one is to be a copy of. No plugin has a part in the copy, or learns which volume that is.

use crate::fault;
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::{Mark, State};
use crate::model::request::Origin;
use crate::model::snapshot;
use crate::system::copy;
use crate::volume::Volume;

pub(crate) fn gone(name: &str) -> Error {
    let kind = if snapshot::is_name(name) { "snapshot" } else { "volume" };
    Kind::Failed.error(format!("the source {kind} {name} is not here, or is being deleted: choose another"))
}

/// The origin's mark, as it stands. The PV that named it proves nothing.
pub(crate) fn mark(volume: &Volume) -> Result<Mark> {
    let own = volume.mark()?;
    let origin = own.request.origin.as_ref().ok_or_else(|| Kind::Failed.error("the volume is no copy"))?;
    let is_fit = |found: &Mark| {
        found.state == State::Published
            && found.volume == origin.volume
            && found.snapshot.is_some() == own.is_restore()
            && found.cluster == own.cluster
            && found.request.mode == own.request.mode
            && volume.backend.owns(found)
    };
    volume.mark_of(&origin.volume)?.filter(is_fit).ok_or_else(|| gone(&origin.volume))
}

/// Passes once the copy is whole, and until then has the host run `copy`.
pub(crate) fn require_copied(volume: &mut Volume, copy: fn(&mut Volume) -> Result<()>) -> Result<()> {
    if !volume.mark()?.awaits_copy() {
        return Ok(());
    }
    volume.ask_for_long_job(move |volume| volume.effect("copy the origin", copy));
    Err(still_copying(volume.mark()?))
}

pub(crate) fn still_copying(mark: &Mark) -> Error {
    Kind::Pending.error(mark.request.origin.as_ref().map(Origin::progress).unwrap_or_default())
}

/// Between the pieces of a copy.
pub(crate) fn check_may_go_on(volume: &Volume) -> Result<()> {
    if volume.is_abandoned() {
        return Err(Kind::Retry.error("the copy is no longer wanted"));
    }
    fault::around(&volume.mark()?.volume, "copy a piece", || volume.fence.check())
}

impl Volume {
    /// What a finished copy may lack, and how to get a whole one.
    pub fn possible_omission(&self) -> Result<Option<String>> {
        let (Some(_), Some(dirs)) = (&self.mark()?.request.origin, &self.backend.grants.dirs) else { return Ok(None) };
        if !copy::hides_trusted_xattrs(&dirs.root).during(format_args!("examine {}", dirs.root))? {
            return Ok(None);
        }
        Ok(Some(format!(
            "the host cannot see trusted.* xattrs, so the clone lacks any that its source has. Only a privileged pod, \
             such as one that runs overlayfs, writes those. If they matter, clone again after you {}",
            copy::how_to_grant("SYS_ADMIN")
        )))
    }
}
