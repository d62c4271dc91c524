//! One JSON text that arrives in chunks, and is never held whole if it is large.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use hyper::body::{Buf, Bytes};
use serde_json::Deserializer;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;

use super::copy::{Trimmed, trim};
use super::shape::Shape;

/// Up to this size a text is gathered first, which spares it a thread.
const SMALL: usize = 64 << 10;

pub struct Document {
    shape: Shape,
    /// Of which a large text needs one.
    turns: Option<Arc<Semaphore>>,
    start: Vec<u8>,
    parser: Option<Parser>,
}

/// Its thread ends when this is dropped.
struct Parser {
    chunks: mpsc::Sender<Bytes>,
    trimmed: JoinHandle<serde_json::Result<Trimmed>>,
}

impl Document {
    pub fn new(shape: Shape, turns: Option<Arc<Semaphore>>) -> Self {
        Self { shape, turns, start: Vec::new(), parser: None }
    }

    pub async fn push(&mut self, chunk: Bytes) {
        if self.parser.is_none() && self.start.len() + chunk.len() > SMALL {
            let turn = match self.turns.take() {
                Some(turns) => turns.acquire_owned().await.ok(),
                None => None,
            };
            let (chunks, rest) = mpsc::channel(1);
            let (shape, reader) = (self.shape, Chunks { current: std::mem::take(&mut self.start).into(), rest });
            let trimmed = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                trim(shape, Deserializer::from_reader(BufReader::new(reader)))
            });
            self.parser = Some(Parser { chunks, trimmed });
        }
        match &self.parser {
            // If the parser has given up, `finish` says why.
            Some(parser) => drop(parser.chunks.send(chunk).await),
            None => self.start.extend_from_slice(&chunk),
        }
    }

    /// A small text that is no JSON, such as a proxy's error, is left as it is.
    pub async fn finish(self) -> kube::Result<Trimmed> {
        let Some(Parser { chunks, trimmed }) = self.parser else {
            let trimmed = trim(self.shape, Deserializer::from_slice(&self.start));
            return Ok(trimmed.unwrap_or_else(|_| Trimmed::as_it_came(self.start)));
        };
        drop(chunks);
        trimmed.await.map_err(|error| kube::Error::Service(error.into()))?.map_err(kube::Error::SerdeError)
    }
}

struct Chunks {
    current: Bytes,
    rest: mpsc::Receiver<Bytes>,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(next) = self.rest.blocking_recv() else { return Ok(0) };
            self.current = next;
        }
        (&mut self.current).reader().read(buffer)
    }
}
