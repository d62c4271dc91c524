//! What is mounted on this node.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use rustix::fs::StatVfs;

use super::command;
use super::lock::Lock;
use crate::model::error::{IoResult, Kind, Result};
use crate::model::fill::Fill;
use crate::model::source::FsType;
use crate::model::text::clip;

/// A tenant writes to these filesystems, so the node trusts nothing on them.
pub const OPTIONS: &str = "nosuid,nodev";

#[derive(Debug, PartialEq)]
pub struct Mount {
    /// `major:minor`
    pub device: String,
    /// The directory of its filesystem that it shows.
    pub top: String,
    pub path: String,
    pub fs_type: String,
    /// Of the mount, then of its filesystem.
    pub options: Vec<String>,
}

impl Mount {
    pub fn has_option(&self, name: &str) -> bool {
        self.options.iter().any(|option| option == name)
    }
}

/// As this thread sees them, which may have entered the node.
pub fn list() -> Result<Vec<Mount>> {
    seen_by(Path::new("/proc/thread-self"))
}

/// `process` is its folder in /proc.
pub fn seen_by(process: &Path) -> Result<Vec<Mount>> {
    let table = std::fs::read(process.join("mountinfo")).during("list the mounts")?;
    Ok(String::from_utf8_lossy(&table).lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<Mount> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let (mount, filesystem): (Vec<&str>, Vec<&str>) = (mount.split(' ').collect(), filesystem.split(' ').collect());
    Some(Mount {
        device: (*mount.get(2)?).into(),
        top: unescape(mount.get(3)?),
        path: unescape(mount.get(4)?),
        fs_type: (*filesystem.first()?).into(),
        options: mount.get(5)?.split(',').chain(filesystem.get(2)?.split(',')).map(String::from).collect(),
    })
}

fn unescape(path: &str) -> String {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

/// `busy` if something is mounted at or inside one of these directories, other than at `own`.
pub fn check_none_inside(directories: &[String], own: Option<&str>) -> Result<()> {
    let mounts = list()?;
    for directory in directories {
        let real = std::fs::canonicalize(directory).if_found().during(format_args!("find {directory}"))?;
        let Some(real) = real else { continue };
        let is_inside = |mount: &&Mount| Path::new(&mount.path).starts_with(&real) && Some(&*mount.path) != own;
        if let Some(mount) = mounts.iter().find(is_inside) {
            let path = clip(&mount.path, 500);
            return Err(
                Kind::Busy.error(format!("the volume stays, since something is mounted at {path}: unmount that"))
            );
        }
    }
    Ok(())
}

/// The topmost mount at this very path. The path itself is not touched, since its server may be gone.
pub fn at(path: &str) -> Result<Option<Mount>> {
    let (Some(parent), Some(name)) = (Path::new(path).parent(), Path::new(path).file_name()) else { return Ok(None) };
    let Some(parent) = std::fs::canonicalize(parent).if_found().during(format_args!("find {path}"))? else {
        return Ok(None);
    };
    let real = parent.join(name);
    Ok(list()?.into_iter().rfind(|mount| Path::new(&mount.path) == real))
}

/// The mount that `path` lies on.
pub fn holding(path: &str) -> Result<Mount> {
    let real = std::fs::canonicalize(path).during(format_args!("find {path}"))?;
    let mounts = list()?.into_iter().filter(|mount| real.starts_with(&mount.path));
    mounts.max_by_key(|mount| mount.path.len()).ok_or_else(|| Kind::Retry.error(format!("{path} lies on no mount")))
}

/// Of a filesystem, or of the XFS project that a directory is in. As in `df`, blocks that are held back do not count.
pub fn fill(path: &str) -> Option<Fill> {
    fill_of(&rustix::fs::statvfs(path).ok()?)
}

fn fill_of(disk: &StatVfs) -> Option<Fill> {
    let used = disk.f_blocks.checked_sub(disk.f_bfree)?;
    let in_bytes = |blocks: u64| blocks.checked_mul(disk.f_frsize);
    Some(Fill { used: in_bytes(used)?, bytes: in_bytes(used.checked_add(disk.f_bavail)?)? })
}

/// Of the filesystem on a device, if one of these mounts shows it.
pub fn fill_of_device(device: &str, mounts: &[Mount]) -> Option<Fill> {
    let number = std::fs::metadata(device).ok()?.rdev();
    let name = device_number(device)?;
    // Another program's mount may be gone by now, and its folder is then on the node's own disk.
    let measure = |mount: &Mount| {
        let top =
            std::fs::File::open(&mount.path).ok().filter(|top| top.metadata().is_ok_and(|top| top.dev() == number))?;
        fill_of(&rustix::fs::fstatvfs(top).ok()?)
    };
    mounts.iter().filter(|mount| mount.device == name && mount.top == "/").find_map(measure)
}

/// `major:minor` of a device file, if there is one.
pub fn device_number(device: impl AsRef<Path>) -> Option<String> {
    let number = std::fs::metadata(device).ok()?.rdev();
    Some(format!("{}:{}", rustix::fs::major(number), rustix::fs::minor(number)))
}

pub fn of_device(device: &str) -> Result<Vec<Mount>> {
    let number = device_number(device);
    Ok(list()?.into_iter().filter(|mount| Some(&mount.device) == number.as_ref()).collect())
}

pub fn is_mounted_at(device: &str, path: &str) -> Result<bool> {
    let real = std::fs::canonicalize(path).if_found().during(format_args!("find {path}"))?;
    Ok(of_device(device)?.iter().any(|mount| real.as_deref() == Some(Path::new(&mount.path))))
}

/// Never mounts over files, which may be someone's data.
pub fn ensure_mounted(device: &str, kind: FsType, path: &str, lock: &Lock) -> Result<()> {
    if is_mounted_at(device, path)? {
        return Ok(());
    }
    let is_empty = || {
        std::fs::DirBuilder::new().recursive(true).mode(0o755).create(path)?;
        std::io::Result::Ok(std::fs::read_dir(path)?.next().is_none())
    };
    if !is_empty().during(format_args!("make {path}"))? {
        return Err(
            Kind::Retry.error(format!("{path} is not empty, so the volume is not mounted: move those files away"))
        );
    }
    command::run(&["mount", "--types", kind.name(), "--options", OPTIONS, device, path], Some(lock)).map(drop)
}

/// Never lazily: a busy mount stays.
pub fn ensure_unmounted(device: &str, path: &str, lock: &Lock) -> Result<()> {
    if is_mounted_at(device, path)? {
        command::run(&["umount", path], Some(lock)).map_err(|error| match error.message.contains("busy") {
            true => Kind::Busy.error(format!("{path} is busy, so the volume stays: stop whatever uses it")),
            false => error,
        })?;
    }
    remove_mount_point(path);
    Ok(())
}

/// A plain rmdir, which leaves whatever is not ours.
pub fn remove_mount_point(path: &str) {
    let _ = std::fs::remove_dir(path);
}
