//! A volume's data, held open.

use std::fs::File;
use std::io::{Seek, SeekFrom};

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::model::error::{IoResult, Kind, Result};
use crate::system::tree;

pub enum Content {
    Directory {
        top: Dir,
        /// Where its room is measured.
        pool: Dir,
    },
    Device {
        file: File,
        bytes: u64,
        sector: u32,
    },
}

impl Content {
    /// Removes all that a directory holds. `false` for a device.
    pub fn empty(&self) -> Result<bool> {
        let Self::Directory { top, .. } = self else { return Ok(false) };
        tree::empty(top).during("empty the copy").map(|()| true)
    }

    /// For a device that pods may be using.
    pub(crate) fn shared_device(path: &str) -> Result<Self> {
        Self::device(path, OFlags::RDONLY)
    }

    /// `busy` if the device is mounted or exported. While this is open, it can be neither.
    pub(crate) fn sole_device(path: &str, is_written: bool) -> Result<Self> {
        Self::device(path, OFlags::EXCL | if is_written { OFlags::RDWR } else { OFlags::RDONLY })
    }

    fn device(path: &str, flags: OFlags) -> Result<Self> {
        // A filesystem and an iSCSI target write past the device's cache, so that would be stale.
        let opened = rustix::fs::open(path, flags | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty());
        if opened.as_ref().is_err_and(|error| *error == Errno::BUSY) {
            return Err(Kind::Busy.error("the volume's device is still mounted or held by a program"));
        }
        let measure = || {
            let mut file = File::from(opened?);
            let (bytes, sector) = (file.seek(SeekFrom::End(0))?, rustix::fs::ioctl_blksszget(&file)?);
            std::io::Result::Ok(Self::Device { file, bytes, sector })
        };
        measure().during(format_args!("open {path}"))
    }
}
