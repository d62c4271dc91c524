//! One backend, as its supervisor and its volumes' workers share it.

use std::sync::Arc;

use tokio::sync::{Notify, Semaphore, watch};

use super::controller::Controller;
use super::csi::Desk;
use super::lease::Standing;
use super::ledger::Ledger;
use super::objects::{Advert, Awaited, Offered};
use super::stores::Site;
use crate::capabilities::{Access, Listed, Pool};
use crate::model::description::Scope;
use crate::model::error::{Kind, Result};
use crate::model::fence::Fence;
use crate::model::text::clip;
use crate::runtime::Backend;

/// A backend as it stands at one moment.
pub struct Post {
    pub backend: Arc<Backend>,
    pub site: Result<Site>,
    /// The first thing that the node lacks. It stops plugin calls, but not restores.
    pub health: Result<()>,
    /// For a CSI backend that this host leads.
    pub desk: Option<Arc<Desk>>,
    pub awaited: Awaited,
    pub room: u64,
    pub pools: Vec<Pool>,
    pub standing: Standing,
    pub fence: Fence,
    /// One permit for each volume that may be worked on at once.
    pub slots: Arc<Semaphore>,
}

impl Post {
    /// Why this host cannot serve the backend.
    pub fn check_able(&self) -> Result<()> {
        self.backend.equipped()?;
        self.site.as_ref().map_err(Clone::clone)?;
        self.health.clone()
    }

    pub fn access(&self, site: &Site) -> Access {
        Access { ids: site.ids.clone(), backend: self.backend.config.clone(), fence: self.fence.clone() }
    }
}

pub struct Duty {
    pub backend: watch::Sender<Arc<Backend>>,
    /// Asks for the node and the store to be checked now.
    pub doubt: Notify,
    pub ledger: Ledger,
    /// What the last sweep found.
    pub stock: watch::Sender<Vec<Listed>>,
    post: watch::Sender<Option<Arc<Post>>>,
}

impl Duty {
    pub fn new(backend: Arc<Backend>) -> Self {
        Self {
            backend: watch::Sender::new(backend),
            doubt: Notify::new(),
            ledger: Ledger::default(),
            stock: Default::default(),
            post: Default::default(),
        }
    }

    /// `None` until the backend has been looked at.
    pub fn post(&self) -> Option<Arc<Post>> {
        self.post.borrow().clone()
    }

    pub fn set_post(&self, post: Arc<Post>) {
        self.post.send_replace(Some(post));
    }

    pub fn advert(&self, post: &Post, controller: &Controller) -> Advert {
        let (node, provisioner) = (controller.node(), &post.backend.config.provisioner);
        let classes = controller.cache.classes.all();
        let outside =
            classes.iter().filter(|class| class.provisioner == *provisioner && !node.lies_in(&class.topology));
        let mut outside: Vec<String> = outside.map(|class| class.name.clone()).collect();
        outside.sort();
        // A plugin that is being compiled will serve in a moment.
        let problem = post.check_able().err().filter(|error| error.kind != Kind::Pending);
        Advert {
            node: node.name.clone(),
            provisioner: provisioner.clone(),
            problem: problem.map(|error| clip(&error.message, 800)),
            room: post.room,
            backend: post.backend.config.name.clone(),
            standing: (post.backend.scope() == Scope::Cluster).then_some(post.standing),
            release: env!("CARGO_PKG_VERSION").into(),
            plugin: post.backend.plugin.as_ref().ok().map(|plugin| Offered::new(plugin, &post.backend.config)),
            dialect: post.backend.config.dialect.clone(),
            awaited: post.awaited.clone(),
            outside,
            making: self.ledger.slow_volumes(),
            refusals: self.ledger.refusals(),
        }
    }
}
