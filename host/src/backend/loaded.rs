//! A config entry together with its plugin and its store.

use std::collections::BTreeMap;
use std::sync::Arc;

use wharfinger_storage::config::grants::DirsGrant;
use wharfinger_storage::config::{BackendConfig, Settings};
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Error, Result};
use wharfinger_storage::{Features, StoreHandle};

use crate::runtime::Plugin;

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
}
