//! One host's CSIStorageCapacities for one driver, by which the scheduler picks a node with room.

use std::collections::BTreeMap;

use k8s_openapi::api::storage::v1::CSIStorageCapacity;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use wharfinger_storage::model::csi::Segment;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::sha256;

use super::api::{KubeApi, ask, find};
use super::objects::Node;

const MANAGED_BY: &str = "csi.storage.k8s.io/managed-by";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figures {
    pub free: u64,
    pub largest_volume: Option<u64>,
}

pub struct Capacities<'a> {
    api: Api<CSIStorageCapacity>,
    owner: String,
    driver: &'a str,
    fence: &'a Fence,
    /// They go when this Node does.
    pub node: Option<&'a Node>,
    found: BTreeMap<String, Option<Figures>>,
}

impl<'a> Capacities<'a> {
    /// `node` is given under node scope.
    pub async fn read(
        kube: &KubeApi,
        backend_key: &str,
        node: Option<&str>,
        driver: &'a str,
        fence: &'a Fence,
    ) -> Result<Self> {
        let api = Api::<CSIStorageCapacity>::default_namespaced(kube.client.clone());
        let owner = format!("wharfinger-{:.32}", sha256(json!([backend_key, node]).to_string()));
        let params = ListParams::default().labels(&format!("{MANAGED_BY}={owner}"));
        let bytes = |quantity: Option<Quantity>| size::parse(&quantity?.0).ok();
        let figures = |found: CSIStorageCapacity| {
            Some(Figures { free: bytes(found.capacity)?, largest_volume: bytes(found.maximum_volume_size) })
        };
        let listed = ask("list the CSIStorageCapacities", api.list(&params)).await?;
        let found = listed.into_iter().map(|found| (found.name_any(), figures(found))).collect();
        Ok(Self { api, owner, driver, fence, node: None, found })
    }

    fn name(&self, class: &str, segment: &Segment) -> String {
        format!("wharfinger-{:.32}", sha256(json!([self.owner, class, segment]).to_string()))
    }

    /// Writes only what has changed.
    pub async fn publish(&self, class: &str, segment: &Segment, figures: Figures) -> Result<()> {
        let name = self.name(class, segment);
        if self.found.get(&name) == Some(&Some(figures)) {
            return Ok(());
        }
        let mut object = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSIStorageCapacity",
            "metadata": { "name": name, "labels": { MANAGED_BY: self.owner, "csi.storage.k8s.io/drivername": self.driver } },
            "storageClassName": class,
            "nodeTopology": { "matchLabels": segment },
            "capacity": size::format(figures.free),
            "maximumVolumeSize": figures.largest_volume.map(size::format),
        });
        if let Some(Node { name, uid, .. }) = self.node {
            object["metadata"]["ownerReferences"] =
                json!([{ "apiVersion": "v1", "kind": "Node", "name": name, "uid": uid }]);
        }
        self.fence.check()?;
        let (params, patch) = (PatchParams::apply("wharfinger").force(), Patch::Apply(object));
        ask("write a CSIStorageCapacity", self.api.patch(&name, &params, &patch)).await.map(drop)
    }

    /// Deletes those for any other class or segment.
    pub async fn keep_only(&self, wanted: Vec<(&String, &Segment)>) -> Result<()> {
        let mut stale = self.found.clone();
        for (class, segment) in wanted {
            stale.remove(&self.name(class, segment));
        }
        for name in stale.keys() {
            self.fence.check()?;
            find("delete a CSIStorageCapacity", self.api.delete(name, &Default::default())).await?;
        }
        Ok(())
    }
}
