//! Gives a pod a staged volume, and grows and measures what it has.

use std::fs;

use super::note::{Note, Staged};
use super::stage::{check_empty, occupied};
use super::staged_volume::StagedVolume;
use crate::model::error::{IoResult, Kind, Result};
use crate::system::{filesystem, iscsiadm, mounts};

pub struct Publication {
    pub staged_at: String,
    pub path: String,
    pub is_block: bool,
    pub is_read_only: bool,
    /// Whether no other pod may have the volume.
    pub is_exclusive: bool,
    /// That of the node's attachment, for an iSCSI volume.
    pub initiator: Option<String>,
}

pub enum Room {
    Device { bytes: u64 },
    Filesystem(rustix::fs::StatVfs),
}

impl StagedVolume {
    pub fn publish(&self, wanted: &Publication) -> Result<()> {
        let (note, path) = (self.note_for(wanted)?, &wanted.path);
        if wanted.is_exclusive {
            self.claim_alone(&note, path)?;
        }
        if mounts::at(path)?.is_none() {
            let source = if wanted.is_block { make_file(&note, path)? } else { make_directory(&note, path)? };
            self.bind(&source, path)?;
        }
        if !is_published_at(&note, path)? {
            return Err(occupied(path));
        }
        self.restrict(path, &Vec::from_iter(wanted.is_read_only.then(|| "ro".into())))
    }

    fn note_for(&self, wanted: &Publication) -> Result<Note> {
        let note = self.note()?;
        if note.path != wanted.staged_at || note.kind.is_block() != wanted.is_block {
            return Err(Kind::Failed.error(format!("the volume is staged at {}, or in another mode", note.path)));
        }
        match &note.kind {
            Staged::Target { initiator, .. } if Some(initiator) != wanted.initiator.as_ref() => Err(Kind::Failed.error(
                "the volume was detached from this node while it was mounted: stop all its pods here, so that kubelet \
                 mounts it afresh",
            )),
            Staged::Directory | Staged::Device { .. } | Staged::Target { .. } => Ok(note),
        }
    }

    fn claim_alone(&self, note: &Note, path: &str) -> Result<()> {
        match &note.sole_user {
            Some(user) if user == path => Ok(()),
            Some(user) if mounts::at(user)?.is_some() => {
                Err(Kind::Failed.error(format!("the volume is for one pod at a time, and is in use at {user}")))
            }
            Some(_) | None => {
                let mut note = note.clone();
                note.sole_user = Some(path.into());
                note.save(&self.handle)
            }
        }
    }

    /// Removes only an empty mount point.
    pub fn unpublish(&self, path: &str) -> Result<()> {
        self.unmount(path)?;
        let remove = || match fs::symlink_metadata(path).if_found()? {
            Some(found) if found.is_file() && found.len() == 0 => fs::remove_file(path),
            Some(_) => fs::remove_dir(path),
            None => Ok(()),
        };
        self.effect("remove the mount point", || remove().during(format_args!("remove {path}")))
    }

    /// Takes in the size that the volume's host has given it.
    pub fn grow(&self, bytes: u64) -> Result<()> {
        let note = self.note()?;
        match &note.kind {
            Staged::Directory | Staged::Device { filesystem: None, .. } => Ok(()),
            Staged::Device { path, filesystem: Some(kind) } => {
                staged_mount(&note)?;
                filesystem::grow(path, *kind, &note.path, Some(&self.runner.lock))
            }
            Staged::Target { iqn, initiator, filesystem } => {
                let disk = iscsiadm::disk(iqn, initiator).filter(|disk| disk.is_reachable);
                let disk = disk.ok_or_else(|| Kind::Retry.error("this node cannot reach the volume's target"))?;
                let read_only = || Kind::Failed.error("the volume is mounted read-only, so it cannot grow");
                disk.grow(bytes, *filesystem)?.then_some(()).ok_or_else(read_only)
            }
        }
    }

    pub fn room(&self, path: &str) -> Result<Room> {
        let note = self.note()?;
        if !is_published_at(&note, path)? {
            return Err(Kind::Missing.error(format!("the volume is not mounted at {path}")));
        }
        if note.kind.is_block() {
            return Ok(Room::Device { bytes: filesystem::device_size(path)?.unwrap_or(0) });
        }
        rustix::fs::statvfs(path).map(Room::Filesystem).during(format_args!("measure {path}"))
    }
}

/// Without it, a pod would write to the node's own disk.
fn staged_mount(note: &Note) -> Result<mounts::Mount> {
    mounts::at(&note.path)?.ok_or_else(|| {
        Kind::Failed.error(format!("{} has been unmounted: stop all the volume's pods on this node", note.path))
    })
}

fn is_published_at(note: &Note, path: &str) -> Result<bool> {
    let Some(mount) = mounts::at(path)? else { return Ok(false) };
    if note.kind.is_block() {
        let own = StagedVolume::device(&note.kind).and_then(mounts::device_number);
        return Ok(own.is_some() && own == mounts::device_number(path));
    }
    let staged = staged_mount(note)?;
    Ok(mount.device == staged.device && mount.top == staged.top)
}

/// Returns what to mount on it.
fn make_directory(note: &Note, path: &str) -> Result<String> {
    let staged = staged_mount(note)?;
    fs::create_dir_all(path).during(format_args!("make {path}"))?;
    check_empty(path)?;
    Ok(staged.path)
}

/// Returns what to mount on it.
fn make_file(note: &Note, path: &str) -> Result<String> {
    let device = StagedVolume::device(&note.kind).and_then(|device| fs::canonicalize(device).ok());
    let device = device.ok_or_else(|| Kind::Retry.error("the volume's device is gone: see the events of its PV"))?;
    fs::OpenOptions::new().append(true).create(true).open(path).during(format_args!("make {path}"))?;
    Ok(device.display().to_string())
}
