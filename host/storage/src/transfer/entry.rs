//! One entry of a directory, as both ends read it. It is pinned first, so that no tenant can swap it for a symlink or
//! a device between a look and a read.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Statx, StatxAttributes, StatxFlags, Uid};
use rustix::fs::{Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::blocks::{Buffer, Digest, Hasher};
use crate::model::error::{Error, IoResult, Kind};
use crate::model::text::clip;
use crate::system::copy::{self, Unprivileged, XATTR_BYTES, reopened};

/// A file up to this size is compared along with its attributes, in a batch.
pub const SMALL_FILE: u64 = 256 << 10;
const MAX_XATTRS_BYTES: usize = 1 << 20;
/// To read a volume must not change it.
pub const QUIET: OFlags = OFlags::NOATIME.union(OFlags::CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Found {
    Nothing,
    Directory,
    /// The digest leaves out the bytes of a large one.
    File(Digest),
    Other(Digest),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Special {
    Symlink(Vec<u8>),
    Fifo,
    Socket,
    CharacterDevice(u32, u32),
    BlockDevice(u32, u32),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub accessed: (i64, u32),
    pub modified: (i64, u32),
    /// Sorted by name.
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

pub struct Entry {
    /// Open for reading if it is a file or a directory, and otherwise only a pin.
    pub file: File,
    pub found: Statx,
}

pub fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

pub fn shown(name: &[u8]) -> String {
    format!("{:?}", clip(&String::from_utf8_lossy(name), 255))
}

/// What another try would not mend is final.
pub fn explain(error: io::Error, step: &str) -> Error {
    let is_unprivileged = error.get_ref().is_some_and(|cause| cause.is::<Unprivileged>());
    let is_ours = [io::ErrorKind::Other, io::ErrorKind::Unsupported].contains(&error.kind());
    if is_unprivileged || is_ours {
        return Kind::Failed.error(format!("cannot {step}: {error}"));
    }
    if error.kind() == io::ErrorKind::PermissionDenied {
        return Kind::Failed.error(format!("cannot {step} with its owners ({error}): run the host as root"));
    }
    Error::during(step, &error)
}

/// The names in a directory, read a few at a time.
pub fn names_in(directory: &File) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
    let names = fs::Dir::read_from(directory)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
    Ok(names.filter(|name| !matches!(name.as_deref(), Ok(b"." | b".."))))
}

/// The same for the same names in any order. `None` if there are none.
pub fn sum_of_names(directory: &File, hasher: Hasher) -> io::Result<Option<Digest>> {
    let mut sum = None;
    for name in names_in(directory)? {
        sum = Some(u128::from_le_bytes(hasher.digest(&name?)).wrapping_add(sum.unwrap_or(0)));
    }
    Ok(sum.map(u128::to_le_bytes))
}

pub fn open_directory(parent: impl AsFd, name: &[u8]) -> io::Result<File> {
    Ok(fs::openat(parent, name, QUIET | OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?.into())
}

impl Entry {
    /// `None` if it is not there.
    pub fn open(directory: &File, name: &[u8]) -> io::Result<Option<Self>> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Some(pin) = fs::openat(directory, name, flags, Mode::empty()).if_found()? else { return Ok(None) };
        let mut entry = Self::of(pin.into())?;
        if entry.found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            return Err(io::Error::other(format!("something is mounted at {} inside it; unmount that", shown(name))));
        }
        if entry.is_open() {
            entry.file = fs::open(reopened(&entry.file), QUIET, Mode::empty())?.into();
        }
        Ok(Some(entry))
    }

    pub fn of(file: File) -> io::Result<Self> {
        Ok(Self { found: fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?, file })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.found.stx_mode.into())
    }

    fn is_open(&self) -> bool {
        self.kind().is_file() || self.kind().is_dir()
    }

    pub fn has_other_names(&self) -> bool {
        self.found.stx_nlink > 1 && !self.kind().is_dir()
    }

    /// Tells it from any other file on its node.
    pub fn key(&self) -> Digest {
        let Statx { stx_dev_major, stx_dev_minor, stx_ino, .. } = self.found;
        (u128::from(stx_dev_major) << 96 | u128::from(stx_dev_minor) << 64 | u128::from(stx_ino)).to_le_bytes()
    }

    /// `None` for a file or a directory.
    pub fn special(&self) -> io::Result<Option<Special>> {
        let (major, minor) = (self.found.stx_rdev_major, self.found.stx_rdev_minor);
        Ok(match self.kind() {
            FileType::RegularFile | FileType::Directory => None,
            FileType::Symlink => Some(Special::Symlink(fs::readlinkat(&self.file, "", [])?.into_bytes())),
            FileType::Fifo => Some(Special::Fifo),
            FileType::Socket | FileType::Unknown => Some(Special::Socket),
            FileType::CharacterDevice => Some(Special::CharacterDevice(major, minor)),
            FileType::BlockDevice => Some(Special::BlockDevice(major, minor)),
        })
    }

    pub fn summary(&self, hasher: Hasher, buffer: &mut Buffer) -> io::Result<Found> {
        if self.kind().is_dir() {
            return Ok(Found::Directory);
        }
        let (attributes, length) = (self.attributes(buffer)?.comparable(), self.found.stx_size);
        let digest = |rest: Vec<u8>| Ok(hasher.digest(&[encode(&attributes)?, rest].concat()));
        if let Some(special) = self.special()? {
            return digest(encode(&special)?).map(Found::Other);
        }
        let bytes = buffer.read(&self.file, 0, if length <= SMALL_FILE { length as usize } else { 0 })?;
        digest(encode(&(length, hasher.digest(bytes)))?).map(Found::File)
    }

    pub fn attributes(&self, buffer: &mut Buffer) -> io::Result<Attributes> {
        let (mut xattrs, mut bytes) = (Vec::new(), 0);
        for key in xattr_names(&self.file, self.is_open(), buffer)? {
            let value = buffer.part(XATTR_BYTES);
            let length = match fs::getxattr(reopened(&self.file), &*key, &mut *value) {
                // It went meanwhile.
                Err(Errno::NODATA) => continue,
                read => read?,
            };
            bytes += key.len() + length;
            if bytes > MAX_XATTRS_BYTES {
                return Err(io::Error::other("a file in it has more than 1Mi of xattrs; remove some"));
            }
            xattrs.push((key, value[..length].to_vec()));
        }
        xattrs.sort();
        let Statx { stx_mode, stx_uid: uid, stx_gid: gid, stx_atime: atime, stx_mtime: mtime, .. } = self.found;
        let (accessed, modified) = ((atime.tv_sec, atime.tv_nsec), (mtime.tv_sec, mtime.tv_nsec));
        Ok(Attributes { mode: stx_mode & 0o7777, uid, gid, accessed, modified, xattrs })
    }
}

fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_allocvec(value).map_err(io::Error::other)
}

fn xattr_names(file: &File, is_open: bool, buffer: &mut Buffer) -> io::Result<Vec<Vec<u8>>> {
    let names = buffer.part(XATTR_BYTES);
    // The kernel sets aside as much as it is offered, and most files have few.
    let list =
        |names: &mut [u8]| if is_open { fs::flistxattr(file, names) } else { fs::listxattr(reopened(file), names) };
    let length = match list(&mut names[..256]) {
        Err(Errno::NOTSUP) => 0,
        Err(Errno::RANGE) => list(names)?,
        listed => listed?,
    };
    Ok(names[..length].split(|byte| *byte == 0).filter(|key| is_kept(key)).map(Vec::from).collect())
}

/// XFS shows each ACL a second time, under a name of its own.
fn is_kept(key: &[u8]) -> bool {
    copy::is_copied_xattr(key) && !key.starts_with(b"trusted.SGI_ACL_")
}

impl Attributes {
    /// Without what a read changes, and what each node sets for itself.
    fn comparable(mut self) -> Self {
        self.xattrs.retain(|(key, _)| key != copy::SELINUX_LABEL);
        Self { accessed: (0, 0), ..self }
    }

    /// The same for any that match.
    pub fn digest(&self, hasher: Hasher) -> io::Result<Digest> {
        Ok(hasher.digest(&encode(&self.clone().comparable())?))
    }

    pub fn matches(&self, other: &Self) -> io::Result<bool> {
        Ok(encode(&self.clone().comparable())? == encode(&other.clone().comparable())?)
    }

    /// Whether a file could have them.
    pub fn are_possible(&self) -> bool {
        self.mode <= 0o7777
            && ![self.uid, self.gid].contains(&u32::MAX)
            && [self.accessed, self.modified].iter().all(|(_, nanoseconds)| *nanoseconds < 1_000_000_000)
            && self.xattrs.iter().all(|(key, value)| is_kept(key) && !key.contains(&0) && value.len() <= XATTR_BYTES)
    }

    /// In this order, since a change of owner clears capabilities and setuid bits.
    pub fn apply(&self, file: &File, kind: FileType, name: &[u8], buffer: &mut Buffer) -> io::Result<()> {
        let is_open = kind.is_file() || kind.is_dir();
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        fs::chownat(file, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
        for key in xattr_names(file, is_open, buffer)? {
            if key != copy::SELINUX_LABEL && self.xattrs.iter().all(|(wanted, _)| *wanted != key) {
                fs::removexattr(reopened(file), &*key)?;
            }
        }
        for (key, value) in &self.xattrs {
            copy::check_xattr(fs::setxattr(reopened(file), &**key, value, XattrFlags::empty()), key, as_path(name))?;
        }
        let time = |(tv_sec, nanoseconds): (i64, u32)| Timespec { tv_sec, tv_nsec: nanoseconds.into() };
        let times = Timestamps { last_access: time(self.accessed), last_modification: time(self.modified) };
        let mode = Mode::from_raw_mode(self.mode.into());
        if is_open {
            fs::fchmod(file, mode)?;
            return Ok(fs::futimens(file, &times)?);
        }
        if !kind.is_symlink() {
            fs::chmod(reopened(file), mode)?;
        }
        Ok(fs::utimensat(CWD, reopened(file), &times, AtFlags::empty())?)
    }
}

impl Special {
    pub fn make(&self, directory: &File, name: &[u8]) -> io::Result<()> {
        let (kind, number) = match *self {
            Self::Symlink(ref target) => return Ok(fs::symlinkat(&**target, directory, name)?),
            Self::Fifo => (FileType::Fifo, 0),
            Self::Socket => (FileType::Socket, 0),
            Self::CharacterDevice(major, minor) => (FileType::CharacterDevice, fs::makedev(major, minor)),
            Self::BlockDevice(major, minor) => (FileType::BlockDevice, fs::makedev(major, minor)),
        };
        fs::mknodat(directory, name, kind, Mode::RUSR, number)
            .map_err(|error| Unprivileged::explain(error, "the device node", as_path(name), "MKNOD"))
    }
}
