//! Answers a receiver's request for one pass.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use cap_std::fs::Dir;

use super::blocks::{Buffer, Hasher};
use super::content::Content;
use super::entry;
use super::send::{Sender, unreadable};
use super::wire::{Hello, Shape, Step, Stream, VERSION, Wire};
use crate::model::error::{Error, Kind, Result};
use crate::system::tree::{self, Usage};

/// Well within the receiver's patience.
const WAIT_EVERY: Duration = Duration::from_secs(5);

/// A volume that is there to be sent.
pub struct Source {
    pub content: Content,
    /// Whether nothing writes to it.
    pub is_still: bool,
    /// The volume's size, by which a directory may grow during a pass.
    pub bytes: u64,
}

pub struct Request<'a> {
    pub volume: String,
    pub ticket: String,
    wire: Wire<'a>,
}

fn refuse(wire: &mut Wire, error: Error) -> Error {
    // The connection may be what has failed.
    let _ = wire.tell(&Step::Refuse { reason: error.message.clone(), is_final: error.kind.is_final() });
    error
}

impl<'a> Request<'a> {
    pub fn read(stream: &'a mut dyn Stream) -> Result<Self> {
        let mut wire = Wire::new(stream);
        let version: u32 = wire.receive()?;
        if version != VERSION {
            let problem = format!("one host speaks version {VERSION} of the stream, the other {version}: upgrade both");
            return Err(refuse(&mut wire, Kind::Failed.error(problem)));
        }
        let Hello { volume, ticket, .. } = wire.decode_last()?;
        Ok(Self { volume, ticket, wire })
    }

    /// Tells the receiver, and hands the error back.
    pub fn refuse(mut self, error: Error) -> Error {
        refuse(&mut self.wire, error)
    }

    pub fn serve(self, source: &Source) -> Result<()> {
        let seed = uuid::Uuid::new_v4().as_u64_pair().0;
        let mut sender = Sender { wire: self.wire, hasher: Hasher(seed), buffer: Buffer::new(), allowed: 0 };
        pass(&mut sender, source).map_err(|error| refuse(&mut sender.wire, error))
    }
}

fn pass(sender: &mut Sender, source: &Source) -> Result<()> {
    let (seed, is_still) = (sender.hasher.0, source.is_still);
    match source.content {
        Content::Directory { ref top, .. } => {
            let Usage { bytes, lengths, inodes, .. } = measure(&mut sender.wire, top)?;
            sender.allowed = lengths.saturating_add(source.bytes);
            let shape = Shape::Directory { bytes: bytes.min(lengths), inodes, most: sender.allowed };
            sender.wire.send(&Step::Begin { shape, seed, is_still })?;
            sender.send_tree(entry::open_directory(top, b".").map_err(unreadable)?)?;
        }
        Content::Device { ref file, bytes, sector } => {
            sender.allowed = bytes;
            sender.wire.send(&Step::Begin { shape: Shape::Device { bytes, sector }, seed, is_still })?;
            sender.compare_range(file, 0..bytes)?;
        }
    }
    sender.wire.tell(&Step::End)
}

/// A large tree takes longer than the receiver would wait in silence.
fn measure(wire: &mut Wire, top: &Dir) -> Result<Usage> {
    let (done, result) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || done.send(tree::usage(top)));
        loop {
            match result.recv_timeout(WAIT_EVERY) {
                Ok(usage) => return usage.map_err(unreadable),
                Err(RecvTimeoutError::Timeout) => wire.tell(&Step::Wait)?,
                Err(RecvTimeoutError::Disconnected) => return Err(Kind::Retry.error("cannot measure the volume")),
            }
        }
    })
}
