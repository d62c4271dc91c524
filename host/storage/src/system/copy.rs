//! Copies a tree that its tenant may be changing, with owners, modes, times, links, holes and xattrs.
//!
//! `cp` goes by path, so a tenant could swap a name for a symlink between its look and its read. Here each entry is
//! pinned first, and all that is read of it is read through that pin.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, SeekFrom, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::room::Allowance;
use super::{files, tree};
use crate::model::error::{IoResult, Result};
use crate::model::text::clip;

/// Linux's limit for one value, and for a list of names.
pub(crate) const XATTR_BYTES: usize = 64 << 10;

/// Some mounts have one label for all, and kubelet sets it anyway.
pub(crate) const SELINUX_LABEL: &[u8] = b"security.selinux";

/// What an inode and its name are taken to need.
pub(crate) const ENTRY_BYTES: u64 = 4 << 10;

/// A part of a tree that the kernel lets only a process with some capability copy.
#[derive(Debug)]
pub struct Unprivileged {
    part: String,
    capability: &'static str,
}

impl Unprivileged {
    /// Leaves any other error as it is.
    pub(crate) fn explain(error: Errno, part: &str, name: &Path, capability: &'static str) -> io::Error {
        if error != Errno::PERM {
            return error.into();
        }
        let part = format!("{part} {}", clip(&name.file_name().unwrap_or_default().to_string_lossy(), 255));
        io::Error::new(io::ErrorKind::PermissionDenied, Self { part, capability })
    }
}

impl fmt::Display for Unprivileged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the host may not copy {}. Remove that from the source, or {}",
            self.part,
            how_to_grant(self.capability)
        )
    }
}

impl std::error::Error for Unprivileged {}

pub fn how_to_grant(capability: &str) -> String {
    format!(
        "give the host CAP_{capability}: in the chart's values, list {capability} in securityContext.capabilities.add"
    )
}

/// Whether files in this folder may have `trusted.*` xattrs that this process is not shown.
pub fn hides_trusted_xattrs(folder: &str) -> io::Result<bool> {
    // NFS carries none, whoever asks.
    if fs::statfs(folder)?.f_type == fs::NFS_SUPER_MAGIC {
        return Ok(false);
    }
    // To a reader they just seem absent. A writer is refused, and with nothing to replace it changes nothing.
    Ok(fs::setxattr(folder, "trusted.wharfinger.absent", &[], XattrFlags::REPLACE) == Err(Errno::PERM))
}

struct Copier<'a> {
    /// Has a link to each file whose other names are yet to come. A table in memory would grow with the tree.
    links: Dir,
    allowance: Allowance<'a>,
    may_go_on: &'a dyn Fn() -> Result<()>,
    names: Vec<u8>,
    value: Vec<u8>,
}

/// Makes the empty directory `name`, which no tenant can reach, like `from`. Durable once it returns.
/// Meanwhile it has a folder `scratch` beside that.
pub fn tree(from: &Dir, parent: &Dir, name: &str, scratch: &str, may_go_on: &dyn Fn() -> Result<()>) -> io::Result<()> {
    let top = &parent.open_dir_nofollow(name)?;
    let handle = top.open(".")?;
    // All that is made inside would inherit it.
    let _ = fs::fremovexattr(&handle, "system.posix_acl_default");
    let mut copier = Copier {
        links: files::ensure_dir(parent, scratch, 0o700)?,
        allowance: Allowance::new(parent),
        may_go_on,
        names: vec![0; XATTR_BYTES],
        value: vec![0; XATTR_BYTES],
    };
    copier.entries(from, top, 0)?;
    let pin = File::from(OwnedFd::from(from.try_clone()?));
    copier.attributes(&pin, &pin.metadata()?, parent, name.as_ref())?;
    tree::remove(parent, scratch)?;
    Ok(fs::syncfs(handle)?)
}

/// Tries a reflink in the folder `scratch`. The type of a filesystem does not tell: XFS may be made without them.
pub fn can_share_blocks(parent: &Dir, scratch: &str) -> io::Result<bool> {
    let folder = files::ensure_dir(parent, scratch, 0o700)?;
    folder.write("original", [1; ENTRY_BYTES as usize])?;
    let is_shared = fs::ioctl_ficlone(folder.create("copy")?, folder.open("original")?).is_ok();
    tree::remove(parent, scratch)?;
    Ok(is_shared)
}

/// A path to exactly what a descriptor refers to, even if that is a symlink.
pub(crate) fn reopened(pin: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", pin.as_raw_fd()).into()
}

/// Ceph's are its quota and its statistics.
pub(crate) fn is_copied_xattr(key: &[u8]) -> bool {
    !key.is_empty() && !key.starts_with(b"ceph.")
}

/// For the outcome of setting an xattr of the file `name`.
pub(crate) fn check_xattr(outcome: rustix::io::Result<()>, key: &[u8], name: &Path) -> io::Result<()> {
    match outcome {
        Err(_) if key == SELINUX_LABEL => Ok(()),
        Err(error) if key == b"security.capability" => {
            Err(Unprivileged::explain(error, "the capabilities of the file", name, "SETFCAP"))
        }
        Err(error) if key.starts_with(b"security.") => {
            Err(Unprivileged::explain(error, "the security.* xattrs of", name, "SYS_ADMIN"))
        }
        Err(error) if key.starts_with(b"trusted.") => {
            Err(Unprivileged::explain(error, "the trusted.* xattrs of", name, "SYS_ADMIN"))
        }
        other => Ok(other?),
    }
}

/// FUSE filesystems may take no notice of syncfs.
pub(crate) fn sync_if_on_fuse(file: &File) -> io::Result<()> {
    if fs::fstatfs(file)?.f_type == nix::libc::FUSE_SUPER_MAGIC { file.sync_all() } else { Ok(()) }
}

impl Copier<'_> {
    fn entries(&mut self, from: &Dir, to: &Dir, depth: usize) -> io::Result<()> {
        tree::check_depth(depth)?;
        for entry in from.entries()? {
            (self.may_go_on)().map_err(io::Error::other)?;
            let name = entry?.file_name();
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let Some(pin) = fs::openat(from, &name, flags, Mode::empty()).if_found()?.map(File::from) else { continue };
            let found = pin.metadata()?;
            tree::check_not_mounted(from, &name).if_found()?;
            self.allowance.take(ENTRY_BYTES)?;
            if found.nlink() > 1 && !found.is_dir() {
                self.linked_entry(&pin, &found, to, name.as_ref())?;
            } else {
                self.entry(&pin, &found, to, name.as_ref(), depth)?;
            }
        }
        Ok(())
    }

    fn linked_entry(&mut self, pin: &File, found: &Metadata, to: &Dir, name: &Path) -> io::Result<()> {
        let key = format!("{:x}-{:x}", found.dev(), found.ino());
        match self.links.symlink_metadata(&key).if_found()? {
            // Its last name. One more link might be more than the filesystem allows.
            Some(copy) if cap_std::fs::MetadataExt::nlink(&copy) >= found.nlink() => self.links.rename(&key, to, name),
            Some(_) => Ok(fs::linkat(&self.links, &key, to, name, AtFlags::empty())?),
            None => {
                self.entry(pin, found, to, name, 0)?;
                Ok(fs::linkat(to, name, &self.links, &key, AtFlags::empty())?)
            }
        }
    }

    fn entry(&mut self, pin: &File, found: &Metadata, to: &Dir, name: &Path, depth: usize) -> io::Result<()> {
        match FileType::from_raw_mode(found.mode()) {
            FileType::Directory => {
                to.create_dir(name)?;
                self.entries(&Dir::from_std_file(File::open(reopened(pin))?), &to.open_dir_nofollow(name)?, depth + 1)?;
            }
            FileType::RegularFile => {
                self.contents(&File::open(reopened(pin))?, &to.create(name)?.into_std(), found.len())?
            }
            FileType::Symlink => fs::symlinkat(fs::readlinkat(pin, "", [])?, to, name)?,
            kind @ (FileType::CharacterDevice | FileType::BlockDevice) => {
                fs::mknodat(to, name, kind, Mode::RUSR, found.rdev())
                    .map_err(|error| Unprivileged::explain(error, "the device node", name, "MKNOD"))?
            }
            kind @ (FileType::Fifo | FileType::Socket | FileType::Unknown) => {
                fs::mknodat(to, name, kind, Mode::RUSR, 0)?
            }
        }
        self.attributes(pin, found, to, name)
    }

    /// In this order, since a change of owner clears capabilities and setuid bits.
    fn attributes(&mut self, pin: &File, found: &Metadata, to: &Dir, name: &Path) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(found.uid()), Gid::from_raw(found.gid()));
        fs::chownat(to, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        self.xattrs(&reopened(pin), &reopened(to).join(name))?;
        if !found.is_symlink() {
            fs::chmodat(to, name, Mode::from_raw_mode(found.mode()), AtFlags::empty())?;
        }
        let times = Timestamps {
            last_access: Timespec { tv_sec: found.atime(), tv_nsec: found.atime_nsec() },
            last_modification: Timespec { tv_sec: found.mtime(), tv_nsec: found.mtime_nsec() },
        };
        Ok(fs::utimensat(to, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn xattrs(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let length = match fs::listxattr(from, &mut self.names[..]) {
            Err(Errno::NOTSUP) => 0,
            listed => listed?,
        };
        for key in self.names[..length].split(|byte| *byte == 0).filter(|key| is_copied_xattr(key)) {
            let read = fs::getxattr(from, key, &mut self.value[..]);
            self.allowance.take(read.unwrap_or(0) as u64)?;
            let copied = read.and_then(|length| fs::lsetxattr(to, key, &self.value[..length], XattrFlags::empty()));
            // One that has no data went meanwhile.
            if copied != Err(Errno::NODATA) {
                check_xattr(copied, key, to)?;
            }
        }
        Ok(())
    }

    /// Shares the blocks where the filesystem can. Else it copies all but the holes.
    fn contents(&mut self, mut from: &File, mut to: &File, length: u64) -> io::Result<()> {
        if fs::ioctl_ficlone(to, from).is_ok() {
            return Ok(());
        }
        let mut at = 0;
        while at < length {
            let start = match fs::seek(from, SeekFrom::Data(at)) {
                Err(Errno::NXIO) => break,
                found => found.unwrap_or(at),
            };
            at = fs::seek(from, SeekFrom::Hole(start)).ok().filter(|end| *end > start).unwrap_or(length).min(length);
            at = at.min(start.saturating_add(Allowance::PIECE));
            self.allowance.take(at.saturating_sub(start))?;
            from.seek(io::SeekFrom::Start(start))?;
            to.seek(io::SeekFrom::Start(start))?;
            io::copy(&mut from.take(at.saturating_sub(start)), &mut to)?;
        }
        to.set_len(length)?;
        sync_if_on_fuse(to)
    }
}
