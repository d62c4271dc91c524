//! Makes sure that a backend's store is the one that its volumes lie in, and not a bare mount point.

use tokio::sync::OnceCell;
use wharfinger_storage::StoreHandle;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::text::sha256;

use super::api::KubeApi;
use super::objects::LOCATION_LABEL;
use crate::backend::Backend;

/// A store that may be worked in.
#[derive(Clone, PartialEq)]
pub struct VerifiedStore {
    pub handle: StoreHandle,
    pub ids: Vec<String>,
    pub cluster: String,
    /// The value of [`LOCATION_LABEL`].
    pub location: String,
    pub is_node_bound: bool,
}

/// Remembers the store that it has accepted, and from then on accepts no other at that location.
#[derive(Default)]
pub struct StoreVerifier {
    accepted: Option<VerifiedStore>,
    is_confirmed: bool,
    cluster_uid: OnceCell<String>,
}

impl StoreVerifier {
    /// `found` is what a health check of the store gave.
    pub async fn verify(
        &mut self,
        kube: &KubeApi,
        node: &str,
        backend: &Backend,
        handle: &StoreHandle,
        found: Result<Vec<String>>,
    ) -> Result<VerifiedStore> {
        let (is_node_bound, location) = (is_node_bound(backend), location(node, backend, handle));
        let found = found?;
        let earlier = self.accepted.as_ref().filter(|store| store.location == location);
        // Until a PV names it, a shared store may yet turn out to be this node's bare mount point.
        let is_settled = is_node_bound || self.is_confirmed;
        let ids = match earlier {
            _ if !backend.features().can_be_mistaken => found,
            Some(store) if is_settled && found == store.ids => found,
            Some(store) if is_settled || found.is_empty() => {
                return Err(wrong_store(handle, &store.ids.concat(), "and restart the host"));
            }
            _ => vec![self.accept(kube, handle, &location, found.into_iter().next()).await?],
        };
        let cluster = match &backend.settings.cluster_id {
            Some(id) => id.clone(),
            None => self.cluster_uid.get_or_try_init(|| kube.cluster_uid()).await?.clone(),
        };
        Ok(self
            .accepted
            .insert(VerifiedStore { handle: handle.clone(), ids, cluster, location, is_node_bound })
            .clone())
    }

    /// The API server may now be another cluster's.
    pub fn forget_cluster(&mut self) {
        self.cluster_uid.take();
    }

    /// Gives a blank root an id, but never where a PV expects one.
    async fn accept(
        &mut self,
        kube: &KubeApi,
        handle: &StoreHandle,
        location: &str,
        found: Option<String>,
    ) -> Result<String> {
        let pvs = kube.pvs(&format!("{LOCATION_LABEL}={location}"), |_| true).await?;
        let expected: Vec<String> = pvs.into_iter().filter_map(|pv| Some(pv.record.ok()?.store)).collect();
        self.is_confirmed = found.as_ref().is_some_and(|id| expected.contains(id));
        match (found, expected.first()) {
            (Some(id), None) => Ok(id),
            (Some(id), _) if self.is_confirmed => Ok(id),
            (_, Some(expected)) => Err(wrong_store(handle, expected, "and their finalizers")),
            (None, None) => handle.initialise().await,
        }
    }
}

/// Whether no other node reaches the backend's store.
pub fn is_node_bound(backend: &Backend) -> bool {
    backend.config.grants.nas().is_none() && backend.scope() == Scope::Node
}

/// The value of [`LOCATION_LABEL`].
fn location(node: &str, backend: &Backend, handle: &StoreHandle) -> String {
    let nas = backend.config.grants.nas().map(|(server, path)| format!("nfs {server}:{path}"));
    let reach = if is_node_bound(backend) { node } else { &backend.config.provisioner };
    sha256(nas.unwrap_or_else(|| format!("{reach} {}", handle.name())))[..32].into()
}

fn wrong_store(handle: &StoreHandle, expected: &str, last_step: &str) -> Error {
    Kind::Retry.error(format!(
        "{} does not hold store {expected}, as it should: mount it again. If it is lost for good, delete its PVs \
         {last_step}",
        handle.name()
    ))
}
