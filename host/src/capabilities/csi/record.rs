//! A CSI volume while it is held.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use futures::future::BoxFuture;

use crate::model::csi::Credentials;
use crate::model::error::{Kind, Result};
use crate::model::mark::Mark;
use crate::system::csi::{Driver, Socket};

type Held = Arc<Mutex<HashSet<String>>>;

/// A driver's socket, and the volumes that are being worked on through it.
pub struct Connection {
    pub socket: Socket,
    held: Held,
}

/// Makes an intent durable.
pub type Enter = Box<dyn Fn(Mark) -> BoxFuture<'static, Result<()>> + Send>;

/// What the next calls need from the cluster.
#[derive(Default)]
pub struct CallContext {
    pub credentials: Credentials,
    /// For a volume that has no intent yet.
    pub enter: Option<Enter>,
}

pub struct CsiVolume {
    pub driver: Arc<Driver>,
    pub(super) context: CallContext,
    /// Whether a CreateVolume may have made the volume.
    pub may_exist: bool,
    name: String,
    held: Held,
}

impl Connection {
    pub fn new(socket: &str) -> Self {
        Self { socket: Socket::new(socket), held: Held::default() }
    }

    pub fn lock_volume(&self, driver: Arc<Driver>, volume: &str) -> Result<CsiVolume> {
        if !self.held.lock().unwrap_or_else(PoisonError::into_inner).insert(volume.into()) {
            return Err(Kind::Busy.error("an earlier call is working on this volume"));
        }
        Ok(CsiVolume {
            driver,
            context: CallContext::default(),
            may_exist: true,
            name: volume.into(),
            held: self.held.clone(),
        })
    }
}

impl CsiVolume {
    pub(in crate::capabilities) fn begin(&mut self, context: CallContext) {
        (self.may_exist, self.context) = (context.enter.is_none(), context);
    }
}

impl Drop for CsiVolume {
    fn drop(&mut self) {
        self.held.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.name);
    }
}
