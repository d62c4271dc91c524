//! Brings a volume to this node, and takes it away again.

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cap_std::fs::Dir;

use super::backing::Backing;
use super::note::{Note, Staged};
use super::staged_volume::StagedVolume;
use crate::exports::iscsi;
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::source::FsType;
use crate::system::{files, iscsiadm, mounts};

fn kind_of(backing: &Backing) -> Staged {
    match backing {
        Backing::Directory(_) | Backing::Nfs(_) => Staged::Directory,
        Backing::Device(path, filesystem) => Staged::Device { path: path.clone(), filesystem: *filesystem },
        Backing::Target(access, _) => Staged::Target {
            iqn: access.iqn.clone(),
            initiator: access.initiator.clone(),
            filesystem: access.filesystem,
        },
    }
}

pub(super) fn occupied(path: &str) -> Error {
    Kind::Failed.error(format!("something else is mounted at {path}: stop the volume's pods, and unmount that"))
}

impl StagedVolume {
    pub fn stage(&self, backing: &Backing, path: &str, options: &[String]) -> Result<()> {
        self.begin(Note::new(path, kind_of(backing)))?;
        match backing {
            Backing::Directory(directory) => self.stage_directory(directory, path, options),
            Backing::Device(device, filesystem) => self.stage_device(device, *filesystem, path, options),
            Backing::Nfs(export) => match mounts::at(path)? {
                Some(mount) if mount.fs_type.starts_with("nfs") => Ok(()),
                Some(_) => Err(occupied(path)),
                None => self.mount("nfs", export, path, options),
            },
            Backing::Target(access, chap) => {
                let disk = self.effect("log in", || iscsiadm::log_in(access, chap.as_ref(), &self.runner))?;
                let options = [options, &Vec::from_iter(access.is_read_only.then(|| "ro".into()))].concat();
                self.stage_device(&disk.device(), access.filesystem, path, &options)
            }
        }
    }

    fn begin(&self, new: Note) -> Result<()> {
        match Note::load(&self.handle)? {
            Some(old) if old.path == new.path && old.kind == new.kind => return Ok(()),
            // It is left from an earlier attachment.
            Some(old) => self.unstage(&old.path)?,
            None => {}
        }
        if mounts::at(&new.path)?.is_some() {
            return Err(occupied(&new.path));
        }
        self.effect("note the staging", || new.save(&self.handle))
    }

    fn stage_directory(&self, directory: &Dir, path: &str, options: &[String]) -> Result<()> {
        let pinned = format!("/proc/{}/fd/{}", std::process::id(), directory.as_raw_fd());
        if mounts::at(path)?.is_none() {
            check_empty(path)?;
            self.bind(&pinned, path)?;
        }
        let identity = |path: &str| {
            std::fs::metadata(path).map(|found| (found.dev(), found.ino())).during(format_args!("look at {path}"))
        };
        if identity(path)? != identity(&pinned)? {
            return Err(occupied(path));
        }
        self.restrict(path, options)
    }

    fn stage_device(&self, device: &str, filesystem: Option<FsType>, path: &str, options: &[String]) -> Result<()> {
        let Some(filesystem) = filesystem else { return Ok(()) };
        match mounts::at(path)? {
            Some(mount) if Some(&mount.device) == mounts::device_number(device).as_ref() => Ok(()),
            Some(_) => Err(occupied(path)),
            None => self.mount(filesystem.name(), device, path, options),
        }
    }

    fn mount(&self, kind: &str, source: &str, path: &str, options: &[String]) -> Result<()> {
        check_empty(path)?;
        let options = (!options.is_empty()).then(|| format!("--options={}", options.join(",")));
        let mut argv = vec!["mount", "--types", kind, "--source", source, "--target", path];
        argv.extend(options.as_deref());
        self.effect("mount", || self.runner.run(&argv))
    }

    /// Leaves alone whatever it did not stage.
    pub fn unstage(&self, path: &str) -> Result<()> {
        let Some(note) = Note::load(&self.handle)? else {
            // A reboot ends the session and takes the note, but leaves open-iscsi's record.
            return iscsiadm::forget_unused(|iqn| iscsi::is_named_for(iqn, &self.handle.name), &self.runner);
        };
        if note.path != path {
            return Ok(());
        }
        // First, since that also takes away its twins, where kubelet's folder is a bind mount.
        self.unmount(path)?;
        if let Staged::Target { iqn, initiator, .. } = &note.kind {
            Self::device(&note.kind).map_or(Ok(()), |device| check_unpublished(&device))?;
            self.effect("log out", || iscsiadm::log_out(iqn, initiator, &self.runner))?;
        }
        self.effect("forget the staging", || Note::remove(&self.handle))
    }
}

/// Files that a mount would hide may be someone's data.
pub(super) fn check_empty(path: &str) -> Result<()> {
    if files::holds_any(path)? {
        return Err(
            Kind::Failed.error(format!("{path} is not empty, so nothing is mounted there: move its files away"))
        );
    }
    Ok(())
}

/// A logout would fail the writes of whoever still has the disk, as a filesystem or as a device.
fn check_unpublished(device: &str) -> Result<()> {
    let number = mounts::device_number(device);
    let is_use = |mount: &mounts::Mount| {
        let is_its_file =
            mount.fs_type == "devtmpfs" && Path::new(device).file_name() == Path::new(&mount.top).file_name();
        is_its_file || Some(&mount.device) == number.as_ref()
    };
    match mounts::list()?.into_iter().find(is_use) {
        Some(mount) => Err(Kind::Busy.error(format!("the volume is still mounted at {}: unmount that", mount.path))),
        None => Ok(()),
    }
}
