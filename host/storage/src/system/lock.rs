//! Named locks that hold across processes, and across the clients of a NAS.

use std::io;

use cap_std::fs::{Dir, File, OpenOptions};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use sha2::{Digest, Sha256};

/// One byte of the folder's `lock` file, chosen by the name's hash, so no lock leaves a file behind.
/// It belongs to the open file, and ends when that closes.
pub struct Lock {
    file: File,
}

/// The folder for locks on this node's own things.
pub fn node_folder() -> io::Result<Dir> {
    super::files::ensure_dir(&Dir::open_ambient_dir("/run", cap_std::ambient_authority())?, "wharfinger", 0o700)
}

impl Lock {
    /// A process that has this file open holds the lock too.
    pub fn share(&self) -> io::Result<std::fs::File> {
        self.file.try_clone().map(File::into_std)
    }

    /// The lock ends when the last of them is dropped.
    pub fn duplicate(&self) -> io::Result<Self> {
        self.file.try_clone().map(|file| Self { file })
    }

    /// `None` if another holder has it.
    pub fn try_take(dir: &Dir, name: &str) -> io::Result<Option<Self>> {
        let file = dir.open_with("lock", OpenOptions::new().write(true).create(true))?;
        let offset = Sha256::digest(name).iter().take(7).fold(0, |offset, byte| offset << 8 | i64::from(*byte));
        let range = libc::flock {
            l_type: libc::F_WRLCK as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: offset,
            l_len: 1,
            l_pid: 0,
        };
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&range)) {
            Ok(_) => Ok(Some(Self { file })),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// For locks that are held for moments. Gives up in the end, since the holder may be frozen.
    pub fn take_soon(dir: &Dir, name: &str) -> io::Result<Self> {
        for _ in 0..1000 {
            match Self::try_take(dir, name)? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(std::time::Duration::from_millis(5)),
            }
        }
        Err(io::Error::other("another host does not let go of its lock"))
    }
}
