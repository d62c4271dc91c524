//! The config file, read once into types.

mod backend;
mod field;
mod files;
pub mod grants;
mod kubelet;
mod moves;
mod patterns;
mod problem;
mod pull;
mod runtime;
pub mod shown;
pub mod templates;
#[cfg(test)]
mod tests;
mod yaml;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

pub use self::backend::{BackendConfig, Limits};
use self::field::Field;
use self::files::Files;
pub use self::files::{OWN_ROOT, read_capped};
pub use self::kubelet::{KubeletConfig, KubeletRoot};
pub use self::moves::MovesConfig;
pub use self::problem::Problem;
pub use self::pull::{Authorities, Pull};
pub use self::runtime::RuntimeConfig;
use crate::model::class_match::is_ambiguous;

pub const MAX_BYTES: u64 = 256 << 10;
const MAX_BACKENDS: usize = 64;
const MAX_PLUGIN_FOLDERS: usize = 64;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub plugins: Arc<[PathBuf]>,
    pub runtime: RuntimeConfig,
    pub grow_attached: bool,
    pub kubelet: KubeletConfig,
    pub settings: Settings,
    pub backends: Vec<BackendConfig>,
    /// Those that were read, each by its path below the folder that [`Self::parse_with`] takes.
    pub template_files: BTreeMap<PathBuf, PathBuf>,
}

/// The keys that hold for every backend.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub cluster_id: Option<String>,
    pub resync: Duration,
    pub backoff: Backoff,
    /// `None` while they are off.
    pub moves: Option<MovesConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Config {
    /// A relative `plugins` is taken from the folder of `file`.
    pub fn parse(bytes: &[u8], file: &Path) -> Result<Self, Problem> {
        Self::parse_with(bytes, file, None)
    }

    /// A file of templates is first looked for in the folder `templates`. That of a pulled plugin is looked for in
    /// the folder there that has the name of its backend.
    pub fn parse_with(bytes: &[u8], file: &Path, templates: Option<&Path>) -> Result<Self, Problem> {
        let document = yaml::parse_bytes(bytes)?;
        let patterns = RefCell::default();
        let top = Field::top(&document, &patterns);
        let section = top.section(&[
            "plugins",
            "backends",
            "clusterID",
            "resync",
            "backoff",
            "growAttached",
            "kubeletRoot",
            "remoteDrivers",
            "runtime",
            "moves",
        ])?;

        let plugins = section.optional("plugins", read_folders)?;
        let mut files = Files::new(file, templates);
        files.cache = files.locate(RuntimeConfig::cache_folder(section.get("runtime"))?);
        let plugins = plugins.map_or_else(default_folders, |folders| folders.into_iter().map(PathBuf::from).collect());
        let plugins: Arc<[PathBuf]> = plugins.into_iter().map(|folder| files.locate(folder)).collect();
        files.plugins = plugins.clone();

        let entries = section.require("backends", "{}")?;
        let mut backends = Vec::new();
        for (name, field) in entries.entries()? {
            if backends.len() == MAX_BACKENDS {
                return Err(field.problem(format!("one host serves at most {MAX_BACKENDS} backends")));
            }
            let backend = BackendConfig::read(name, &field, &files)?;
            check_against_others(&backend, &backends, &plugins).map_err(|message| backend.problem(message))?;
            backends.push(backend);
        }
        introduce_siblings(&mut backends);
        let mut runtime = RuntimeConfig::read(section.get("runtime"), &backends)?;
        runtime.cache = runtime.cache.map(|folder| files.locate(folder));
        if let Some(pulled) = backends.iter().find(|backend| backend.pull.is_some() && runtime.cache.is_none()) {
            return Err(
                pulled.problem("a grant reaches the folder in which pulled plugins are kept: set runtime.cache")
            );
        }

        let is_id = |id: &str| {
            (1..=63).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let settings = Settings {
            cluster_id: section.optional("clusterID", |id| id.matching(is_id, "up to 63 letters, digits and `-_.`"))?,
            resync: section.optional("resync", Field::duration)?.unwrap_or(Duration::from_secs(60)),
            backoff: section.optional("backoff", Backoff::read)?.unwrap_or_default(),
            moves: section.optional("moves", MovesConfig::read)?.flatten(),
        };
        let grow_attached = section.optional("growAttached", Field::flag)?.unwrap_or(false);
        let kubelet = KubeletConfig::read(&section)?;
        Ok(Self { plugins, runtime, grow_attached, kubelet, settings, backends, template_files: files.read.take() })
    }

    /// With defaults filled in and secrets hidden. A key that is not set, and has no default, is left out.
    pub fn shown(&self) -> Value {
        let Self { plugins, runtime, grow_attached, kubelet, settings, backends, template_files: _ } = self;
        let KubeletConfig { root, remote_drivers } = kubelet;
        let kubelet_root = match root {
            KubeletRoot::Usual => None,
            KubeletRoot::At(path) => Some(path.as_str()),
            KubeletRoot::None => Some("none"),
        };
        let Settings { cluster_id, resync, backoff: Backoff { initial, max }, moves } = settings;
        shown::without_nulls(json!({
            "plugins": plugins.iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>(),
            "runtime": shown::runtime(runtime),
            "growAttached": grow_attached,
            "kubeletRoot": kubelet_root,
            "remoteDrivers": (!remote_drivers.is_empty()).then_some(remote_drivers),
            "clusterID": cluster_id,
            "resync": shown::time(*resync),
            "backoff": { "initial": shown::time(*initial), "max": shown::time(*max) },
            "moves": moves.map(|MovesConfig { address, port }| json!({ "address": address, "port": port })),
            "backends": backends.iter().map(|entry| (entry.name.clone(), shown::backend(entry))).collect::<Map<_, _>>(),
        }))
    }
}

/// One YAML value, read as the config would be.
pub fn parse_as_json(text: &str) -> Result<Value, Problem> {
    Field::top(&yaml::parse_bytes(text.as_bytes())?, &RefCell::default()).json()
}

fn read_folders(field: &Field) -> Result<Vec<String>, Problem> {
    let folders = field.list(|text| (1..=MAX_PATH_BYTES).contains(&text.len()), "a folder")?;
    if folders.len() > MAX_PLUGIN_FOLDERS {
        return Err(field.problem(format!("has more than {MAX_PLUGIN_FOLDERS} folders")));
    }
    Ok(folders)
}

/// The backends of one provisioner share one list.
fn introduce_siblings(backends: &mut [BackendConfig]) {
    let mut families: HashMap<String, Arc<Vec<_>>> = HashMap::new();
    for backend in &*backends {
        let family = families.entry(backend.provisioner.clone()).or_default();
        Arc::make_mut(family).push((backend.name.clone(), backend.class_match.when.clone()));
    }
    for backend in backends {
        backend.siblings = families[&backend.provisioner].clone();
    }
}

/// The operator's, then the one that was installed with this program.
fn default_folders() -> Vec<PathBuf> {
    let program = std::env::current_exe().ok();
    let installed = program.as_deref().and_then(|program| program.ancestors().nth(2));
    let installed = installed.map(|prefix| prefix.join("lib/wharfinger/plugins"));
    ["/var/lib/wharfinger/plugins".into()].into_iter().chain(installed).collect()
}

fn check_against_others(backend: &BackendConfig, others: &[BackendConfig], plugins: &[PathBuf]) -> Result<(), String> {
    let competes = |other: &&BackendConfig| {
        let has_driver = other.grants.csi.is_some() || backend.grants.csi.is_some();
        other.provisioner == backend.provisioner
            && (has_driver || is_ambiguous(&other.class_match.when, &backend.class_match.when))
    };
    if let Some(other) = others.iter().find(competes) {
        return Err(format!(
            "backend {} serves {} too: give each its own `provisioner`, or a `when` that tells their classes apart",
            other.name, other.provisioner
        ));
    }
    let differs = |other: &&BackendConfig| {
        other.provisioner == backend.provisioner && other.is_csi_driver != backend.is_csi_driver
    };
    if let Some(other) = others.iter().find(differs) {
        return Err(format!(
            "backend {} has the same provisioner: set `csiDriver` for both, or for neither",
            other.name
        ));
    }
    let root_of = |backend: &BackendConfig| backend.grants.root().map(PathBuf::from);
    let Some(root) = root_of(backend) else { return Ok(()) };
    if plugins.iter().any(|folder| folder.starts_with(&root)) {
        return Err("the plugin folder lies in its root, where a tenant could reach it: move one of them".into());
    }
    let exports_otherwise = |other: &&BackendConfig| {
        let is_state = other.grants.commands.is_some() && backend.grants.commands.is_some();
        root_of(other).as_ref() == Some(&root) && other.grants.nfs != backend.grants.nfs && !is_state
    };
    if let Some(other) = others.iter().find(exports_otherwise) {
        return Err(format!(
            "it has the root of {}, but not the same `nfs` grant: give it a root of its own",
            other.name
        ));
    }
    let nests = |other: PathBuf| other != root && (other.starts_with(&root) || root.starts_with(&other));
    match others.iter().find(|other| root_of(other).is_some_and(nests)) {
        Some(other) => Err(format!("its root and that of {} lie one in the other: set them side by side", other.name)),
        None => Ok(()),
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self { initial: Duration::from_millis(250), max: Duration::from_secs(30) }
    }
}

impl Backoff {
    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["initial", "max"])?;
        let max = section.optional("max", Field::duration)?.unwrap_or(Self::default().max);
        let initial = section.optional("initial", Field::duration)?.unwrap_or(Self::default().initial.min(max));
        if initial > max {
            return Err(field.problem("`initial` is longer than `max`: lower it, or raise `max`"));
        }
        Ok(Self { initial, max })
    }

    /// The wait after this many failures in a row.
    pub fn after(&self, failures: u32) -> Duration {
        self.initial.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max)
    }
}
