//! `wharfinger config`

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Error, Result};
use wharfinger_storage::StoreHandle;
use wharfinger_storage::config::{BackendConfig, Problem, Settings};

use super::engine::with_engine;
use super::output::print;
use crate::backend::{Backend, Catalog};
use crate::runtime::{Engine, Plugin};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a config file, and the plugins of it that are at hand. Needs no cluster
    Check { file: PathBuf },
}

pub fn run(Command::Check { file }: Command) -> Result<()> {
    let config = Catalog::read_config(&file).map_err(Error::msg)?;
    let mut report = String::new();
    with_engine(&config.runtime, |engine| {
        for entry in &config.backends {
            let plugin =
                check(engine, entry, &config.settings).map_err(|problem| Error::msg(problem.in_file(&file)))?;
            writeln!(report, "{}: serves {}\n  plugin: {plugin}", entry.name, entry.key())?;
            for (name, value) in entry.defaults() {
                writeln!(report, "  default {name}: {value}")?;
            }
        }
        Ok(())
    })?;
    print(&format!("{report}The config is valid.\n"))
}

/// Says which plugin it found.
pub(super) fn check(engine: &Engine, entry: &BackendConfig, settings: &Settings) -> Result<String, Problem> {
    if !entry.plugin().exists() {
        return Ok(format!("{} is not here, so the defaults and grants are unchecked", entry.plugin().display()));
    }
    let plugin = Plugin::load(engine, &entry.plugin(), entry.sha256.as_deref(), entry.limits);
    let plugin = Arc::new(plugin.map_err(|error| entry.problem(error.message))?);
    entry.check_defaults(&plugin.description)?;
    let backend = Backend {
        config: Arc::new(entry.clone()),
        settings: settings.clone(),
        plugin: Ok(plugin.clone()),
        store: StoreHandle::granted(&entry.grants),
    };
    backend.equipped().and(backend.store()).map_err(|error| entry.problem(error.message))?;
    Ok(format!("{} {}, sha256 {}", plugin.description.name, plugin.description.version, plugin.digest))
}
