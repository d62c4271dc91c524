//! Fills a new directory from its origin.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cap_std::fs::Dir;

use super::storage::entry_of;
use crate::config::grants::Quota;
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::{Copying, Mark};
use crate::model::place::Place;
use crate::model::size;
use crate::origin;
use crate::parts::Data;
use crate::system::room::{self, Room};
use crate::system::tree::{self, Usage};
use crate::system::{files, quota};
use crate::volume::Volume;

/// What XFS takes for one, out of the room for data.
const INODE_BYTES: u64 = 512;

/// One of the few turns that a root has for copies, each of which keeps one of its backend's workers for long.
struct Turn {
    volume: String,
}

struct Running {
    root: String,
    volume: String,
    /// What its copy takes of the root, once that is known.
    need: Room,
}

static RUNNING: Mutex<Vec<Running>> = Mutex::new(Vec::new());

fn running() -> MutexGuard<'static, Vec<Running>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait_for_others() -> Error {
    Kind::Pending.error("Waiting for other copies to end")
}

impl Turn {
    fn take(root: &str, volume: &str, concurrency: usize) -> Result<Self> {
        let mut running = running();
        if running.iter().filter(|copy| copy.root == root).count() >= concurrency.div_ceil(4) {
            return Err(wait_for_others());
        }
        running.push(Running { root: root.into(), volume: volume.into(), need: Room::default() });
        Ok(Self { volume: volume.into() })
    }

    /// Notes what this copy needs, and returns that together with what those that came before it need.
    fn set_aside(&self, root: &str, need: Room) -> Room {
        let mut all = Room::default();
        for copy in running().iter_mut().filter(|copy| copy.root == root) {
            if copy.volume == self.volume {
                copy.need = need;
            }
            all.bytes = all.bytes.saturating_add(copy.need.bytes);
            all.inodes = all.inodes.saturating_add(copy.need.inodes);
        }
        all
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        running().retain(|copy| copy.volume != self.volume);
    }
}

/// The origin's files, and what to call them.
fn open_origin(volume: &Volume) -> Result<(Dir, String)> {
    let (source, entry) = (origin::mark(volume)?, entry_of(volume)?);
    if source.snapshot.is_some() {
        let files = entry.root.docked_directory(&source.volume)?.ok_or_else(|| origin::gone(&source.volume))?;
        return Ok((files, source.volume));
    }
    let path = source.place.as_ref().map(Place::path).ok_or_else(|| origin::gone(&source.volume))??;
    Ok((entry.directory(path)?, path.to_string()))
}

/// Its files are read as they are, like those of a clone on this node.
pub fn lend_origin(volume: &mut Volume) -> Result<(Data, Mark)> {
    let (top, pool) = (open_origin(volume)?.0, files::open_dir(&entry_of(volume)?.root.path)?);
    Ok((Data::Directory { top, pool, bindable: None }, origin::mark(volume)?))
}

/// A copy that fills the root fails the writes of all its volumes.
fn check_room(volume: &Volume, Usage { bytes, directory_bytes, inodes, .. }: Usage, turn: &Turn) -> Result<()> {
    let (entry, request) = (entry_of(volume)?, &volume.mark()?.request);
    if bytes > request.bytes && volume.backend.grants.quota() != Quota::None {
        return Err(
            Kind::Failed.error(format!("the source's files take up {}: ask for at least that", size::roughly(bytes)))
        );
    }
    let data = if entry.can_share_blocks()? { 0 } else { bytes };
    let metadata = directory_bytes.saturating_add(inodes.saturating_mul(INODE_BYTES));
    let need = Room { bytes: data.saturating_add(metadata), inodes };
    let root = files::open_dir(&entry.root.path)?;
    let fits = |need| room::fits(&root, need).during("measure the root");
    if !fits(need)? {
        return Err(Kind::NoSpace.error(format!("{} has no room for a copy of the source: free some", entry.root.path)));
    }
    if fits(turn.set_aside(&entry.root.path, need))? { Ok(()) } else { Err(wait_for_others()) }
}

/// Starts over after an interruption, so that the files are of one pass.
pub fn copy_origin(volume: &mut Volume) -> Result<()> {
    let ((files, name), entry) = (open_origin(volume)?, entry_of(volume)?);
    let turn = Turn::take(&entry.root.path, &entry.volume, volume.backend.limits.concurrency)?;
    let usage = tree::usage(&files)
        .during(format_args!("measure {name}"))
        .map_err(|error| Kind::Failed.error(error.message))?;
    if volume.mark()?.snapshot.is_some() {
        // A share, or a directory with no quota, may hold more than its claim asks for.
        volume.update(|mark| mark.request.bytes = mark.request.bytes.max(usage.bytes))?;
    }
    let entry = entry_of(volume)?;
    entry.empty_docked()?;
    check_room(volume, usage, &turn)?;
    if let (Some(project), Some(docked)) = (volume.mark()?.project, entry.docked()?) {
        quota::assign(&entry.root.path, &docked, project, &entry.lock)?;
    }
    entry.fill_docked(&files, &name, &|| origin::check_may_go_on(volume))?;
    // A deletion is marked before it takes any file.
    origin::mark(volume)?;
    volume.update(|mark| mark.copy = Some(Copying::Done { filesystem: None }))
}
