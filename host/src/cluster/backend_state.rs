//! One backend, as its supervisor and its volumes' workers share it.

use std::sync::Arc;

use tokio::sync::{Notify, Semaphore, watch};
use wharfinger_storage::health::Pool;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::text::clip;
use wharfinger_storage::{Access, Listed};

use super::controller::Controller;
use super::csi::CsiState;
use super::lease::Leadership;
use super::objects::{Advert, Awaited, Offered};
use super::verified_store::VerifiedStore;
use super::volume_index::VolumeIndex;
use crate::runtime::Backend;

/// A backend as it stands at one moment.
pub struct BackendStatus {
    pub backend: Arc<Backend>,
    pub store: Result<VerifiedStore>,
    /// The first thing that the node lacks. It stops plugin calls, but not restores.
    pub health: Result<()>,
    /// For a CSI backend that this host leads.
    pub csi_state: Option<Arc<CsiState>>,
    pub awaited: Awaited,
    pub room: u64,
    pub pools: Vec<Pool>,
    pub leadership: Leadership,
    pub fence: Fence,
    /// One permit for each volume that may be worked on at once.
    pub slots: Arc<Semaphore>,
}

impl BackendStatus {
    /// Why this host cannot serve the backend.
    pub fn check_able(&self) -> Result<()> {
        self.backend.equipped()?;
        self.store.as_ref().map_err(Clone::clone)?;
        self.health.clone()
    }

    pub fn access(&self, store: &VerifiedStore) -> Access {
        Access { ids: store.ids.clone(), backend: self.backend.config.clone(), fence: self.fence.clone() }
    }
}

pub struct BackendState {
    pub backend: watch::Sender<Arc<Backend>>,
    /// Asks for the node and the store to be checked now.
    pub recheck: Notify,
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
            index: VolumeIndex::default(),
            last_sweep: Default::default(),
            status: Default::default(),
        }
    }

    /// `None` until the backend has been looked at.
    pub fn status(&self) -> Option<Arc<BackendStatus>> {
        self.status.borrow().clone()
    }

    pub fn set_status(&self, status: Arc<BackendStatus>) {
        self.status.send_replace(Some(status));
    }

    pub fn advert(&self, status: &BackendStatus, controller: &Controller) -> Advert {
        let (node, provisioner) = (controller.node(), &status.backend.config.provisioner);
        let classes = controller.cache.classes.all();
        let outside =
            classes.iter().filter(|class| class.provisioner == *provisioner && !node.lies_in(&class.topology));
        let mut outside: Vec<String> = outside.map(|class| class.name.clone()).collect();
        outside.sort();
        // A plugin that is being compiled will serve in a moment.
        let problem = status.check_able().err().filter(|error| error.kind != Kind::Pending);
        Advert {
            node: node.name.clone(),
            provisioner: provisioner.clone(),
            problem: problem.map(|error| clip(&error.message, 800)),
            room: status.room,
            backend: status.backend.config.name.clone(),
            leadership: (status.backend.scope() == Scope::Cluster).then_some(status.leadership),
            release: env!("CARGO_PKG_VERSION").into(),
            plugin: status.backend.plugin.as_ref().ok().map(|plugin| Offered::new(plugin, &status.backend.config)),
            class_match: status.backend.config.class_match.clone(),
            awaited: status.awaited.clone(),
            outside,
            making: self.index.slow_volumes(),
            refusals: self.index.refusals(),
        }
    }
}
