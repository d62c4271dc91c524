//! The sender's side of a pass, and what it does for the bytes of a file or a device.

use std::fs::File;
use std::io;
use std::ops::Range;

use super::blocks::{self, BLOCK, Buffer, Digest, Hasher, PIECE};
use super::entry;
use super::wire::{Step, Wire, breach};
use crate::model::error::{Error, Kind, Result};

/// Small enough to stay in the CPU's cache between the read and the encryption.
const SLICE: usize = 256 << 10;

pub struct Sender<'a> {
    pub wire: Wire<'a>,
    pub hasher: Hasher,
    pub buffer: Buffer,
    /// How much more the receiver has been told to expect.
    pub allowed: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Same,
    Zero,
    Changed,
}

pub fn unreadable(error: io::Error) -> Error {
    entry::explain(error, "read the volume")
}

impl Sender<'_> {
    /// For a range that the receiver lacks.
    pub fn send_range(&mut self, file: &File, range: Range<u64>) -> Result<()> {
        for (offset, length) in blocks::pieces(range, SLICE) {
            self.buffer.read(file, offset, length).map_err(unreadable)?;
            self.write(offset, 0..length)?;
        }
        Ok(())
    }

    pub fn compare_range(&mut self, file: &File, range: Range<u64>) -> Result<()> {
        for (offset, length) in blocks::pieces(range, PIECE) {
            // First, so that both ends read at once.
            self.wire.tell(&Step::AskPiece { offset, length: length as u32 })?;
            let own = self.hasher.digest(self.buffer.read(file, offset, length).map_err(unreadable)?);
            if self.wire.receive::<Digest>()? != own {
                self.send_changed_blocks(offset, length)?;
            }
        }
        Ok(())
    }

    /// For the piece in the buffer.
    fn send_changed_blocks(&mut self, offset: u64, length: usize) -> Result<()> {
        self.wire.tell(&Step::AskBlocks)?;
        let piece = &*self.buffer.part(length);
        let (own, theirs) = (self.hasher.blocks(piece), self.wire.receive::<Vec<Digest>>()?);
        if theirs.len() != own.len() {
            return Err(breach("the wrong number of digests"));
        }
        let judge = |(index, block): (usize, &[u8])| match own[index] == theirs[index] {
            true => Block::Same,
            false if blocks::is_zero(block) => Block::Zero,
            false => Block::Changed,
        };
        let (verdicts, mut start) = (piece.chunks(BLOCK).enumerate().map(judge).collect::<Vec<_>>(), 0);
        for run in verdicts.chunk_by(|a, b| a == b) {
            let end = length.min(start + run.len() * BLOCK);
            match run[0] {
                Block::Same => {}
                Block::Zero => {
                    self.wire.send(&Step::Zero { offset: offset + start as u64, length: (end - start) as u64 })?
                }
                Block::Changed => self.write(offset, start..end)?,
            }
            start = end;
        }
        Ok(())
    }

    /// Sends a part of the buffer, which was read at `offset`.
    fn write(&mut self, offset: u64, part: Range<usize>) -> Result<()> {
        let grown = || Kind::Retry.error("the volume has grown by more than its size during one pass");
        self.allowed = self.allowed.checked_sub(part.len() as u64).ok_or_else(grown)?;
        let step = Step::Write { offset: offset + part.start as u64, length: part.len() as u32 };
        self.wire.send_with(&step, &self.buffer.part(part.end)[part.start..])
    }
}
