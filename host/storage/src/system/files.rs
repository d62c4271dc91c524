//! Small file operations that must be durable.

use std::io::{self, Write};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, DirBuilder, DirBuilderExt};
use rustix::fs::{AtFlags, Mode};

use crate::model::error::{IoResult, Result};

pub fn open_dir(path: &str) -> Result<Dir> {
    Dir::open_ambient_dir(path, cap_std::ambient_authority()).during(format_args!("open {path}"))
}

/// Makes the entries of `dir` durable.
pub fn sync(dir: &Dir) -> io::Result<()> {
    dir.open(".")?.sync_all()
}

/// Makes the file's contents durable, but not its name.
pub fn create(dir: &Dir, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut file = dir.create(name)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Replaces a file in one durable step. The caller must be its only writer.
pub fn replace(dir: &Dir, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = format!("{name}.new");
    create(dir, &draft, bytes)?;
    dir.rename(&draft, dir, name)?;
    sync(dir)
}

pub fn exists(dir: &Dir, path: &str) -> io::Result<bool> {
    Ok(dir.symlink_metadata(path).if_found()?.is_some())
}

/// Opens a directory, never through a symlink. If it is not there, makes it with exactly `mode`.
pub fn ensure_dir(parent: &Dir, name: &str, mode: u32) -> io::Result<Dir> {
    if let Some(dir) = parent.open_dir_nofollow(name).if_found()? {
        return Ok(dir);
    }
    match parent.create_dir_with(name, DirBuilder::new().mode(mode)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        made => {
            made?;
            rustix::fs::chmodat(parent, name, Mode::from_raw_mode(mode), AtFlags::empty())?;
            sync(parent)?;
        }
    }
    parent.open_dir_nofollow(name)
}

/// The names in a directory that are text.
pub fn names(dir: &Dir) -> io::Result<Vec<String>> {
    dir.entries()?.filter_map(|entry| entry.map(|entry| entry.file_name().into_string().ok()).transpose()).collect()
}

/// Whether a directory is there, and holds more than a new filesystem does.
pub fn holds_any(path: &str) -> Result<bool> {
    let look = || {
        for entry in std::fs::read_dir(path).if_found()?.into_iter().flatten() {
            if entry?.file_name() != "lost+found" {
                return Ok(true);
            }
        }
        io::Result::Ok(false)
    };
    look().during(format_args!("list {path}"))
}
