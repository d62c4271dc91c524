//! A config entry together with its plugin and its store.

use std::collections::BTreeMap;
use std::sync::Arc;

use wharfinger_storage::config::grants::DirsGrant;
use wharfinger_storage::config::{BackendConfig, Settings};
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::{Features, StoreHandle};

use wharfinger_storage::model::text::clip;

use super::declared;
use crate::registry::artifact;
use crate::runtime::{Engine, Plugin};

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

    /// Node scope while it is not [known](Self::known_scope).
    pub fn scope(&self) -> Scope {
        self.known_scope().unwrap_or(Scope::Node)
    }

    /// Fails if only the plugin can say, and that is not loaded. A PV records its scope for life, so none is written
    /// on a guess.
    pub fn known_scope(&self) -> Result<Scope> {
        let grants = &self.config.grants;
        if grants.is_tied_to_node() {
            return Ok(Scope::Node);
        }
        if grants.remote.is_some() {
            return Ok(Scope::Cluster);
        }
        if let Some(scope) = self.config.scope {
            return Ok(scope);
        }
        // Also before the plugin has loaded, when a host must not take itself for the only one.
        let plugin = self.plugin.as_ref().map(|plugin| &plugin.description);
        let may_use_nfs = plugin.ok().is_none_or(|plugin| plugin.grants.iter().any(|grant| grant.name == "nfs"));
        if self.features().is_forwarded() || (may_use_nfs && grants.nas().is_some()) {
            return Ok(Scope::Cluster);
        }
        plugin.map(|plugin| plugin.scope).map_err(Clone::clone)
    }

    /// The plugin, if the config grants it all that it needs.
    pub fn equipped(&self) -> Result<&Arc<Plugin>> {
        let BackendConfig { name, grants, unread, .. } = &*self.config;
        // A plugin that has not been pulled has brought no templates either.
        if let Some(problem) = unread.as_ref().filter(|_| self.config.pull.is_none() || self.plugin.is_ok()) {
            return Err(Kind::Invalid.error(problem.without_line()));
        }
        let plugin = self.plugin.as_ref().map_err(Clone::clone)?;
        let lacking = plugin.description.grants.iter().filter(|grant| grant.required && !grants.has(&grant.name));
        let lacking: Vec<_> = lacking.map(|grant| (&*grant.name, &*grant.example)).collect();
        if !lacking.is_empty() {
            return Err(lacks(name, &lacking));
        }
        let Some(templates) = grants.templates() else { return Ok(plugin) };
        match declared::mismatches(&plugin.description, templates).as_slice() {
            [] => Ok(plugin),
            fixes => Err(Kind::Denied.error(format!(
                "backend {name} lacks templates that its plugin needs. Under backends.{name}.grants.{}: {}",
                templates.grant(),
                fixes.join("; ")
            ))),
        }
    }

    pub fn store(&self) -> Result<&StoreHandle> {
        match &self.store {
            Some(store) => Ok(store),
            None => self.equipped().and(Err(lacks(&self.config.name, &[("dirs", DirsGrant::EXAMPLE)]))),
        }
    }
}

/// An entry's own plugin. Blocks, and needs a tokio runtime.
pub fn load_plugin(engine: &Engine, entry: &BackendConfig) -> Result<Plugin> {
    let (file, mut pins) = (entry.plugin(), entry.pins.clone());
    if let Some(folder) = file.parent().filter(|_| entry.pull.is_some()) {
        let digest = artifact::check_whole(folder, &folder.file_name().unwrap_or_default().to_string_lossy())?;
        // The bytes that were signed are the bytes that are compiled.
        if pins.is_empty() || pins.contains(&digest) {
            pins = vec![digest];
        }
    }
    Plugin::load(engine, &file, &pins, entry.limits)
}

/// Each grant comes with an example. The names go first, since a long message is cut.
fn lacks(backend: &str, grants: &[(&str, &str)]) -> Error {
    let names: Vec<String> = grants.iter().map(|(name, _)| format!("`{name}`")).collect();
    let entries: Vec<String> = grants.iter().map(|(name, example)| format!("{name}: {}", clip(example, 512))).collect();
    Kind::Denied.error(format!(
        "backend {backend} is not granted {}, which its plugin needs. Add to the config, under \
         backends.{backend}.grants: {}",
        names.join(", "),
        entries.join(", and ")
    ))
}
