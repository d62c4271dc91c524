//! Makes sure that a backend's store is the one that its volumes lie in, and not a bare mount point.

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use super::api::ask;
use super::controller::Controller;
use super::objects::LOCATION_LABEL;
use crate::capabilities::Store;
use crate::model::description::Scope;
use crate::model::error::{Error, Kind, Result};
use crate::model::text::sha256;
use crate::runtime::Backend;

/// A store that may be worked in.
#[derive(Clone, PartialEq)]
pub struct Site {
    pub store: Store,
    pub id: String,
    pub cluster: String,
    /// The value of [`LOCATION_LABEL`].
    pub location: String,
    pub is_node_bound: bool,
}

/// Remembers the store that it has accepted, and from then on accepts no other at that location.
#[derive(Default)]
pub struct Surveyor {
    accepted: Option<Site>,
}

impl Surveyor {
    pub async fn survey(&mut self, controller: &Controller, backend: &Backend) -> Result<Site> {
        let store = backend.store()?;
        let nas = backend.config.grants.nfs.as_ref().map(|nfs| format!("nfs {}:{}", nfs.server, nfs.path));
        let is_node_bound = nas.is_none() && backend.scope() == Scope::Node;
        let reach = if is_node_bound { &controller.node_name } else { &backend.config.provisioner };
        let mut location = sha256(nas.unwrap_or_else(|| format!("{reach} {}", store.name())));
        location.truncate(32);

        let id = match self.accepted.as_ref().filter(|site| site.location == location) {
            Some(site) if store.id().await?.as_ref() == Some(&site.id) => site.id.clone(),
            Some(site) => return Err(wrong_store(store, &site.id, "and restart the host")),
            None => accept(controller, store, &location).await?,
        };
        let cluster = match &backend.settings.cluster_id {
            Some(id) => id.clone(),
            None => controller.cluster_uid.get_or_try_init(|| cluster_uid(controller)).await?.clone(),
        };
        Ok(self.accepted.insert(Site { store: store.clone(), id, cluster, location, is_node_bound }).clone())
    }
}

/// Gives a blank store an id, but never where a PV expects one.
async fn accept(controller: &Controller, store: &Store, location: &str) -> Result<String> {
    let pvs = controller.live.pvs(&format!("{LOCATION_LABEL}={location}"), |_| true).await?;
    let expected: Vec<String> = pvs.into_iter().filter_map(|pv| Some(pv.record.ok()?.store)).collect();
    match (store.id().await?, expected.first()) {
        (Some(id), None) => Ok(id),
        (Some(id), _) if expected.contains(&id) => Ok(id),
        (_, Some(expected)) => Err(wrong_store(store, expected, "and their finalizers")),
        (None, None) => {
            store.initialise().await?;
            store.id().await?.ok_or_else(|| Kind::Retry.error(format!("{} lost its new id", store.name())))
        }
    }
}

fn wrong_store(store: &Store, expected: &str, last_step: &str) -> Error {
    Kind::Retry.error(format!(
        "{} does not hold store {expected}, as it should: mount it again. If it is lost for good, delete its PVs \
         {last_step}",
        store.name()
    ))
}

async fn cluster_uid(controller: &Controller) -> Result<String> {
    let namespaces = Api::<Namespace>::all(controller.live.client.clone());
    let namespace = ask("read the UID of kube-system, which names the cluster", namespaces.get("kube-system")).await?;
    namespace.metadata.uid.ok_or_else(|| Kind::Retry.error("kube-system has no UID: set clusterID in the config"))
}
