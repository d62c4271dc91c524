//! Small file operations that must be durable, or bounded.

use std::fs::OpenOptions;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, DirBuilder, DirBuilderExt};
use rustix::fs::{AtFlags, Mode, OFlags};

use crate::model::error::{IoResult, Result};
use crate::model::size;

/// Reads a regular file, and refuses one of more than `most` bytes without reading it.
pub fn read_capped(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if metadata.len() > most || file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(io::Error::other(format!("it is larger than the limit of {}", size::format(most))));
    }
    Ok(bytes)
}

pub fn open_dir(path: &str) -> Result<Dir> {
    Dir::open_ambient_dir(path, cap_std::ambient_authority()).during(format_args!("open {path}"))
}

/// Makes the entries of `dir` durable.
pub fn sync(dir: &Dir) -> io::Result<()> {
    dir.open(".")?.sync_all()
}

/// Replaces a file in one durable step. The caller must be its only writer.
pub fn replace(dir: &Dir, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = format!("{name}.new");
    let mut file = dir.create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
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
