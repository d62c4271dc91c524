//! Follows the config file, the plugin folder and the registries, and publishes the backends that they add up to.
//!
//! It polls, since that treats a copy, a rename and kubelet's symlink swap alike, on any filesystem.

mod pulled_versions;
mod puller;
mod slot;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::{error, info};
use wharfinger_storage::cluster::Cluster;
use wharfinger_storage::config::{self, Config, KubeletRoot, Pull};
use wharfinger_storage::model::text::clip;

use self::puller::{PullContext, Puller};
use self::slot::Slot;
use crate::backend::loaded::Backends;
use crate::runtime::Engine;

const POLL: Duration = Duration::from_millis(250);
/// While nothing changes or loads.
const IDLE_POLL: Duration = Duration::from_secs(1);

/// What the host is to do.
#[derive(Clone)]
pub struct Plan {
    pub backends: Backends,
    pub grow_attached: bool,
    /// The CSI drivers that it is on this node.
    pub drivers: BTreeSet<String>,
    pub kubelet_root: KubeletRoot,
    pub resync: Duration,
}

impl PartialEq for Plan {
    fn eq(&self, other: &Self) -> bool {
        let same_backends = self.backends.values().map(Arc::as_ptr).eq(other.backends.values().map(Arc::as_ptr));
        same_backends
            && self.grow_attached == other.grow_attached
            && self.drivers == other.drivers
            && self.kubelet_root == other.kubelet_root
    }
}

type Contents = Result<Vec<u8>, String>;

/// All that a config is read from.
#[derive(Clone, PartialEq)]
struct Sources {
    config: Contents,
    /// For each file of templates: its inode, length and change time.
    /// A pulled plugin counts as one, since its templates change with it.
    templates: BTreeMap<PathBuf, (u64, u64, i64, i64)>,
}

pub struct Catalog {
    engine: Engine,
    file: PathBuf,
    node: String,
    config: Config,
    /// What `config` was read from.
    text: Arc<[u8]>,
    applied: Sources,
    last_read: Sources,
    slots: BTreeMap<String, Slot>,
    pullers: BTreeMap<String, Puller>,
    unused: BTreeSet<PathBuf>,
}

impl Catalog {
    pub fn read_config(file: &Path) -> Result<Config, String> {
        parse(&read(file), file)
    }

    /// With the files of templates that are in this folder, where it has them.
    pub fn read_config_with(file: &Path, templates: &Path) -> Result<Config, String> {
        Config::parse_with(&read(file)?, file, Some(templates)).map_err(|problem| problem.in_file(file))
    }

    pub fn open(file: &Path, node: &str) -> Result<Self, String> {
        let contents = read(file);
        let config = parse(&contents, file)?;
        // A file of templates may have changed since, so a config that has one is read once more.
        let sources = Sources { config: contents, templates: BTreeMap::new() };
        Ok(Self {
            engine: Engine::for_host(&config.runtime).map_err(|error| format!("cannot start wasmtime: {error:#}"))?,
            config,
            text: sources.config.clone()?.into(),
            file: file.into(),
            node: node.into(),
            applied: sources.clone(),
            last_read: sources,
            slots: BTreeMap::new(),
            pullers: BTreeMap::new(),
            unused: BTreeSet::new(),
        })
    }

    /// Polls on a thread of its own, for as long as anyone listens.
    pub fn follow(mut self, cluster: Arc<dyn Cluster>) -> std::io::Result<watch::Receiver<Plan>> {
        let (sender, receiver) = watch::channel(self.poll(&cluster));
        let runtime = tokio::runtime::Handle::current();
        std::thread::Builder::new().name("catalog".into()).spawn(move || {
            let _runtime = runtime.enter();
            while !sender.is_closed() {
                std::thread::sleep(if self.is_settled() { IDLE_POLL } else { POLL });
                let new = self.poll(&cluster);
                sender.send_if_modified(|old| std::mem::replace(old, new) != *old);
            }
        })?;
        Ok(receiver)
    }

    fn is_settled(&self) -> bool {
        self.last_read == self.applied
            && self.slots.values().all(Slot::is_settled)
            && !self.pullers.values().any(Puller::is_running)
    }

    fn poll(&mut self, cluster: &Arc<dyn Cluster>) -> Plan {
        self.reload_config();
        self.list_unused_plugins();
        self.tend_pullers(cluster);
        let mut backends = Backends::new();
        let mut old_slots = std::mem::take(&mut self.slots);
        for entry in &self.config.backends {
            if !entry.runs_on(&self.node) {
                continue;
            }
            let mut slot = old_slots.remove(&entry.name).unwrap_or_default();
            let backend = match self.pullers.get(&entry.name).and_then(Puller::absence) {
                Some(cause) => slot.wait(entry, &self.config.settings, cause, cluster),
                None => slot.refresh(&self.engine, entry, &self.config.settings, &self.file, cluster),
            };
            if let Ok(plugin) = &backend.plugin {
                let of_pull = self.pullers.get(&entry.name).and_then(|puller| Some(&puller.problem.as_ref()?.message));
                plugin.setback.send_replace(of_pull.or(slot.setback()).map(|cause| clip(cause, 400)));
            }
            backends.insert(backend.config.key(), backend);
            self.slots.insert(entry.name.clone(), slot);
        }
        Plan {
            backends,
            grow_attached: self.config.grow_attached,
            drivers: self.config.kubelet.drivers(&self.config.backends),
            kubelet_root: self.config.kubelet.root.clone(),
            resync: self.config.settings.resync,
        }
    }

    fn tend_pullers(&mut self, cluster: &Arc<dyn Cluster>) {
        let (mut old, runtime) = (std::mem::take(&mut self.pullers), &self.config.runtime);
        for entry in self.config.backends.iter().filter(|entry| entry.runs_on(&self.node)) {
            let Some(pull) = &entry.pull else { continue };
            let same = old.remove(&entry.name).filter(|puller| puller.is_for(entry, runtime));
            let mut puller = same.unwrap_or_else(|| Puller::new(entry, pull, runtime));
            puller.finish();
            self.pullers.insert(entry.name.clone(), puller);
        }
        let (config_file, config_text) = (self.file.clone(), self.text.clone());
        let context = PullContext { engine: self.engine.clone(), cluster: cluster.clone(), config_file, config_text };
        // One pull at a time from each registry, so that one which hangs holds up only its own plugins.
        let running = self.pullers.values().filter(|puller| puller.is_running());
        let mut busy: BTreeSet<String> = running.map(|puller| puller.registry().into()).collect();
        let mut due: Vec<&mut Puller> = self.pullers.values_mut().filter(|puller| puller.is_due()).collect();
        due.sort_by_key(|puller| puller.due);
        for puller in due {
            if busy.insert(puller.registry().into()) {
                puller.start(&context);
            }
        }
    }

    fn reload_config(&mut self) {
        let contents = Sources { config: read(&self.file), templates: self.stamp_templates() };
        // The first half of a config may be a valid one, so wait until the file stands still.
        let is_still = std::mem::replace(&mut self.last_read, contents.clone()) == contents;
        if is_still && contents != self.applied {
            match parse(&contents.config, &self.file) {
                Ok(config) => {
                    if config != self.config || contents.config != self.applied.config {
                        info!(file = %self.file.display(), "reloaded the config");
                    }
                    self.engine.reconfigure(&config.runtime);
                    self.config = config;
                    self.text = contents.config.clone().unwrap_or_default().into();
                }
                Err(problem) => {
                    error!("{problem}. The last good config keeps serving");
                    // Its pulled plugins may have moved on.
                    if let Ok(config) = Config::parse(&self.text, &self.file) {
                        self.config = config;
                    }
                }
            }
            self.applied = contents;
        }
    }

    fn plugin_folder_files(&self) -> impl Iterator<Item = PathBuf> {
        self.config.plugins.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path())
    }

    fn stamp_templates(&self) -> BTreeMap<PathBuf, (u64, u64, i64, i64)> {
        let stamp = |file: PathBuf| {
            let found = std::fs::metadata(&file).ok()?;
            Some((file, (found.ino(), found.len(), found.ctime(), found.ctime_nsec())))
        };
        self.plugin_folder_files()
            .filter(|file| file.extension().is_some_and(|ending| ending == "yaml"))
            .chain(
                self.config
                    .backends
                    .iter()
                    .filter_map(|entry| Some(entry.pull.as_ref()?.current()?.join(Pull::PLUGIN_FILE))),
            )
            .filter_map(stamp)
            .collect()
    }

    fn list_unused_plugins(&mut self) {
        let files = self.plugin_folder_files();
        let is_unused = |file: &PathBuf| {
            file.extension().is_some_and(|extension| extension == "wasm")
                && !self
                    .config
                    .backends
                    .iter()
                    .any(|backend| backend.pull.is_none() && file.ends_with(&backend.plugin_file))
        };
        let unused: BTreeSet<PathBuf> = files.filter(is_unused).collect();
        for file in unused.difference(&self.unused) {
            info!(file = %file.display(), "this plugin has no entry under `backends`, so it is not run");
        }
        self.unused = unused;
    }
}

fn read(file: &Path) -> Contents {
    config::read_capped(file, config::MAX_BYTES).map_err(|error| format!("cannot read {}: {error}", file.display()))
}

fn parse(contents: &Contents, file: &Path) -> Result<Config, String> {
    Config::parse(contents.as_ref()?, file).map_err(|problem| problem.in_file(file))
}
