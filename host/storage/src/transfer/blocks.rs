//! Reads and digests the pieces of a file or a device.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// The least that is sent for a change, and what direct I/O is aligned to.
pub const BLOCK: usize = 4 << 10;
/// What is compared at a time.
pub const PIECE: usize = 2 << 20;

pub type Digest = [u8; 16];

/// Has a new seed for each pass, so that no tenant can prepare two blocks with one digest.
#[derive(Clone, Copy)]
pub struct Hasher(pub u64);

impl Hasher {
    pub fn digest(self, bytes: &[u8]) -> Digest {
        xxh3_128_with_seed(bytes, self.0).to_le_bytes()
    }

    pub fn blocks(self, piece: &[u8]) -> Vec<Digest> {
        piece.chunks(BLOCK).map(|block| self.digest(block)).collect()
    }
}

/// Room for one piece, aligned for direct I/O.
pub struct Buffer(Vec<u8>);

impl Buffer {
    pub fn new() -> Self {
        Self(vec![0; PIECE + BLOCK])
    }

    /// `length` is at most [`PIECE`].
    pub fn part(&mut self, length: usize) -> &mut [u8] {
        let start = self.0.as_ptr().align_offset(BLOCK);
        &mut self.0[start..start + length]
    }

    /// What lies past the end reads as zeros, since a tenant may shorten a file meanwhile.
    pub fn read(&mut self, file: &File, offset: u64, length: usize) -> io::Result<&[u8]> {
        let (part, mut filled) = (self.part(length), 0);
        while filled < length {
            match file.read_at(&mut part[filled..], offset + filled as u64)? {
                0 => break,
                count => filled += count,
            }
        }
        part[filled..].fill(0);
        Ok(part)
    }
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(BLOCK).all(|block| *block == [0; BLOCK][..block.len()])
}

/// The offset and the length of each piece of at most `most` bytes.
pub fn pieces(range: Range<u64>, most: usize) -> impl Iterator<Item = (u64, usize)> {
    range.clone().step_by(most).map(move |offset| (offset, (range.end - offset).min(most as u64) as usize))
}

/// The first part of `within` that is no hole. It is empty, and at the end, if there is none.
pub fn next_data(file: &File, within: Range<u64>) -> Range<u64> {
    let start = match rustix::fs::seek(file, SeekFrom::Data(within.start)) {
        Err(Errno::NXIO) => within.end,
        found => found.unwrap_or(within.start).min(within.end),
    };
    let end = rustix::fs::seek(file, SeekFrom::Hole(start)).ok().filter(|end| *end > start);
    start..end.unwrap_or(within.end).min(within.end)
}
