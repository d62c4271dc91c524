//! The stream's messages. Each is its length in four bytes, and then its postcard encoding.

use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::blocks::Digest;
use super::entry::{Attributes, Found, Special, shown};
use crate::model::error::{Error, Kind, Result};

pub const VERSION: u32 = 1;
/// The most names in one message.
pub const BATCH: usize = 128;
const MAX_NAME_BYTES: usize = 255;
/// An entry's xattrs take the most.
const MAX_MESSAGE_BYTES: usize = 2 << 20;
/// Messages are gathered until they come to this, or an answer is needed.
const GATHERED_BYTES: usize = 64 << 10;

/// One name in a directory. The receiver checks that it is no path.
pub type Name = Vec<u8>;

/// The receiver's first message. Later versions keep its first field.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub volume: String,
    pub ticket: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Shape {
    /// It takes up about `bytes`, and the pass will send no more than `most`.
    Directory {
        bytes: u64,
        inodes: u64,
        most: u64,
    },
    Device {
        bytes: u64,
        sector: u32,
    },
}

/// From the sender. Later versions keep the first.
#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    Refuse {
        reason: String,
        is_final: bool,
    },
    /// The sender is still measuring its volume.
    Wait,
    /// `is_still` says that nothing writes to the volume.
    Begin {
        shape: Shape,
        seed: u64,
        is_still: bool,
    },
    End,

    // These are about the current directory, which is the volume's top at first.
    /// Answered with the sum of its names' digests, or none if it is empty.
    AskSum,
    /// Answered with its next names, or none after the last.
    AskNames,
    /// Answered with a [`Found`] for each.
    AskEntries(Vec<Name>),
    Remove(Name),
    /// What `is_new` takes the place of whatever has its name.
    Enter {
        name: Name,
        is_new: bool,
    },
    Leave(Attributes),
    Open {
        name: Name,
        is_new: bool,
        length: u64,
    },
    Close(Attributes),
    Make {
        name: Name,
        special: Special,
        attributes: Attributes,
    },
    /// One of `names` names of the file `key`. Answered with nothing if the file is known and now has that name.
    /// Otherwise the answer is a [`Found`], and the entry follows, and then [`Self::Remember`].
    Link {
        name: Name,
        key: Digest,
        names: u64,
    },
    Remember {
        name: Name,
        key: Digest,
    },

    // These are about the open file, or the device.
    /// Answered with one digest.
    AskPiece {
        offset: u64,
        length: u32,
    },
    /// Answered with a digest for each block of that piece.
    AskBlocks,
    /// The bytes follow the message.
    Write {
        offset: u64,
        length: u32,
    },
    Zero {
        offset: u64,
        length: u64,
    },
}

pub type LinkAnswer = Option<Found>;

pub trait Stream: Read + Write {}

impl<S: Read + Write> Stream for S {}

pub struct Wire<'a> {
    stream: &'a mut dyn Stream,
    gathered: Vec<u8>,
    message: Vec<u8>,
    /// In both directions.
    pub bytes: u64,
}

/// For what no sound peer sends.
pub fn breach(what: impl std::fmt::Display) -> Error {
    Kind::Failed.error(format!("the other host sent {what}: check that node, and its host's log"))
}

pub fn check_name(name: &[u8]) -> Result<()> {
    let is_one_step = !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| b"/\0".contains(byte));
    if is_one_step && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(breach(format_args!("{}, which is no name in a directory", shown(name))))
}

pub fn broken(error: io::Error) -> Error {
    #[expect(clippy::wildcard_enum_match_arm, reason = "the enum is std's")]
    let cause = match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "it has stalled".into(),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => {
            "it has hung up".into()
        }
        _ => error.to_string(),
    };
    Kind::Retry.error(format!("cannot talk to the other host: {cause}"))
}

impl<'a> Wire<'a> {
    pub fn new(stream: &'a mut dyn Stream) -> Self {
        Self { stream, gathered: Vec::new(), message: Vec::new(), bytes: 0 }
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&mut self, message: &impl Serialize, data: &[u8]) -> Result<()> {
        let encoded = postcard::to_allocvec(message).map_err(|error| Kind::Failed.error(error.to_string()))?;
        self.gathered.extend((encoded.len() as u32).to_le_bytes());
        self.gathered.extend(&encoded);
        self.bytes += (4 + encoded.len() + data.len()) as u64;
        if data.len() >= GATHERED_BYTES {
            self.flush()?;
            return self.stream.write_all(data).map_err(broken);
        }
        self.gathered.extend(data);
        if self.gathered.len() >= GATHERED_BYTES { self.flush() } else { Ok(()) }
    }

    /// Sends a message that the other end is to see at once.
    pub fn tell(&mut self, message: &impl Serialize) -> Result<()> {
        self.send(message)?;
        self.flush()
    }

    pub fn ask<T: DeserializeOwned>(&mut self, question: &Step) -> Result<T> {
        self.tell(question)?;
        self.receive()
    }

    fn flush(&mut self) -> Result<()> {
        self.stream.write_all(&self.gathered).and_then(|()| self.stream.flush()).map_err(broken)?;
        self.gathered.clear();
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut length = [0; 4];
        self.read(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(breach(format_args!("a message of {length} bytes")));
        }
        self.message.resize(length, 0);
        self.stream.read_exact(&mut self.message).map_err(broken)?;
        self.bytes += length as u64;
        self.decode_last()
    }

    /// Reads the last message again, as another type.
    pub fn decode_last<T: DeserializeOwned>(&self) -> Result<T> {
        postcard::from_bytes(&self.message).map_err(|_| breach("a message that cannot be read"))
    }

    pub fn read(&mut self, data: &mut [u8]) -> Result<()> {
        self.bytes += data.len() as u64;
        self.stream.read_exact(data).map_err(broken)
    }
}
