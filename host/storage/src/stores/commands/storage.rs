//! One directory or device that commands make.

use std::sync::Arc;

use super::tool::Tool;
use crate::config::BackendConfig;
use crate::exports;
use crate::model::error::{Kind, Result};
use crate::model::mark::Mark;
use crate::model::place::Place;
use crate::model::snapshot;
use crate::parts::Disk;
use crate::storage::{Saved, Storage};
use crate::system::lock::Lock;
use crate::system::root::RootEntry;
use crate::system::{files, mounts};
use crate::volume::Volume;

pub struct CommandStorage {
    pub entry: RootEntry,
    pub backend: Arc<BackendConfig>,
    /// Whether a command has set its size, or it has been opened as a device, since the lock was taken.
    pub is_limited: bool,
}

impl CommandStorage {
    fn tool<'a>(&'a self, mark: Option<&'a Mark>) -> Result<Tool<'a>> {
        Tool::new(&self.backend, &self.entry, mark)
    }
}

pub fn tool_of(volume: &Volume) -> Result<Tool<'_>> {
    volume.storage::<CommandStorage>()?.tool(Some(volume.mark()?))
}

impl Storage for CommandStorage {
    fn load_mark(&self) -> Result<Option<Mark>> {
        self.entry.mark()
    }

    fn save_mark(&mut self, mark: &Mark) -> Result<Saved> {
        self.entry.save(mark)?;
        Ok(Saved::Yes)
    }

    fn store_id(&self) -> Option<&str> {
        Some(&self.entry.root.id)
    }

    fn mark_of(&self, volume: &str) -> Result<Option<Mark>> {
        self.entry.root.mark(volume)
    }

    fn node_lock(&self) -> Result<&Lock> {
        Ok(&self.entry.lock)
    }

    fn disk(&self, mark: &Mark) -> Result<Option<Disk>> {
        let Mark { volume, place: Some(Place::Made(path)), made: Some(made), .. } = mark else { return Ok(None) };
        Ok(Some(Disk {
            volume: volume.clone(),
            identity: made.identity.clone(),
            path: path.clone(),
            lasting_path: path.clone(),
            can_discard: true,
        }))
    }

    fn is_size_enforced(&self) -> bool {
        self.is_limited
    }

    fn check_present(&self, mark: &Mark, _: &Place) -> Result<()> {
        self.tool(Some(mark))?.bring_up()
    }

    fn is_occupied(&self, _: &Place) -> Result<bool> {
        self.tool(None)?.probe()
    }

    /// What else goes with a volume is its tool's to know.
    fn check_only_ours(&self, mark: Option<&Mark>, is_kept: bool) -> Result<()> {
        let Some(Mark { place: Some(Place::Made(path)), made: Some(made), .. }) = mark else { return Ok(()) };
        if is_kept {
            return Ok(());
        }
        // Until its mount has been noted, one at the path itself is what `create` made.
        mounts::check_none_inside(std::slice::from_ref(path), Some(made.mountpoint.as_ref().unwrap_or(path)))
    }

    fn needed_by(&self) -> Result<Option<String>> {
        let grant = self.backend.grants.commands.as_ref().and_then(|grant| grant.snapshots.as_ref());
        if !grant.is_some_and(|snapshots| snapshots.need_volume) {
            return Ok(None);
        }
        let mut names = self.entry.root.volumes()?;
        names.sort();
        for name in names.into_iter().filter(|name| snapshot::is_name(name)) {
            let origin = self.entry.root.mark(&name)?.and_then(|mark| mark.request.origin);
            if origin.is_some_and(|origin| origin.volume == self.entry.volume) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// A tool may put files of its own there, which errs on the side of keeping.
    fn holds_files(&self, mark: &Mark) -> Result<bool> {
        let tool = self.tool(Some(mark))?;
        Ok(!tool.grant.makes_device && files::holds_any(&tool.path)?)
    }

    fn is_given_up(&self, mark: &Mark, is_kept: bool) -> Result<bool> {
        self.tool(Some(mark))?.relink()?;
        let disk = self.disk(mark)?.ok_or_else(|| Kind::Missing.error("the volume has no device"))?;
        exports::check_unused(&disk, &self.entry.lock)?;
        Ok(is_kept || !self.tool(Some(mark))?.probe()?)
    }

    /// The plugin's command has done it all.
    fn destroy(&mut self, _: &Mark, _: bool) -> Result<()> {
        Ok(())
    }

    fn forget(&mut self) -> Result<()> {
        self.entry.forget()
    }
}
