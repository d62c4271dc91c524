//! One backend's storage, as an operator's command sees it from this node. Works beside a running host.

use std::time::Duration;

use k8s_openapi::api::core::v1;
use kube::Api;
use kube::api::ListParams;

use super::api::{Live, ask};
use super::objects::Node;
use super::stores::{Site, Surveyor};
use crate::capabilities::{Access, Hold, Surroundings};
use crate::model::error::{Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::Mark;
use crate::runtime::Backend;

pub struct Yard<'a> {
    pub(super) live: &'a Live,
    pub backend: Backend,
    pub(super) node: Node,
    pub(super) access: Access,
    pub cluster: String,
}

impl<'a> Yard<'a> {
    /// Changes nothing.
    pub async fn open(live: &'a Live, backend: Backend, node: &str) -> Result<Self> {
        let ids = backend.store()?.survey(&backend.config).await.ids?;
        let cluster = match &backend.settings.cluster_id {
            Some(id) => id.clone(),
            None => live.cluster_uid().await?,
        };
        let named = ListParams::default().fields(&format!("metadata.name={node}"));
        let found = ask("read the node", Api::<v1::Node>::all(live.client.clone()).list(&named)).await?.items.pop();
        let access = Access { ids, backend: backend.config.clone(), fence: Fence::always_open() };
        Ok(Self { live, backend, node: found.map_or_else(|| Node::unregistered(node), Node::from), access, cluster })
    }

    /// Checks the store as a host would before it works there, and likewise gives a blank root its id.
    pub(super) async fn site(&self) -> Result<Site> {
        let store = self.backend.store()?;
        let ids = if self.access.ids.is_empty() {
            store.survey(&self.backend.config).await.ids
        } else {
            Ok(self.access.ids.clone())
        };
        Surveyor::default().site(self.live, &self.node.name, &self.backend, store, ids).await
    }

    pub(super) fn surroundings(&self) -> Surroundings {
        Surroundings { address: self.node.address, namespace: self.live.client.default_namespace().into() }
    }

    /// Of any cluster.
    pub async fn marks(&self) -> Result<Vec<Mark>> {
        self.backend.store()?.marks(self.access.clone(), |_| true).await
    }

    /// Waits a while for a host that is looking at the volume.
    pub(super) async fn hold(&self, ids: &[String], volume: &str) -> Result<Hold> {
        let mut tries = 0;
        loop {
            match self.backend.store()?.hold(Access { ids: ids.into(), ..self.access.clone() }, volume).await {
                Err(error) if error.kind == Kind::Busy && tries < 300 => tries += 1,
                result => return result,
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
