//! Fills a new directory from its origin.

use std::sync::{Mutex, PoisonError};

use super::storage::entry_of;
use crate::config::grants::Quota;
use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::Copying;
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::model::size;
use crate::origin;
use crate::system::{copy, quota, tree};
use crate::volume::Volume;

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
        if let Some(index) = turns.iter().position(|taken| *taken == self.0) {
            turns.swap_remove(index);
        }
    }
}

/// A copy that fills the root fails the writes of all its volumes.
fn check_room(volume: &Volume, origin: &SubPath) -> Result<()> {
    let (entry, request) = (entry_of(volume)?, &volume.mark()?.request);
    let from = entry.directory(origin)?;
    let bytes = tree::size(&from)
        .during(format_args!("measure {origin}"))
        .map_err(|error| Kind::Failed.error(error.message))?;
    if bytes > request.bytes && volume.backend.grants.quota() != Quota::None {
        return Err(
            Kind::Failed.error(format!("the source's files take up {}: ask for at least that", size::roughly(bytes)))
        );
    }
    if !copy::fits(&entry.root.path, bytes).during("measure the root")? {
        return Err(Kind::NoSpace.error(format!("{} has no room for a copy of the source: free some", entry.root.path)));
    }
    Ok(())
}

/// Starts over after an interruption, so that the files are of one pass.
pub fn copy_origin(volume: &mut Volume) -> Result<()> {
    let (source, entry) = (origin::mark(volume)?, entry_of(volume)?);
    let path = source.place.as_ref().map(Place::path).ok_or_else(|| origin::gone(&source.volume))??;
    let _turn = Turn::take(&entry.root.path, volume.backend.limits.concurrency)?;
    entry.empty_docked()?;
    check_room(volume, path)?;
    if let (Some(project), Some(docked)) = (volume.mark()?.project, entry.docked()?) {
        quota::assign(&entry.root.path, &docked, project, &entry.lock)?;
    }
    entry.fill_docked(path, &|| origin::check_may_go_on(volume))?;
    // A deletion is marked before it takes any file.
    origin::mark(volume)?;
    volume.update(|mark| mark.copy = Some(Copying::Done { filesystem: None }))
}
