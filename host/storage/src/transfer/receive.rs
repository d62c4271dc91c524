//! The receiver's side of a pass. All that the sender says is tenant input.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use cap_std::fs::Dir;
use rustix::fs::FileType;

use super::blocks::{Buffer, Hasher, PIECE};
use super::content::Content;
use super::entry::{self, Attributes, Entry, SMALL_FILE};
use super::receive_tree::Tree;
use super::target::Target;
use super::wire::{BATCH, Hello, Name, Shape, Step, Stream, VERSION, Wire, breach, check_name};
use crate::model::error::{Error, Kind, Result};
use crate::model::size;
use crate::model::text::clip;
use crate::system::copy::{self, ENTRY_BYTES};
use crate::system::room::{self, Allowance, Room};

/// Of the pass that is under way, for whoever watches.
#[derive(Default)]
pub struct Progress {
    /// The bytes that have been sent or found to be the same.
    pub done: AtomicU64,
    pub total: AtomicU64,
}

#[derive(Debug)]
pub struct Pass {
    /// What differed first. `None` if nothing did.
    pub first_change: Option<String>,
    /// Whether the sender says that nothing writes to its volume.
    pub is_still: bool,
    /// The size of its data.
    pub bytes: u64,
    /// What crossed the network, in both directions.
    pub wire_bytes: u64,
}

struct OpenFile {
    name: Name,
    length: u64,
    /// `None` if it is new.
    before: Option<Attributes>,
    /// Where its bytes end so far.
    end: u64,
}

struct Receiver<'a> {
    wire: Wire<'a>,
    hasher: Hasher,
    buffer: Buffer,
    progress: &'a Progress,
    /// These two are `None` for a device.
    tree: Option<Tree>,
    room: Option<Allowance<'a>>,
    file: Option<OpenFile>,
    target: Option<Target>,
    /// Of the piece in the buffer, if the last step asked for one.
    piece_length: Option<usize>,
    /// How much more the sender may write.
    allowed: u64,
    /// The offset of a device's first change.
    first_offset: Option<u64>,
}

fn unwritable(error: io::Error) -> Error {
    entry::explain(error, "write the copy")
}

fn out_of_turn() -> Error {
    breach("a step out of turn")
}

/// Asks for one pass, which is durable once this returns.
pub fn receive(stream: &mut dyn Stream, volume: &str, ticket: &str, to: &Content, progress: &Progress) -> Result<Pass> {
    let mut wire = Wire::new(stream);
    wire.tell(&Hello { version: VERSION, volume: volume.into(), ticket: ticket.into() })?;
    let (shape, seed, is_still) = loop {
        let step = next_step(&mut wire)?;
        if let Step::Begin { shape, seed, is_still } = step {
            break (shape, seed, is_still);
        } else if !matches!(step, Step::Wait) {
            return Err(out_of_turn());
        }
    };
    let mut receiver = Receiver {
        wire,
        hasher: Hasher(seed),
        buffer: Buffer::new(),
        progress,
        tree: None,
        room: None,
        file: None,
        target: None,
        piece_length: None,
        allowed: 0,
        first_offset: None,
    };
    receiver.begin(shape, to)?;
    while receiver.step()? {}
    let first_change = match receiver.tree {
        Some(tree) if !tree.is_finished() => return Err(breach("only a part of the volume")),
        Some(tree) => tree.first_change,
        None if progress.done.load(Ordering::Relaxed) != progress.total.load(Ordering::Relaxed) => {
            return Err(breach("only a part of the volume"));
        }
        None => receiver.first_offset.map(|offset| format!("the block at byte {offset}")),
    };
    // Also with no change, since a pass that was cut short may have made them.
    sync(to).map_err(unwritable)?;
    Ok(Pass { first_change, is_still, bytes: progress.total.load(Ordering::Relaxed), wire_bytes: receiver.wire.bytes })
}

fn next_step(wire: &mut Wire) -> Result<Step> {
    let step = wire.receive()?;
    let Step::Refuse { reason, is_final } = step else { return Ok(step) };
    Err(if is_final { Kind::Failed } else { Kind::Retry }.error(format!("the other host says: {}", clip(&reason, 600))))
}

fn sync(content: &Content) -> io::Result<()> {
    match content {
        Content::Directory { top, .. } => Ok(rustix::fs::syncfs(entry::open_directory(top, b".")?)?),
        Content::Device { file, .. } => file.sync_all(),
    }
}

fn check_room(pool: &Dir, need: Room) -> Result<()> {
    if room::fits(pool, need).map_err(unwritable)? {
        return Ok(());
    }
    let (bytes, files) = (size::roughly(need.bytes), need.inodes);
    Err(Kind::NoSpace.error(format!("there is no room for {bytes} in {files} files: free some, or use another node")))
}

impl<'a> Receiver<'a> {
    fn begin(&mut self, shape: Shape, to: &'a Content) -> Result<()> {
        let total = match (shape, to) {
            (Shape::Directory { bytes, inodes, most }, Content::Directory { top, pool }) => {
                let tree = self.tree.insert(Tree::new(top, self.hasher, &mut self.buffer).map_err(unwritable)?);
                if tree.sum().map_err(unwritable)?.is_none() {
                    check_room(pool, Room { bytes, inodes })?;
                }
                self.room = Some(Allowance::new(pool));
                self.allowed = most;
                bytes
            }
            (Shape::Device { bytes, sector }, Content::Device { file, bytes: own_bytes, sector: own_sector }) => {
                if bytes > *own_bytes {
                    return Err(breach("more bytes than it had promised"));
                }
                // Filesystems and partition tables count in sectors.
                if sector != *own_sector {
                    return Err(Kind::Failed.error(format!(
                        "the volume has sectors of {sector} bytes, and this node's disks of {own_sector}: use another node"
                    )));
                }
                self.target = Some(Target::new(file.try_clone().map_err(unwritable)?, bytes, true));
                self.allowed = bytes;
                bytes
            }
            (Shape::Directory { .. }, Content::Device { .. }) | (Shape::Device { .. }, Content::Directory { .. }) => {
                return Err(Kind::Failed
                    .error("one host makes directories and the other devices: give both the same plugin and grants"));
            }
        };
        self.progress.done.store(0, Ordering::Relaxed);
        self.progress.total.store(total, Ordering::Relaxed);
        Ok(())
    }

    /// Runs a step on the tree. None is due while a file is open.
    fn in_tree<T>(&mut self, step: impl FnOnce(&mut Tree, &mut Buffer) -> io::Result<T>) -> Result<T> {
        let tree = self.tree.as_mut().filter(|_| self.file.is_none()).ok_or_else(out_of_turn)?;
        step(tree, &mut self.buffer).map_err(unwritable)
    }

    fn take_room(&mut self, bytes: u64) -> Result<()> {
        self.room.as_mut().map_or(Ok(()), |room| room.take(bytes)).map_err(unwritable)
    }

    fn admit_entry(&mut self, name: &[u8], is_new: bool) -> Result<()> {
        check_name(name)?;
        self.take_room(if is_new { ENTRY_BYTES } else { 0 })
    }

    fn admit_attributes(&mut self, attributes: &Attributes) -> Result<()> {
        if !attributes.are_possible() {
            return Err(breach("attributes that no file has"));
        }
        self.take_room(attributes.xattrs.iter().map(|(_, value)| value.len() as u64).sum())
    }

    /// `false` after the last.
    fn step(&mut self) -> Result<bool> {
        let piece_length = self.piece_length.take();
        match next_step(&mut self.wire)? {
            Step::End => return Ok(false),
            Step::Refuse { .. } | Step::Wait | Step::Begin { .. } => return Err(out_of_turn()),
            Step::AskSum => {
                let sum = self.in_tree(|tree, _| tree.sum())?;
                self.wire.tell(&sum)?;
            }
            Step::AskNames => {
                let names = self.in_tree(|tree, _| tree.next_names())?;
                self.wire.tell(&names)?;
            }
            Step::AskEntries(names) => self.tell_entries(&names)?,
            Step::Remove(name) => {
                self.admit_entry(&name, false)?;
                self.in_tree(|tree, _| tree.remove(&name))?;
            }
            Step::Enter { name, is_new } => {
                self.admit_entry(&name, is_new)?;
                self.in_tree(|tree, buffer| tree.enter(name, is_new, buffer))?;
            }
            Step::Leave(attributes) => {
                self.admit_attributes(&attributes)?;
                self.in_tree(|tree, buffer| tree.leave(&attributes, buffer))?;
            }
            Step::Open { name, is_new, length } => self.open(name, is_new, length)?,
            Step::Close(attributes) => self.close(&attributes)?,
            Step::Make { name, special, attributes } => {
                self.admit_entry(&name, true)?;
                self.admit_attributes(&attributes)?;
                self.in_tree(|tree, buffer| tree.make(&name, &special, &attributes, buffer))?;
            }
            Step::Link { name, key, names } => {
                self.admit_entry(&name, true)?;
                let answer = self.in_tree(|tree, buffer| tree.link(&name, key, names, buffer))?;
                self.wire.tell(&answer)?;
            }
            Step::Remember { name, key } => {
                self.admit_entry(&name, true)?;
                self.in_tree(|tree, _| tree.remember(&name, key))?;
            }
            Step::AskPiece { offset, length } => self.tell_piece(offset, length as usize)?,
            Step::AskBlocks => {
                let piece = self.buffer.part(piece_length.ok_or_else(out_of_turn)?);
                self.wire.tell(&self.hasher.blocks(piece))?;
            }
            Step::Write { offset, length } => self.write(offset, length as usize)?,
            Step::Zero { offset, length } => {
                let target = self.target.as_mut().ok_or_else(out_of_turn)?;
                if target.zero(target.range(offset, length)?, &mut self.buffer).map_err(unwritable)? {
                    self.note_change(offset);
                }
            }
        }
        Ok(true)
    }

    fn tell_entries(&mut self, names: &[Name]) -> Result<()> {
        if names.len() > BATCH {
            return Err(breach("too many names at once"));
        }
        let mut all = Vec::new();
        for name in names {
            check_name(name)?;
            let (found, length) = self.in_tree(|tree, buffer| tree.find(name, 1, buffer))?;
            self.progress.done.fetch_add(if length <= SMALL_FILE { length } else { 0 }, Ordering::Relaxed);
            all.push(found);
        }
        self.wire.tell(&all)
    }

    fn open(&mut self, name: Name, is_new: bool, length: u64) -> Result<()> {
        self.admit_entry(&name, is_new)?;
        if length > i64::MAX.cast_unsigned() {
            return Err(breach("a length that no file has"));
        }
        let (file, before) = self.in_tree(|tree, buffer| match is_new {
            true => tree.create(&name).map(|file| (file, None)),
            false => tree.reopen(&name, length, buffer).map(|(file, before)| (file, Some(before))),
        })?;
        self.target = Some(Target::new(file, length, false));
        self.file = Some(OpenFile { name, length, before, end: if is_new { 0 } else { length } });
        Ok(())
    }

    fn close(&mut self, wanted: &Attributes) -> Result<()> {
        self.admit_attributes(wanted)?;
        let OpenFile { name, length, before, end } = self.file.take().ok_or_else(out_of_turn)?;
        let mut file = self.target.take().ok_or_else(out_of_turn)?.file;
        self.in_tree(|tree, buffer| {
            if end < length {
                file.set_len(length)?;
            }
            if let Some(before) = before {
                if !before.matches(wanted)? {
                    tree.note_change(&name);
                }
                // A write has changed its times, and may have cleared its setuid bit.
                let now = Entry::of(file)?;
                if now.attributes(buffer)?.matches(wanted)? {
                    return Ok(());
                }
                file = now.file;
            }
            wanted.apply(&file, FileType::RegularFile, &name, buffer)?;
            copy::sync_if_on_fuse(&file)
        })
    }

    fn check_piece(&self, offset: u64, length: usize) -> Result<()> {
        self.target.as_ref().ok_or_else(out_of_turn)?.range(offset, length as u64)?;
        if length > PIECE { Err(breach("too large a piece")) } else { Ok(()) }
    }

    fn tell_piece(&mut self, offset: u64, length: usize) -> Result<()> {
        self.check_piece(offset, length)?;
        let done = self.progress.done.fetch_add(length as u64, Ordering::Relaxed);
        // So that a pass with no change has compared all of a device.
        if self.tree.is_none() && offset != done {
            return Err(out_of_turn());
        }
        let target = self.target.as_ref().ok_or_else(out_of_turn)?;
        let digest = self.hasher.digest(self.buffer.read(&target.file, offset, length).map_err(unwritable)?);
        self.piece_length = Some(length);
        self.wire.tell(&digest)
    }

    fn write(&mut self, offset: u64, length: usize) -> Result<()> {
        self.check_piece(offset, length)?;
        self.allowed =
            self.allowed.checked_sub(length as u64).ok_or_else(|| breach("more bytes than it had promised"))?;
        self.take_room(length as u64)?;
        self.note_change(offset);
        let (data, target) = (self.buffer.part(length), self.target.as_mut().ok_or_else(out_of_turn)?);
        self.wire.read(data)?;
        target.write(offset, data).map_err(unwritable)?;
        if let Some(file) = self.file.as_mut().filter(|file| file.before.is_none()) {
            file.end = file.end.max(offset + length as u64);
            self.progress.done.fetch_add(length as u64, Ordering::Relaxed);
        }
        Ok(())
    }

    fn note_change(&mut self, offset: u64) {
        match self.tree.as_mut().zip(self.file.as_ref()) {
            Some((tree, file)) => tree.note_change(&file.name),
            None => drop(self.first_offset.get_or_insert(offset)),
        }
    }
}
