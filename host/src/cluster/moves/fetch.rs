//! Fills new storage from another host, in as many passes as that takes. It blocks.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio_util::sync::CancellationToken;
use wharfinger_storage::fault;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::transfer::tls::{self, Identity};
use wharfinger_storage::transfer::{self, Content, Pass, Progress};

use super::server::hang_up_after;
use crate::cluster::objects::{Move, Phase};

/// Two are the rule. A thin pool that does not zero, or links that have been rearranged, may need a third or fourth.
const MAX_PASSES: usize = 6;
const MAX_BREAKS: usize = 3;

pub struct Fetch {
    pub found: Move,
    pub identity: Arc<Identity>,
    pub address: SocketAddr,
    /// The other host's.
    pub key: String,
    pub progress: Arc<Progress>,
    pub abandoned: CancellationToken,
}

impl Fetch {
    /// A volume that is in use gets one pass. Any other gets them until one changes nothing. Returns the last, with
    /// the bytes of all.
    pub fn fill(&self, content: &Content) -> Result<Pass> {
        let (mut wire_bytes, mut change) = (0, String::new());
        for _ in 0..MAX_PASSES {
            let pass = match self.insist(content) {
                // A file that its tenant has moved is there twice for a while, and may not fit twice.
                Err(error) if error.kind == Kind::NoSpace && self.found.round > 1 && content.empty()? => {
                    self.pass(content)?
                }
                pass => pass?,
            };
            wire_bytes += pass.wire_bytes;
            match pass.first_change {
                Some(first) if pass.is_still => change = first,
                Some(_) | None => return Ok(Pass { wire_bytes, ..pass }),
            }
        }
        Err(Kind::Failed.error(format!(
            "after {MAX_PASSES} passes the copies still differ in {change}: stop whatever writes to the volume on node \
             {}, or use a node with the same kind of filesystem",
            self.found.from
        )))
    }

    /// `busy` if a last pass keeps breaking off, as at a bad sector. Pods must not wait for that for ever.
    fn insist(&self, content: &Content) -> Result<Pass> {
        let mut tries = 0;
        loop {
            self.progress.total.store(0, Ordering::Relaxed);
            let pass = self.pass(content);
            let had_begun = self.found.phase == Phase::Finishing && self.progress.total.load(Ordering::Relaxed) > 0;
            tries += 1;
            match pass {
                Err(error) if error.kind != Kind::Retry || !had_begun => return Err(error),
                Err(error) if tries == MAX_BREAKS => {
                    return Err(Kind::Busy.error(format!("the last pass keeps breaking off: {error}")));
                }
                Err(_) => {}
                Ok(pass) => return Ok(pass),
            }
        }
    }

    fn pass(&self, content: &Content) -> Result<Pass> {
        let effect = if self.found.phase == Phase::Finishing { "receive a last pass" } else { "receive a pass" };
        fault::around(&self.found.volume, effect, || {
            let mut stream = self.identity.connect(self.address, &self.key, tls::PATIENCE)?;
            let _end = hang_up_after(self.abandoned.clone().cancelled_owned(), stream.sock.duplicate()?);
            transfer::receive(&mut stream, &self.found.volume, &self.found.ticket(), content, &self.progress)
        })
    }
}
