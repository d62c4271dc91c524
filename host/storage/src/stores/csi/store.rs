//! A driver's socket.

use tokio::runtime::Handle;

use super::storage::CsiStorage;
use crate::access::Access;
use crate::config::grants::{CsiGrant, Grants};
use crate::features::{Cloning, Features, MarkHome, Snapshots};
use crate::health::{Finding, StoreHealth};
use crate::model::error::Result;
use crate::model::mark::Mark;
use crate::storage::Storage;
use crate::store::{Chaps, Listed, Reading, Store};
use crate::system::csi::Socket;
use crate::system::memory_lock::MemoryLocks;

pub struct CsiStore {
    name: String,
    socket: Socket,
    locks: MemoryLocks,
}

impl CsiStore {
    pub fn new(grant: &CsiGrant) -> Self {
        Self {
            name: format!("the CSI driver at {}", grant.socket),
            socket: Socket::new(&grant.socket),
            locks: MemoryLocks::default(),
        }
    }
}

impl Store for CsiStore {
    fn name(&self) -> &str {
        &self.name
    }

    fn features(&self, _: &Grants) -> Features {
        Features {
            marks: MarkHome::Journal,
            cloning: Cloning::ByDriver,
            snapshots: Snapshots::None,
            can_be_mistaken: false,
            has_archives: false,
        }
    }

    fn needs_root_user(&self, _: &Grants) -> bool {
        false
    }

    fn health(&self, _: &Grants) -> StoreHealth {
        match Handle::current().block_on(self.socket.driver()) {
            Ok(driver) => StoreHealth::new(Ok(vec![driver.name.clone()]), vec![Finding::new(&self.name, Ok(()))]),
            Err(error) => StoreHealth::lacking(&self.name, error),
        }
    }

    fn marks(&self, _: &Access, _: Reading, _: &dyn Fn(&Mark) -> bool) -> Result<Vec<Mark>> {
        Ok(Vec::new())
    }

    fn sweep(&self, _: &Access, _: &str, _: &str, _: &Chaps) -> Result<Vec<Listed>> {
        Ok(Vec::new())
    }

    fn lock(&self, access: &Access, volume: &str) -> Result<Box<dyn Storage>> {
        let driver = Handle::current().block_on(self.socket.driver_named(&access.ids))?;
        Ok(Box::new(CsiStorage::new(driver, self.locks.take(volume)?)))
    }

    fn csi_socket(&self) -> Option<&Socket> {
        Some(&self.socket)
    }
}
