//! Makes sure that a backend's store is the one that its volumes lie in, and not a bare mount point.

use tokio::sync::OnceCell;

use super::api::Live;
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
    pub ids: Vec<String>,
    pub cluster: String,
    /// The value of [`LOCATION_LABEL`].
    pub location: String,
    pub is_node_bound: bool,
}

/// Remembers the store that it has accepted, and from then on accepts no other at that location.
#[derive(Default)]
pub struct Surveyor {
    accepted: Option<Site>,
    is_confirmed: bool,
    cluster_uid: OnceCell<String>,
}

impl Surveyor {
    /// `found` is what a survey of the store gave.
    pub async fn site(
        &mut self,
        live: &Live,
        node: &str,
        backend: &Backend,
        store: &Store,
        found: Result<Vec<String>>,
    ) -> Result<Site> {
        let nas = backend.config.grants.nas().map(|(server, path)| format!("nfs {server}:{path}"));
        let is_node_bound = nas.is_none() && backend.scope() == Scope::Node;
        let reach = if is_node_bound { node } else { &backend.config.provisioner };
        let mut location = sha256(nas.unwrap_or_else(|| format!("{reach} {}", store.name)));
        location.truncate(32);

        let found = found?;
        let earlier = self.accepted.as_ref().filter(|site| site.location == location);
        // Until a PV names it, a shared store may yet turn out to be this node's bare mount point.
        let is_settled = is_node_bound || self.is_confirmed;
        let ids = match earlier {
            _ if !store.can_be_mistaken() => found,
            Some(site) if is_settled && found == site.ids => found,
            Some(site) if is_settled || found.is_empty() => {
                return Err(wrong_store(store, &site.ids.concat(), "and restart the host"));
            }
            _ => vec![self.accept(live, store, &location, found.into_iter().next()).await?],
        };
        let cluster = match &backend.settings.cluster_id {
            Some(id) => id.clone(),
            None => self.cluster_uid.get_or_try_init(|| live.cluster_uid()).await?.clone(),
        };
        Ok(self.accepted.insert(Site { store: store.clone(), ids, cluster, location, is_node_bound }).clone())
    }

    /// Gives a blank root an id, but never where a PV expects one.
    async fn accept(&mut self, live: &Live, store: &Store, location: &str, found: Option<String>) -> Result<String> {
        let pvs = live.pvs(&format!("{LOCATION_LABEL}={location}"), |_| true).await?;
        let expected: Vec<String> = pvs.into_iter().filter_map(|pv| Some(pv.record.ok()?.store)).collect();
        self.is_confirmed = found.as_ref().is_some_and(|id| expected.contains(id));
        match (found, expected.first()) {
            (Some(id), None) => Ok(id),
            (Some(id), _) if self.is_confirmed => Ok(id),
            (_, Some(expected)) => Err(wrong_store(store, expected, "and their finalizers")),
            (None, None) => store.initialise().await,
        }
    }
}

fn wrong_store(store: &Store, expected: &str, last_step: &str) -> Error {
    Kind::Retry.error(format!(
        "{} does not hold store {expected}, as it should: mount it again. If it is lost for good, delete its PVs \
         {last_step}",
        store.name
    ))
}
