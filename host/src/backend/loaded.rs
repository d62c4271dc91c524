//! A config entry together with its plugin and its store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wharfinger_storage::config::grants::DirsGrant;
use wharfinger_storage::config::{BackendConfig, Settings};
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::node::NodeInfo;
use wharfinger_storage::model::size;
use wharfinger_storage::{Features, LockedVolume, StoreHandle};

use crate::capabilities::{Call, Operation, SizeRange};
use crate::runtime::{Outcome, Plugin};

/// By [`BackendConfig::key`].
pub type Backends = BTreeMap<String, Arc<Backend>>;

/// Never changes: a reload makes a new one, and work under way finishes with the old.
pub struct Backend {
    pub config: Arc<BackendConfig>,
    pub settings: Settings,
    /// Or why there is none. `pending` while it is being compiled.
    pub plugin: Result<Arc<Plugin>>,
    pub store: Option<StoreHandle>,
}

impl Backend {
    pub fn features(&self) -> Features {
        self.store.as_ref().map(|store| store.features(&self.config.grants)).unwrap_or_default()
    }

    pub fn scope(&self) -> Scope {
        let description = self.plugin.as_ref().ok().map(|plugin| &plugin.description);
        let may_use_nfs = description.is_none_or(|plugin| plugin.grants.iter().any(|grant| grant.name == "nfs"));
        match self.config.scope {
            _ if self.config.grants.is_tied_to_node() => Scope::Node,
            Some(scope) => scope,
            // Also before the plugin has loaded, when a host must not take itself for the only one.
            None if self.features().is_forwarded() => Scope::Cluster,
            None if may_use_nfs && self.config.grants.nas().is_some() => Scope::Cluster,
            None => description.map_or(Scope::Node, |plugin| plugin.scope),
        }
    }

    /// The plugin, if the config grants it all that it needs.
    pub fn equipped(&self) -> Result<&Arc<Plugin>> {
        let plugin = self.plugin.as_ref().map_err(Clone::clone)?;
        let BackendConfig { name, grants, .. } = &*self.config;
        match plugin.description.grants.iter().find(|grant| grant.required && !grants.has(&grant.name)) {
            Some(lack) => Err(Error::ungranted(name, &lack.name, &lack.example)),
            None => Ok(plugin),
        }
    }

    pub fn store(&self) -> Result<&StoreHandle> {
        match &self.store {
            Some(store) => Ok(store),
            None => self.equipped().and(Err(Error::ungranted(&self.config.name, "dirs", DirsGrant::EXAMPLE))),
        }
    }

    /// Calls the plugin for a held volume. Long work that it asks for is done outside its deadline,
    /// and then it is called again.
    pub async fn call(
        &self,
        locked: &mut LockedVolume,
        operation: Operation,
        size: Option<SizeRange>,
        node_info: NodeInfo,
    ) -> Result<Outcome> {
        // A copy may need zeroing or a filesystem check after it.
        for _ in 0..3 {
            let result = self.call_once(locked, operation, size, node_info.clone()).await;
            let is_pending = result.as_ref().is_err_and(|error| error.kind == Kind::Pending);
            if !is_pending || !locked.lend(Duration::from_hours(24), |mut volume| volume.do_long_job()).await? {
                return result;
            }
        }
        self.call_once(locked, operation, size, node_info).await
    }

    /// Also checks the size that the plugin reports.
    async fn call_once(
        &self,
        locked: &mut LockedVolume,
        operation: Operation,
        size: Option<SizeRange>,
        node_info: NodeInfo,
    ) -> Result<Outcome> {
        // Lets the plugin's own deadline speak first. Past this, a host call hangs.
        const SLACK: Duration = Duration::from_secs(2);
        let (plugin, limits, scope) = (self.equipped()?.clone(), self.config.limits, self.scope());
        let deadline = Instant::now() + limits.timeout;
        locked
            .lend(limits.timeout + SLACK, move |volume| {
                let call = Call::new(scope, node_info, volume, operation, size, deadline)?;
                let SizeRange { least, most } = call.size;
                let outcome = plugin.code.call(call)?;
                if operation == Operation::Delete || (least..=most.unwrap_or(size::MAX)).contains(&outcome.bytes) {
                    return Ok(outcome);
                }
                let (got, asked) = (size::format(outcome.bytes), size::format(least));
                let limit = most.map(|most| format!(" and at most {}", size::format(most))).unwrap_or_default();
                Err(Kind::Failed
                    .error(format!("the plugin gave a size of {got}, where the claim needs {asked}{limit}")))
            })
            .await
    }
}
