//! One entry of `backends`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::field::Field;
use super::files::{Files, find_in};
use super::grants::Grants;
use super::problem::{Origin, Problem};
use super::pull::Pull;
use super::templates;
use crate::model::class_match::{self, ClassMatch};
use crate::model::description::{Description, Scope};
use crate::model::mark::{Admitted, Mark};
use crate::model::parameters;
use crate::model::request::{Parameters, Request};
use crate::model::text::{is_dns_name, is_driver_name};

#[derive(Clone, Debug, PartialEq)]
pub struct BackendConfig {
    pub name: String,
    pub line: usize,
    /// For one that is pulled, its name in the registry with `.wasm`.
    pub plugin_file: String,
    pub pull: Option<Pull>,
    pub(super) folders: Arc<[PathBuf]>,
    /// The plugin must have one of these digests, if there are any.
    pub pins: Vec<String>,
    pub provisioner: String,
    pub class_match: ClassMatch,
    /// The name and the `when` of every backend with this provisioner, this one too.
    pub(super) siblings: Arc<Vec<(String, Parameters)>>,
    pub scope: Option<Scope>,
    pub nodes: Option<Vec<String>>,
    pub keep_data: bool,
    /// Whether its new volumes get `csi` PVs, which the host itself serves.
    pub is_csi_driver: bool,
    pub limits: Limits,
    /// Empty if they are `unread`.
    pub grants: Grants,
    /// What is wrong with the grants' file of templates.
    pub unread: Option<Problem>,
    /// The same for that file.
    pub templates_pins: Vec<String>,
    pub(super) defaults: Vec<Pair>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pair {
    name: String,
    value: String,
    line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub timeout: Duration,
    pub memory: u64,
    pub concurrency: usize,
    /// Of the kind that is audited, in one plugin call.
    pub host_calls: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(60), memory: 64 << 20, concurrency: 32, host_calls: 256 }
    }
}

impl Limits {
    pub const MAX_CONCURRENCY: usize = 256;

    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["timeout", "memory", "concurrency"])?;
        let default = Self::default();
        Ok(Self {
            timeout: section.optional("timeout", Field::duration)?.unwrap_or(default.timeout),
            memory: section.optional("memory", |memory| memory.size(2 << 20..=4 << 30))?.unwrap_or(default.memory),
            concurrency: section
                .optional("concurrency", |count| count.count(1..=Self::MAX_CONCURRENCY))?
                .unwrap_or(default.concurrency),
            ..default
        })
    }
}

impl BackendConfig {
    pub(super) fn read(name: &str, field: &Field, files: &Files) -> Result<Self, Problem> {
        // With `.wharfinger.dev`, 48 characters fill the 63 that a CSI driver's name may have.
        if !is_dns_name(name) || name.len() > 48 {
            return Err(field.problem("a backend's name is up to 48 lower-case letters, digits, `-` and `.`"));
        }
        let keys = [
            "plugin",
            "sha256",
            "signedBy",
            "registry",
            "provisioner",
            "when",
            "aliases",
            "scope",
            "nodes",
            "keepData",
            "csiDriver",
            "defaults",
            "limits",
            "grants",
        ];
        let section = field.section(&keys)?;
        let is_file_name = |text: &str| !text.is_empty() && !text.contains(['/', '\0']) && !text.starts_with('.');
        let pull = Pull::read(name, &section, files)?;
        let (file, files) = match &pull {
            Some(pull) => {
                let folder = pull.current().unwrap_or_else(|| pull.home.join("none"));
                (Some(format!("{}.wasm", pull.reference.name())), &files.of_pulled(name, folder))
            }
            None => {
                let expected = "a file name in the plugin folder, or a reference that starts with oci://";
                (section.optional("plugin", |file| file.matching(is_file_name, expected))?, files)
            }
        };
        let templates_pins = section.get("grants").and_then(templates::file::pins_in);
        if templates_pins.as_ref().is_some_and(Vec::is_empty)
            && pull.as_ref().is_some_and(|pull| !pull.is_vouched_for())
        {
            return Err(field.problem(
                "whoever can push to its tag could change the commands that the host runs: add `signedBy`, pull by \
                 digest, or pin the templates with `sha256`",
            ));
        }
        let provisioner = section.optional("provisioner", |name| {
            name.matching(is_provisioner_name, "a provisioner name, such as fast.example.com")
        })?;
        let (grants, unread) = match section.optional("grants", |grants| Grants::read(grants, files)) {
            Err(problem) if problem.origin != Origin::Config => (Grants::default(), Some(problem)),
            read => (read?.unwrap_or_default(), None),
        };
        let backend = Self {
            name: name.into(),
            line: field.line(),
            plugin_file: file.unwrap_or_else(|| format!("{name}.wasm")),
            folders: files.plugins.clone(),
            pull,
            pins: section.optional("sha256", Field::digests)?.unwrap_or_default(),
            provisioner: provisioner.unwrap_or_else(|| format!("{name}.wharfinger.dev")),
            class_match: ClassMatch {
                when: section.optional("when", read_when)?.unwrap_or_default(),
                aliases: section.optional("aliases", read_aliases)?.unwrap_or_default(),
            },
            siblings: Arc::default(),
            scope: section.optional("scope", |f| f.choice(&[("node", Scope::Node), ("cluster", Scope::Cluster)]))?,
            nodes: section.optional("nodes", |nodes| nodes.list(is_dns_name, "a node name"))?,
            keep_data: section.optional("keepData", Field::flag)?.unwrap_or(false),
            is_csi_driver: section.optional("csiDriver", Field::flag)?.unwrap_or(false),
            limits: section.optional("limits", Limits::read)?.unwrap_or_default(),
            grants,
            unread,
            templates_pins: templates_pins.unwrap_or_default(),
            defaults: section.optional("defaults", read_pairs)?.unwrap_or_default(),
        };
        if let Some(keep) = section.get("keepData").filter(|_| backend.keep_data && backend.grants.csi.is_some()) {
            return Err(keep.problem("a CSI volume cannot be kept this way: use reclaimPolicy Retain"));
        }
        if let Some(when) = section.get("when").filter(|_| backend.grants.csi.is_some()) {
            return Err(when.problem("a CSI volume's PV names no backend: give it a `provisioner` of its own instead"));
        }
        if let Some(key) = section.get("csiDriver").filter(|_| backend.is_csi_driver) {
            backend.check_can_be_driver().map_err(|problem| key.problem(problem))?;
        }
        match section.get("scope") {
            Some(scope) if backend.scope == Some(Scope::Cluster) && backend.grants.is_tied_to_node() => {
                Err(scope.problem("these grants serve one node's own disks: use `node`"))
            }
            Some(scope) if backend.scope == Some(Scope::Node) && backend.grants.remote.is_some() => {
                Err(scope.problem("this storage lies on no node: use `cluster`"))
            }
            _ => Ok(backend),
        }
    }

    fn check_can_be_driver(&self) -> Result<(), &'static str> {
        if self.grants.remote.as_ref().is_some_and(|remote| remote.csi.is_some()) {
            return Err("with `publish.csi` another driver mounts the volumes: remove one of the two");
        }
        if self.grants.csi.is_some() || self.grants.publish.is_some() {
            return Err("under the `csi` and `publish` grants another driver mounts the volumes: remove this key");
        }
        if !is_driver_name(&self.provisioner) {
            return Err(
                "a CSI driver's name is up to 63 lower-case letters, digits, `-` and `.`: change `provisioner`",
            );
        }
        Ok(())
    }

    /// In the first plugin folder that has it, or else where it is expected.
    pub fn plugin(&self) -> PathBuf {
        find_in(&self.folders, if self.pull.is_some() { Pull::PLUGIN_FILE } else { &self.plugin_file })
    }

    /// For people.
    pub fn plugin_source(&self) -> String {
        self.pull.as_ref().map_or_else(|| self.plugin().display().to_string(), |pull| pull.reference.to_string())
    }

    /// The same on all hosts that serve the same classes.
    pub fn key(&self) -> String {
        class_match::backend_key(&self.provisioner, &self.class_match.when)
    }

    /// The backend of this provisioner that takes a class.
    pub fn taker(&self, class: &Parameters) -> Result<&str, String> {
        let found = class_match::pick(self.siblings.iter(), |(_, when)| when, class);
        found
            .map(|(name, _)| name.as_str())
            .ok_or_else(|| class_match::explain(self.siblings.iter().map(|(_, when)| when)))
    }

    /// Whether the volume is this backend's. One that has never had a `when` can be renamed.
    pub fn owns(&self, mark: &Mark) -> bool {
        let may_be_renamed =
            self.class_match.when.is_empty() && mark.when.is_empty() && !self.leaves_to_sibling(&mark.backend);
        mark.provisioner == self.provisioner && (mark.backend == self.name || may_be_renamed)
    }

    pub fn has_siblings(&self) -> bool {
        self.siblings.len() > 1
    }

    pub fn leaves_to_sibling(&self, backend: &str) -> bool {
        backend != self.name && self.siblings.iter().any(|(name, _)| name == backend)
    }

    pub fn new_mark(&self, volume: &str, cluster: &str, host: &str, request: Request) -> Mark {
        Mark {
            when: self.class_match.when.clone(),
            admitted: (self.is_csi_driver && self.grants.iscsi.is_some()).then(Admitted::default),
            ..Mark::new(volume, cluster, host, &self.provisioner, &self.name, request)
        }
    }

    pub fn runs_on(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.iter().any(|name| name == node))
    }

    pub fn defaults(&self) -> Parameters {
        self.defaults.iter().map(|default| (default.name.clone(), default.value.clone())).collect()
    }

    pub fn check_defaults(&self, plugin: &Description) -> Result<(), Problem> {
        self.unknown_defaults(plugin).into_iter().next().map_or(Ok(()), Err)
    }

    /// Those whose name or choice the plugin does not describe.
    pub fn unknown_defaults(&self, plugin: &Description) -> Vec<Problem> {
        let problem =
            |Pair { name, value, .. }: &Pair| self.default_problem(name, parameters::check(plugin, name, value).err()?);
        let twice = parameters::check_named_once(plugin, &self.defaults()).err();
        self.defaults.iter().filter_map(problem).chain(twice.map(|problem| self.problem(problem))).collect()
    }

    /// `None` if the config gives no such default.
    pub fn default_problem(&self, name: &str, message: String) -> Option<Problem> {
        let line = self.defaults.iter().find(|default| default.name == name)?.line;
        Some(Problem::new(line, format!("backends.{}.defaults.{name}", self.name), message))
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.line, format!("backends.{}", self.name), message)
    }
}

fn is_provisioner_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    (1..=253).contains(&text.len()) && text.chars().all(is_plain) && !text.starts_with("kubernetes.io/")
}

fn read_when(field: &Field) -> Result<Parameters, Problem> {
    Ok(read_pairs(field)?.into_iter().map(|pair| (pair.name, pair.value.trim().into())).collect())
}

fn read_aliases(field: &Field) -> Result<Parameters, Problem> {
    for (alias, target) in field.entries()? {
        let name = target.text()?.split('=').next().unwrap_or_default();
        let bare = name.strip_prefix(parameters::PREFIX).unwrap_or(name);
        if alias.starts_with(parameters::PREFIX) {
            return Err(target.problem("this name is ours already: put the other name on the left"));
        }
        if (bare.is_empty() && !target.text()?.is_empty()) || bare.contains(char::is_whitespace) {
            return Err(target.problem("expected a parameter, or an annotation such as wharfinger.dev/node"));
        }
    }
    Ok(read_pairs(field)?.into_iter().map(|pair| (pair.name, pair.value)).collect())
}

fn read_pairs(field: &Field) -> Result<Vec<Pair>, Problem> {
    const MAX_COUNT: usize = 64;
    const MAX_BYTES: usize = 1024;
    let entries = field.entries()?;
    if entries.len() > MAX_COUNT {
        return Err(field.problem(format!("has more than {MAX_COUNT} entries")));
    }
    let read = |(name, field): (&str, Field)| match field.text()? {
        value if name.len() + value.len() > MAX_BYTES => {
            Err(field.problem(format!("is longer than {MAX_BYTES} bytes")))
        }
        value => Ok(Pair { name: name.into(), value: value.into(), line: field.line() }),
    };
    entries.into_iter().map(read).collect()
}
