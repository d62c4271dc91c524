//! One backend's plugin file over time, and which version of it serves.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::task::JoinHandle;
use tracing::{error, info, warn};
use wharfinger_storage::StoreHandle;
use wharfinger_storage::cluster::Cluster;
use wharfinger_storage::config::{BackendConfig, Backoff, Limits, RuntimeConfig, Settings};
use wharfinger_storage::model::error::{Error, IoResult, Kind, Result};

use crate::backend::loaded::{Backend, load_plugin};
use crate::runtime::{Engine, Plugin};

/// For a load that failed through no fault of the file.
const BACKOFF: Backoff = Backoff { initial: Duration::from_secs(2), max: Duration::from_mins(10) };

/// All that decides what a load gives.
#[derive(Clone, PartialEq)]
struct Version {
    path: PathBuf,
    pins: Vec<String>,
    limits: Limits,
    runtime: RuntimeConfig,
    /// Of the file behind any symlinks: device, inode, length and change time. `None` if there is no file.
    stamp: Option<(u64, u64, u64, i64, i64)>,
}

impl Version {
    fn of(entry: &BackendConfig, runtime: &RuntimeConfig) -> Self {
        let path = entry.plugin();
        let stamp = match std::fs::metadata(&path).if_found() {
            Ok(found) => found.map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())),
            // Not absent: let the load say what is wrong.
            Err(_) => Some(Default::default()),
        };
        Self { path, pins: entry.pins.clone(), limits: entry.limits, runtime: runtime.clone(), stamp }
    }
}

pub struct Slot {
    last_seen: Option<Version>,
    attempted: Option<Version>,
    loading: Option<JoinHandle<Result<Plugin>>>,
    /// Of the attempted version.
    failures: u32,
    retry_at: Option<Instant>,
    /// The last plugin that loaded, or why there is none.
    plugin: Result<Arc<Plugin>>,
    serving: Option<Arc<Backend>>,
    /// The last reported fault of the entry's file of templates, or of its defaults.
    complaint: Option<String>,
    /// Why the attempted version did not take the place of `plugin`.
    refusal: Option<String>,
}

impl Default for Slot {
    fn default() -> Self {
        Self {
            last_seen: None,
            attempted: None,
            loading: None,
            failures: 0,
            retry_at: None,
            plugin: compiling(),
            serving: None,
            complaint: None,
            refusal: None,
        }
    }
}

fn compiling() -> Result<Arc<Plugin>> {
    Err(Kind::Pending.error("the plugin is being compiled"))
}

fn fits_pin(plugin: &Plugin, entry: &BackendConfig) -> bool {
    entry.pins.is_empty() || entry.pins.contains(&plugin.digest)
}

fn is_still_trusted(old: &BackendConfig, new: &BackendConfig) -> bool {
    let Some(pull) = &new.pull else { return true };
    old.plugin() == new.plugin() || old.pull.as_ref().is_some_and(|earlier| pull.trusts_all_that(earlier))
}

/// Whether an earlier version of the backend may serve on under this entry.
fn is_still_good(old: &Backend, entry: &BackendConfig) -> bool {
    let (pins, old_pins) = (&entry.templates_pins, &old.config.templates_pins);
    old.plugin.as_ref().is_ok_and(|plugin| fits_pin(plugin, entry))
        && is_still_trusted(&old.config, entry)
        && (pins.is_empty() || (!old_pins.is_empty() && old_pins.iter().all(|pin| pins.contains(pin))))
}

impl Slot {
    /// Returns the same `Arc` for as long as nothing changes.
    pub fn refresh(
        &mut self,
        engine: &Engine,
        entry: &BackendConfig,
        settings: &Settings,
        file: &Path,
        cluster: &Arc<dyn Cluster>,
    ) -> Arc<Backend> {
        if self.serving.as_ref().is_some_and(|old| !is_still_trusted(&old.config, entry)) {
            self.forget_plugin();
        }
        self.finish_load(entry);
        self.start_load(engine, entry);
        let mut plugin = self.plugin.clone();

        // A pulled plugin and its templates change in one step.
        let is_tried =
            self.loading.is_none() && self.attempted.as_ref().is_some_and(|tried| tried.path == entry.plugin());
        let is_between_versions = entry.pull.is_some() && !is_tried;
        if let Some(old) = self.serving.as_ref().filter(|old| is_between_versions && is_still_good(old, entry)) {
            return old.clone();
        }

        let complaint = plugin.as_ref().ok().and_then(|plugin| entry.check_defaults(&plugin.description).err());
        let complaint = entry.unread.clone().or(complaint).map(|problem| problem.in_file(file));
        if let Some(complaint) = complaint.as_ref().filter(|new| self.complaint.as_ref() != Some(new)) {
            error!("{complaint}. The backend's last good version keeps serving, if it had one that fits its pins");
        }
        self.complaint = complaint;
        if let Some(complaint) = &self.complaint {
            match self.serving.as_ref().filter(|old| is_still_good(old, entry)) {
                Some(last_good) => return last_good.clone(),
                None => plugin = Err(Kind::Invalid.error(complaint)),
            }
        }
        self.serve(entry, settings, plugin, cluster)
    }

    /// For a backend whose plugin has not been pulled.
    pub fn wait(
        &mut self,
        entry: &BackendConfig,
        settings: &Settings,
        cause: Error,
        cluster: &Arc<dyn Cluster>,
    ) -> Arc<Backend> {
        self.forget_plugin();
        self.serve(entry, settings, Err(cause), cluster)
    }

    /// Whether its file, as it was last seen, has been tried.
    pub fn is_settled(&self) -> bool {
        self.loading.is_none() && self.last_seen == self.attempted
    }

    /// Why what serves is not what the config asks for.
    pub fn setback(&self) -> Option<&String> {
        self.refusal.as_ref().or(self.complaint.as_ref())
    }

    fn forget_plugin(&mut self) {
        *self = Self { serving: self.serving.take(), ..Self::default() };
    }

    fn serve(
        &mut self,
        entry: &BackendConfig,
        settings: &Settings,
        plugin: Result<Arc<Plugin>>,
        cluster: &Arc<dyn Cluster>,
    ) -> Arc<Backend> {
        let digest = |plugin: &Result<Arc<Plugin>>| plugin.clone().map(|plugin| plugin.digest.clone());
        let is_current = |old: &&Arc<Backend>| {
            *old.config == *entry && old.settings == *settings && digest(&old.plugin) == digest(&plugin)
        };
        if let Some(current) = self.serving.as_ref().filter(is_current) {
            return current.clone();
        }
        // The old store knows how many of its threads hang.
        let (old_store, store) = (
            self.serving.take().and_then(|old| old.store.clone()),
            StoreHandle::granted(&entry.grants, cluster.clone()),
        );
        let store = if old_store == store { old_store } else { store };
        let backend = Backend { config: Arc::new(entry.clone()), settings: settings.clone(), plugin, store };
        self.serving.insert(Arc::new(backend)).clone()
    }

    fn start_load(&mut self, engine: &Engine, entry: &BackendConfig) {
        // A new pin disowns the version that it does not match, even before another one is there.
        if self.plugin.as_ref().is_ok_and(|plugin| !fits_pin(plugin, entry)) {
            self.plugin = compiling();
        }
        let version = Version::of(entry, engine.config());
        let is_still = self.last_seen.replace(version.clone()).is_none_or(|last| last == version);
        let is_new = self.attempted.as_ref() != Some(&version);
        let is_due = is_new || self.retry_at.is_some_and(|time| time <= Instant::now());
        if !is_still || self.loading.is_some() || !is_due {
            return;
        }
        self.retry_at = None;
        if is_new {
            self.failures = 0;
        }
        if version.stamp.is_some() {
            if self.plugin.is_err() && is_new {
                self.plugin = compiling();
            }
            let (engine, entry) = (engine.clone(), entry.clone());
            self.loading = Some(tokio::task::spawn_blocking(move || load_plugin(&engine, &entry)));
        } else {
            let problem =
                format!("backend {} waits for its plugin: put it at {}", entry.name, entry.plugin().display());
            warn!("{problem}");
            self.plugin = Err(Kind::Invalid.error(problem));
        }
        self.attempted = Some(version);
    }

    fn finish_load(&mut self, entry: &BackendConfig) {
        let Some(loaded) = self.loading.as_mut().and_then(FutureExt::now_or_never) else { return };
        self.loading = None;
        let backend = &entry.name;
        let crashed = |crash| Err(Kind::Invalid.error(format!("cannot load {}: {crash}", entry.plugin().display())));
        let loaded = loaded.unwrap_or_else(crashed);
        if loaded.as_ref().is_err_and(|error| !error.kind.is_final()) {
            self.failures += 1;
            self.retry_at = Some(Instant::now() + BACKOFF.after(self.failures));
        }
        self.refusal = loaded.as_ref().err().map(|error| error.message.clone());
        match loaded {
            Ok(plugin) => {
                let (name, version, sha256) = (&plugin.description.name, &plugin.description.version, &plugin.digest);
                info!(backend, name, version, sha256, "loaded a plugin");
                self.plugin = Ok(Arc::new(plugin));
            }
            Err(problem) if self.plugin.is_ok() => error!(backend, "{problem}. The last good version keeps serving"),
            Err(problem) => {
                error!(backend, "{problem}");
                self.plugin = Err(Kind::Invalid.error(problem.message));
            }
        }
    }
}
