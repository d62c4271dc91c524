//! One backend, as its supervisor and its volumes' workers share it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::sync::{Notify, watch};
use wharfinger_storage::health::Pool;
use wharfinger_storage::model::error::{Cause, Error, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::{Access, Listed};

use super::csi::CsiState;
use super::objects::{Awaited, Leadership};
use super::slots::Slots;
use super::verified_store::VerifiedStore;
use super::volume_index::VolumeIndex;
use crate::backend::Backend;

/// A backend as it stands at one moment.
pub struct BackendStatus {
    pub backend: Arc<Backend>,
    pub store: Result<VerifiedStore>,
    /// The first thing that the node lacks. It stops plugin calls, but not restores.
    pub health: Result<()>,
    /// For a CSI backend that this host leads.
    pub csi_state: Option<Arc<CsiState>>,
    pub awaited: Awaited,
    /// The cache's round in which it was found.
    pub round: u64,
    pub room: u64,
    /// As the peers know it.
    pub told_room: u64,
    pub pools: Vec<Pool>,
    pub leadership: Leadership,
    pub fence: Fence,
    /// One for each volume that may be worked on at once.
    pub slots: Arc<Slots>,
}

impl BackendStatus {
    /// Why this host cannot serve the backend.
    pub fn check_able(&self) -> Result<()> {
        self.backend.equipped()?;
        self.store.as_ref().map_err(Clone::clone)?;
        self.health.clone()
    }

    /// The failed request to the API server for want of which the store, sound or not, could not be verified.
    pub fn api_failure(&self) -> Option<&Error> {
        self.store.as_ref().err().filter(|error| error.cause == Some(Cause::ApiServer))
    }

    pub fn access(&self, store: &VerifiedStore) -> Access {
        Access { ids: store.ids.clone(), backend: self.backend.config.clone(), fence: self.fence.clone() }
    }
}

pub struct BackendState {
    pub backend: watch::Sender<Arc<Backend>>,
    /// Asks for the node and the store to be checked now.
    pub recheck: Notify,
    /// Says that the advert may have changed.
    pub readvertise: Notify,
    /// Whether the watch has failed to show the renewals of this backend's Lease.
    pub is_unheard: AtomicBool,
    pub index: VolumeIndex,
    /// What the last sweep found.
    pub last_sweep: watch::Sender<Vec<Listed>>,
    status: watch::Sender<Option<Arc<BackendStatus>>>,
}

impl BackendState {
    pub fn new(backend: Arc<Backend>) -> Self {
        Self {
            backend: watch::Sender::new(backend),
            recheck: Notify::new(),
            readvertise: Notify::new(),
            is_unheard: AtomicBool::new(false),
            index: VolumeIndex::default(),
            last_sweep: Default::default(),
            status: Default::default(),
        }
    }

    /// `None` until the backend has been looked at.
    pub fn status(&self) -> Option<Arc<BackendStatus>> {
        self.status.borrow().clone()
    }

    /// The status, if this host may act for the backend with this CSI state.
    pub fn status_with(&self, csi_state: &CsiState) -> Option<Arc<BackendStatus>> {
        let is_current =
            |status: &BackendStatus| status.csi_state.as_deref().is_some_and(|own| std::ptr::eq(own, csi_state));
        self.status().filter(|status| is_current(status) && status.fence.is_open())
    }

    pub fn set_status(&self, status: Arc<BackendStatus>) {
        self.status.send_replace(Some(status));
        self.readvertise.notify_one();
    }
}
