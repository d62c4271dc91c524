//! `wharfinger config`

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Error, Result, bail};
use serde_json::{Value, json};
use wharfinger_storage::StoreHandle;
use wharfinger_storage::config::{BackendConfig, Problem, Settings, shown};
use wharfinger_storage::model::parameters;
use wharfinger_storage::model::text::clip;

use super::engine::with_engine;
use super::output::print;
use crate::backend::{Backend, Catalog, declared, load_plugin};
use crate::runtime::{Engine, Plugin};
use wharfinger_storage::model::description::Description;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a config file, and the plugins of it that are at hand. Needs no cluster
    Check {
        file: PathBuf,
        /// Print the config as the host reads it, with defaults filled in and secrets hidden. The report goes to stderr
        #[arg(long)]
        print: bool,
    },
}

/// All that is wrong with one backend.
pub(super) struct Problems(Vec<Problem>);

impl Problems {
    /// A line for each.
    pub(super) fn in_file(&self, file: &Path) -> String {
        self.0.iter().map(|problem| problem.in_file(file)).collect::<Vec<_>>().join("\n")
    }
}

pub fn run(Command::Check { file, print: prints_config }: Command) -> Result<()> {
    let config = Catalog::read_config(&file).map_err(Error::msg)?;
    let (mut report, mut problems, mut as_read) = (String::new(), Vec::new(), config.shown());
    with_engine(&config.runtime, |engine| {
        for entry in &config.backends {
            let backend = match load(engine, entry, &config.settings) {
                Ok(backend) => backend,
                Err(problem) => {
                    problems.push(problem);
                    continue;
                }
            };
            if let Some(backend) = &backend {
                problems.extend(examine(backend));
                add_plugins_defaults(&mut as_read["backends"][&entry.name], backend);
            }
            writeln!(
                report,
                "{}: serves {}\n  plugin: {}",
                entry.name,
                entry.key(),
                name_plugin(entry, backend.as_ref())
            )?;
            if let Some((plugin, templates)) =
                backend.as_ref().and_then(|backend| backend.plugin.as_ref().ok()).zip(entry.grants.templates())
            {
                for name in declared::unneeded(&plugin.description, templates) {
                    writeln!(
                        report,
                        "  the plugin does not declare the template {name}: remove it, unless you know why it is there"
                    )?;
                }
            }
            for plugin in backend.iter().flat_map(|backend| &backend.plugin) {
                for notice in parameters::notices(&plugin.description, entry.defaults().keys()) {
                    writeln!(report, "  {}", clip(&notice, 1024))?;
                }
            }
            for (name, value) in shown::parameters(&entry.defaults()) {
                writeln!(report, "  default {name}: {value}")?;
            }
        }
        Ok(())
    })?;
    if prints_config {
        print(&serde_saphyr::to_string(&as_read)?)?;
    }
    if !problems.is_empty() {
        bail!(Problems(problems).in_file(&file));
    }
    report += "The config is valid.\n";
    if prints_config {
        eprint!("{report}");
        return Ok(());
    }
    print(&report)
}

/// `None` if the plugin is not here.
pub(super) fn check(engine: &Engine, entry: &BackendConfig, settings: &Settings) -> Result<Option<Backend>, Problems> {
    let backend = load(engine, entry, settings).map_err(|problem| Problems(vec![problem]))?;
    let problems = backend.as_ref().map(examine).unwrap_or_default();
    if problems.is_empty() { Ok(backend) } else { Err(Problems(problems)) }
}

/// `None` if the plugin is not here.
fn load(engine: &Engine, entry: &BackendConfig, settings: &Settings) -> Result<Option<Backend>, Problem> {
    // A file of templates that ships with the plugin is not here either.
    let is_missing = !entry.plugin().exists();
    if let Some(problem) = entry.unread.as_ref().filter(|problem| !(is_missing && problem.is_of_missing_file())) {
        return Err(problem.clone());
    }
    if is_missing {
        return Ok(None);
    }
    let plugin = load_plugin(engine, entry);
    Ok(Some(Backend {
        config: Arc::new(entry.clone()),
        settings: settings.clone(),
        plugin: Ok(Arc::new(plugin.map_err(|error| entry.problem(error.message))?)),
        store: StoreHandle::without_cluster(&entry.grants),
    }))
}

fn examine(backend: &Backend) -> Vec<Problem> {
    let entry = &backend.config;
    let mut problems: Vec<Problem> =
        backend.plugin.iter().flat_map(|plugin| entry.unknown_defaults(&plugin.description)).collect();
    match tokio::runtime::Handle::current().block_on(backend.refused_defaults()) {
        Ok(refused) => problems.extend(refused),
        Err(error) => problems.push(entry.problem(error.message)),
    }
    if let Err(error) = backend.equipped().and(backend.store()) {
        problems.push(entry.problem(error.message));
    }
    problems.sort_by_key(|problem| problem.line);
    problems
}

fn name_plugin(entry: &BackendConfig, backend: Option<&Backend>) -> String {
    match backend.and_then(|backend| backend.plugin.as_deref().ok()) {
        Some(Plugin { description: Description { name, version, .. }, digest, .. }) => {
            let origin =
                entry.pull.as_ref().map(|pull| format!(", as last pulled here. {} was not asked", pull.reference));
            format!("{name} {version}, sha256 {digest}{}", origin.unwrap_or_default())
        }
        None => format!("{} is not here, so the defaults and grants are unchecked", entry.plugin_source()),
    }
}

/// Fills in what only the plugin can tell, and spells each choice as it does.
fn add_plugins_defaults(entry: &mut Value, backend: &Backend) {
    let Ok(plugin) = &backend.plugin else { return };
    let about = &plugin.description;
    let given = backend.config.defaults().into_iter().map(|(name, typed)| {
        let value = parameters::check(about, &name, &typed).unwrap_or(typed);
        (name, value)
    });
    entry["defaults"] = json!(shown::parameters(&parameters::seen_by(about, &given.collect())));
    entry["scope"] = json!(backend.scope());
}
