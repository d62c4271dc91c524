//! Changes a tree as the sender says. Each step takes one name in a directory that is held open, and follows no
//! symlink, so that nothing outside the volume is reached.

use std::fs::File;
use std::io;

use cap_std::fs::Dir;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::blocks::{Buffer, Digest, Hasher};
use super::entry::{self, Attributes, Entry, Found, QUIET, Special};
use super::wire::{BATCH, LinkAnswer, Name};
use crate::model::error::IoResult;
use crate::system::tree;

struct Level {
    name: Name,
    directory: File,
    /// Of its attributes when it was entered, which may be large. `None` if it is new.
    before: Option<Digest>,
    /// Whether its own attributes may have changed since.
    is_touched: bool,
    listing: Option<Box<dyn Iterator<Item = io::Result<Name>>>>,
}

pub struct Tree {
    levels: Vec<Level>,
    hasher: Hasher,
    /// A folder in the top, with a link to each file that has several names. A table would grow with the tree.
    links: Option<(Name, File)>,
    /// The path of the first entry that has changed.
    pub first_change: Option<String>,
}

fn ended() -> io::Error {
    io::Error::other("the other host sent a step after its last directory")
}

/// A host that is not root may not write even to its own files unless their mode says so.
fn make_writable(directory: &File, name: &[u8]) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let found = fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if !FileType::from_raw_mode(found.st_mode).is_symlink() && found.st_mode & 0o200 == 0 {
        fs::chmodat(directory, name, Mode::from_raw_mode(found.st_mode) | Mode::WUSR, AtFlags::empty())?;
    }
    Ok(())
}

fn remove(directory: &File, name: &[u8]) -> io::Result<()> {
    match fs::unlinkat(directory, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => {
            make_writable(directory, name)?;
            tree::empty(&Dir::from_std_file(entry::open_directory(directory, name)?))?;
            Ok(fs::unlinkat(directory, name, AtFlags::REMOVEDIR)?)
        }
        removed => Ok(removed?),
    }
}

fn key_name(key: Digest) -> String {
    format!("{:x}", u128::from_le_bytes(key))
}

impl Tree {
    pub fn new(top: &Dir, hasher: Hasher, buffer: &mut Buffer) -> io::Result<Self> {
        let mut tree = Self { levels: Vec::new(), hasher, links: None, first_change: None };
        tree.push(Name::new(), entry::open_directory(top, b".")?, false, buffer)?;
        Ok(tree)
    }

    /// Whether the top has been left.
    pub fn is_finished(&self) -> bool {
        self.levels.is_empty()
    }

    fn here(&self) -> io::Result<&File> {
        Ok(&self.levels.last().ok_or_else(ended)?.directory)
    }

    pub fn note_change(&mut self, name: &[u8]) {
        if self.first_change.is_none() {
            let names: Vec<&[u8]> = self.levels.iter().map(|level| &*level.name).chain([name]).collect();
            self.first_change = Some(entry::shown(&names.join(&b'/')));
        }
    }

    /// The current directory, about to gain or lose this name.
    fn change(&mut self, name: &[u8]) -> io::Result<&File> {
        self.note_change(name);
        self.levels.last_mut().ok_or_else(ended)?.touch()
    }

    /// Runs `make`, if need be after removing what has the name.
    fn replace<T>(&mut self, name: &[u8], make: impl Fn(&File) -> io::Result<T>) -> io::Result<T> {
        let here = self.change(name)?;
        match make(here) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => remove(here, name).and_then(|()| make(here)),
            made => made,
        }
    }

    pub fn sum(&self) -> io::Result<Option<Digest>> {
        entry::sum_of_names(self.here()?, self.hasher)
    }

    pub fn next_names(&mut self) -> io::Result<Vec<Name>> {
        let level = self.levels.last_mut().ok_or_else(ended)?;
        if level.listing.is_none() {
            level.listing = Some(Box::new(entry::names_in(&level.directory)?));
        }
        level.listing.iter_mut().flatten().take(BATCH).collect()
    }

    /// An entry with more than `names` names is of no use, since a write to it would change the others too.
    /// Returns its length as well.
    pub fn find(&self, name: &[u8], names: u64, buffer: &mut Buffer) -> io::Result<(Found, u64)> {
        let entry = Entry::open(self.here()?, name)?;
        match entry.filter(|entry| !entry.has_other_names() || u64::from(entry.found.stx_nlink) <= names) {
            Some(entry) => Ok((entry.summary(self.hasher, buffer)?, entry.found.stx_size)),
            None => Ok((Found::Nothing, 0)),
        }
    }

    pub fn remove(&mut self, name: &[u8]) -> io::Result<()> {
        remove(self.change(name)?, name)
    }

    pub fn enter(&mut self, name: Name, is_new: bool, buffer: &mut Buffer) -> io::Result<()> {
        tree::check_depth(self.levels.len())?;
        if is_new {
            self.replace(&name, |here| Ok(fs::mkdirat(here, &*name, Mode::RWXU)?))?;
        } else {
            self.require(&name, FileType::Directory)?;
        }
        let directory = entry::open_directory(self.here()?, &name)?;
        self.push(name, directory, is_new, buffer)
    }

    fn require(&self, name: &[u8], kind: FileType) -> io::Result<u64> {
        let found = fs::statat(self.here()?, name, AtFlags::SYMLINK_NOFOLLOW).if_found()?;
        let found = found.filter(|found| FileType::from_raw_mode(found.st_mode) == kind);
        let wrong = || io::Error::other(format!("the other host took {} for what it is not", entry::shown(name)));
        found.map(|found| found.st_size.cast_unsigned()).ok_or_else(wrong)
    }

    fn push(&mut self, name: Name, directory: File, is_new: bool, buffer: &mut Buffer) -> io::Result<()> {
        let entry = Entry::of(directory)?;
        let before = if is_new { None } else { Some(entry.attributes(buffer)?.digest(self.hasher)?) };
        self.levels.push(Level { name, directory: entry.file, before, is_touched: is_new, listing: None });
        Ok(())
    }

    pub fn leave(&mut self, attributes: &Attributes, buffer: &mut Buffer) -> io::Result<()> {
        let level = self.levels.pop().ok_or_else(ended)?;
        if let Some((name, _)) = self.links.take_if(|_| self.levels.is_empty()) {
            remove(&level.directory, &name)?;
        }
        let is_same = level.before == Some(attributes.digest(self.hasher)?);
        if !is_same {
            self.note_change(&level.name);
        } else if !level.is_touched {
            return Ok(());
        }
        attributes.apply(&level.directory, FileType::Directory, &level.name, buffer)
    }

    pub fn create(&mut self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        self.replace(name, |here| Ok(fs::openat(here, name, flags, Mode::RUSR | Mode::WUSR)?.into()))
    }

    /// Returns the file at that length, and its attributes as they were.
    pub fn reopen(&mut self, name: &[u8], length: u64, buffer: &mut Buffer) -> io::Result<(File, Attributes)> {
        let old_length = self.require(name, FileType::RegularFile)?;
        let before = Entry::open(self.here()?, name)?.ok_or(io::ErrorKind::NotFound)?.attributes(buffer)?;
        make_writable(self.here()?, name)?;
        let file = File::from(fs::openat(self.here()?, name, QUIET | OFlags::RDWR | OFlags::NOFOLLOW, Mode::empty())?);
        if old_length != length {
            self.note_change(name);
            file.set_len(length)?;
        }
        Ok((file, before))
    }

    pub fn make(&mut self, name: &[u8], special: &Special, wanted: &Attributes, buffer: &mut Buffer) -> io::Result<()> {
        self.replace(name, |here| special.make(here, name))?;
        let entry = Entry::open(self.here()?, name)?.ok_or(io::ErrorKind::NotFound)?;
        wanted.apply(&entry.file, entry.kind(), name, buffer)
    }

    pub fn link(&mut self, name: &[u8], key: Digest, names: u64, buffer: &mut Buffer) -> io::Result<LinkAnswer> {
        let (links, key) = (self.links()?.try_clone()?, key_name(key));
        let Some(known) = fs::statat(&links, &key, AtFlags::SYMLINK_NOFOLLOW).if_found()? else {
            return Ok(Some(self.find(name, names, buffer)?.0));
        };
        let own = fs::statat(self.here()?, name, AtFlags::SYMLINK_NOFOLLOW).if_found()?;
        if own.is_none_or(|own| own.st_ino != known.st_ino) {
            self.replace(name, |here| Ok(fs::linkat(&links, &key, here, name, AtFlags::empty())?))?;
        }
        Ok(None)
    }

    pub fn remember(&mut self, name: &[u8], key: Digest) -> io::Result<()> {
        let links = self.links()?.try_clone()?;
        match fs::linkat(self.here()?, name, links, key_name(key), AtFlags::empty()) {
            Err(Errno::MLINK) => Err(io::Error::other("a file in it has as many names as a file can; remove one")),
            linked => Ok(linked?),
        }
    }

    fn links(&mut self) -> io::Result<&File> {
        let links = match self.links.take() {
            Some(links) => links,
            None => {
                // One that a kill leaves behind is a stray, which the next pass removes.
                let name = format!(".wharfinger-links-{}", uuid::Uuid::new_v4()).into_bytes();
                let top = self.levels.first_mut().ok_or_else(ended)?.touch()?;
                fs::mkdirat(top, &*name, Mode::RWXU)?;
                let folder = entry::open_directory(top, &name)?;
                (name, folder)
            }
        };
        Ok(&self.links.insert(links).1)
    }
}

impl Level {
    fn touch(&mut self) -> io::Result<&File> {
        if !std::mem::replace(&mut self.is_touched, true) {
            make_writable(&self.directory, b".")?;
        }
        Ok(&self.directory)
    }
}
