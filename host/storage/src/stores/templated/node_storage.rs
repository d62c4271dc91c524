//! One directory or device that commands make on this node.

use super::node_path::NodePath;
use super::work::{Work, dependent_snapshot};
use crate::exports;
use crate::model::error::{Kind, Result};
use crate::model::mark::Mark;
use crate::model::place::Place;
use crate::model::snapshot;
use crate::parts::{Data, Disk};
use crate::storage::{Saved, Storage};
use crate::system::lock::Lock;
use crate::system::root::RootEntry;
use crate::system::{files, filesystem, mounts};

pub struct NodeStorage {
    pub entry: RootEntry,
    pub work: Work,
    /// Whether a command has set its size, or it has been opened as a device, since the lock was taken.
    pub is_limited: bool,
}

impl NodeStorage {
    fn path<'a>(&'a self, mark: &'a Mark) -> Result<NodePath<'a>> {
        let grant = self.work.backend.grants.commands.as_ref();
        let grant =
            grant.ok_or_else(|| Kind::Denied.error("the backend has no `commands` grant any more: put that back"))?;
        NodePath::new(grant, &self.entry.volume, Some(mark))
    }

    /// Runs no command but `locate`.
    pub fn is_at_hand(&self, mark: &Mark) -> Result<bool> {
        self.path(mark)?.is_at_hand(&self.work.tool(Some(mark), None)?)
    }
}

impl Storage for NodeStorage {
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
        self.path(mark)?.bring_up(&self.work.tool(Some(mark), None)?)
    }

    fn data(&mut self, mark: &Mark) -> Result<Data> {
        let found = self.path(mark)?;
        found.bring_up(&self.work.tool(Some(mark), None)?)?;
        if found.grant.makes_device {
            return Ok(Data::Device(found.path));
        }
        let (top, pool) = (files::open_dir(&found.path)?, files::open_dir(&format!("{}/..", found.path))?);
        let mountpoint = mark.made.as_ref().and_then(|made| made.mountpoint.as_ref());
        Ok(Data::Directory { top, pool, bindable: Some(found.path).filter(|path| mountpoint != Some(path)) })
    }

    /// A plugin that skips `grow` after a crash would else bind an empty device.
    fn told_size(&self, mark: &Mark) -> Result<Option<u64>> {
        let found = self.path(mark)?;
        if found.grant.makes_device { filesystem::device_size(&found.path) } else { Ok(None) }
    }

    fn is_occupied(&self, _: &Place) -> Result<bool> {
        self.work.tool(None, None)?.probe()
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
        dependent_snapshot(&self.work, || {
            let names = self.entry.root.volumes()?.into_iter().filter(|name| snapshot::is_name(name));
            names.filter_map(|name| self.entry.root.mark(&name).transpose()).collect()
        })
    }

    /// A tool may put files of its own there, which errs on the side of keeping.
    fn holds_files(&self, mark: &Mark) -> Result<bool> {
        let found = self.path(mark)?;
        Ok(!found.grant.makes_device && files::holds_any(&found.path)?)
    }

    fn is_given_up(&self, mark: &Mark, is_kept: bool) -> Result<bool> {
        let tool = self.work.tool(Some(mark), None)?;
        self.path(mark)?.relink(&tool)?;
        let disk = self.disk(mark)?.ok_or_else(|| Kind::Missing.error("the volume has no device"))?;
        exports::check_unused(&disk, &self.entry.lock)?;
        Ok(is_kept || !tool.probe()?)
    }

    /// The plugin's command has done it all.
    fn destroy(&mut self, _: &Mark, _: bool) -> Result<()> {
        Ok(())
    }

    fn forget(&mut self) -> Result<()> {
        self.work.finished.clear();
        self.entry.forget()
    }
}
