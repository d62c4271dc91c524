//! One backend's storage, as an operator's command sees it from this node. Works beside a running host.

use std::time::Duration;

use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::mark::Mark;
use wharfinger_storage::model::node::NodeInfo;
use wharfinger_storage::{Access, LockedVolume, MarkHome, Reading};

use crate::backend::Backend;
use crate::backend::steps::Steps;
use crate::cluster::api::KubeApi;
use crate::cluster::known_volumes::KnownVolumes;
use crate::cluster::objects::{Advert, Node};
use crate::cluster::verified_store::{self, StoreVerifier, VerifiedStore};

pub struct LocalBackend<'a> {
    pub(super) kube: &'a KubeApi,
    pub backend: Backend,
    pub(super) node: Node,
    is_node_registered: bool,
    pub(super) access: Access,
    pub cluster: String,
}

/// What the cluster shows of another node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Presence {
    /// A host runs there, with or without a Node.
    Running,
    Registered,
    Gone,
}

pub(super) fn still_served_by(node: &str) -> String {
    format!("it is node {node}'s, whose host runs: stop that, and wait a minute")
}

impl<'a> LocalBackend<'a> {
    /// Changes nothing.
    pub async fn open(kube: &'a KubeApi, backend: Backend, node: &str) -> Result<Self> {
        let ids = backend.store()?.health(&backend.config).await.ids?;
        let cluster = match &backend.settings.cluster_id {
            Some(id) => id.clone(),
            None => kube.cluster_uid().await?,
        };
        let found = kube.node(node).await?;
        let access = Access { ids, backend: backend.config.clone(), fence: Fence::always_open() };
        let is_node_registered = found.is_some();
        let node = found.unwrap_or_else(|| Node::unregistered(node));
        Ok(Self { kube, backend, node, is_node_registered, access, cluster })
    }

    /// No pod could use a PV that is bound to a node that does not exist.
    pub fn check_node(&self) -> Result<()> {
        if !self.is_node_registered && verified_store::is_node_bound(&self.backend) {
            return Err(Kind::Invalid.error(format!(
                "there is no Node {}: give --node this machine's name as `kubectl get nodes` shows it",
                self.node.name
            )));
        }
        Ok(())
    }

    /// Checks the store as a host would before it works there, and likewise gives a blank root its id.
    pub(super) async fn verify_store(&self) -> Result<VerifiedStore> {
        self.check_node()?;
        let store = self.backend.store()?;
        let ids = if self.access.ids.is_empty() {
            store.health(&self.backend.config).await.ids
        } else {
            Ok(self.access.ids.clone())
        };
        StoreVerifier::default().verify(self.kube, &self.node.name, &self.backend, store, ids).await
    }

    pub(super) async fn presence_of(&self, node: &str) -> Result<Presence> {
        let adverts = self.kube.visible_adverts().await?;
        if adverts.iter().any(|(_, host, age)| host.node == node && !Advert::is_silent(*age)) {
            return Ok(Presence::Running);
        }
        Ok(if self.kube.node(node).await?.is_some() { Presence::Registered } else { Presence::Gone })
    }

    /// Whether another node's volume may become this one's. The operator can name a volume group's, since nothing else
    /// gets that back from a node that lives on without it.
    pub(super) fn may_take_from(&self, former: Presence, is_named: bool) -> bool {
        match former {
            Presence::Running => false,
            Presence::Registered => is_named && self.backend.features().marks == MarkHome::OnStorage,
            Presence::Gone => true,
        }
    }

    pub(super) fn known_volumes(&self) -> KnownVolumes {
        KnownVolumes::of(self.kube, &self.backend, &self.node.name)
    }

    pub(super) fn node_info(&self) -> NodeInfo {
        NodeInfo {
            name: self.node.name.clone(),
            address: self.node.address,
            namespace: self.kube.client.default_namespace().into(),
        }
    }

    pub(super) fn steps(&self) -> Steps<'_> {
        Steps { backend: &self.backend, node_info: self.node_info() }
    }

    /// Of any cluster.
    pub async fn marks(&self) -> Result<Vec<Mark>> {
        self.backend.store()?.marks(self.access.clone(), Reading::Fresh, |_| true).await
    }

    /// Waits a while for a host that is looking at the volume.
    pub(super) async fn lock_volume(&self, ids: &[String], volume: &str) -> Result<LockedVolume> {
        let mut tries = 0;
        loop {
            match self.backend.store()?.lock_volume(Access { ids: ids.into(), ..self.access.clone() }, volume).await {
                Err(error) if error.kind == Kind::Busy && tries < 300 => tries += 1,
                result => return result,
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
