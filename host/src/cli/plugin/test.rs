//! `wharfinger plugin test`

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use serde_json::json;
use wharfinger_storage::StoreHandle;
use wharfinger_storage::config::{BackendConfig, Config, Limits, RuntimeConfig};
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::parameters;
use wharfinger_storage::model::request::{AccessMode, ClaimRef, Policy, Request, VolumeMode};
use wharfinger_storage::model::text::{clip, unknown};

use crate::backend::conformance::{Report, Rule, TestMarks};
use crate::backend::{Backend, Catalog, conformance};
use crate::cli::engine::with_engine;
use crate::cli::logs;
use crate::cli::output::print;
use crate::cli::values::{pair, positive_size};
use crate::runtime::Plugin;

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    /// A config whose grants to use. The test makes and removes volumes of its own there [default: a temporary folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The backend of that config [default: the only one, or the one with this plugin]
    #[arg(long, value_name = "NAME", requires = "config")]
    backend: Option<String>,
    /// A class parameter. May be repeated
    #[arg(long = "param", value_name = "KEY=VALUE", value_parser = pair)]
    parameters: Vec<(String, String)>,
    /// Of each volume, which is then grown to twice that
    #[arg(long, default_value = "16Mi", value_parser = positive_size)]
    size: u64,
}

pub fn run(args: &Args) -> Result<()> {
    logs::Args::WARNINGS.install();
    let scratch = tempfile::tempdir()?;
    let given = args.config.as_deref().map(Catalog::read_config).transpose().map_err(Error::msg)?;
    let report = with_engine(given.as_ref().map_or(&RuntimeConfig::GENEROUS, |config| &config.runtime), |engine| {
        let entry = given.as_ref().map(|config| choose(config, args)).transpose()?;
        let plugin = Plugin::load(engine, &args.file, None, entry.map_or_else(Limits::default, |entry| entry.limits))
            .map_err(Error::msg)?;
        let config = given.clone().map_or_else(|| temporary(&plugin.description, scratch.path()), Ok)?;
        let mut entry = choose(&config, args)?.clone();
        entry.keep_data = false;
        let requests = requests(&plugin.description, &entry, args)?;
        let marks = args.config.as_deref().unwrap_or(&args.file).with_extension("test-marks");
        let store = StoreHandle::granted(&entry.grants, Arc::new(TestMarks(marks)));
        let backend = Backend { config: Arc::new(entry), settings: config.settings, plugin: Ok(plugin.into()), store };
        tokio::runtime::Handle::current().block_on(conformance::run(&backend, &requests)).context("cannot test here")
    })?;
    show(&report, args.config.is_some())
}

fn choose<'a>(config: &'a Config, args: &Args) -> Result<&'a BackendConfig> {
    let mut all = config.backends.iter();
    match (&args.backend, config.backends.as_slice()) {
        (Some(name), _) => all
            .clone()
            .find(|entry| entry.name == *name)
            .with_context(|| unknown("backend", name, all.map(|entry| &*entry.name))),
        (None, [only]) => Ok(only),
        (None, _) => all
            .find(|entry| args.file.ends_with(&entry.plugin_file))
            .context("no backend has this plugin: name one with --backend"),
    }
}

/// Grants that touch nothing outside `folder`. Its PVs' sources lead nowhere.
fn temporary(plugin: &Description, folder: &Path) -> Result<Config> {
    let root = folder.join("root");
    std::fs::create_dir(&root)?;
    let grants = json!({
        "dirs": { "root": root, "shares": true },
        "nfs": { "server": "nas.invalid", "path": "/export" },
        "publish": { "nfs": { "server": "nas.invalid", "path": "/export/{path}" } },
    });
    if let Some(lack) = plugin.grants.iter().find(|grant| grant.required && grants[&grant.name].is_null()) {
        bail!(
            "the plugin needs the grant `{}`, which a temporary folder cannot give: name a config with --config",
            clip(&lack.name, 64)
        );
    }
    let config = json!({ "backends": { "test": { "scope": "node", "grants": grants } } });
    Config::parse(config.to_string().as_bytes(), Path::new("config"))
        .map_err(|problem| Error::msg(problem.in_file(folder)))
}

/// One for each volume mode that the grant can serve.
fn requests(plugin: &Description, entry: &BackendConfig, args: &Args) -> Result<Vec<Request>> {
    let given = args.parameters.iter().cloned().collect();
    let parameters =
        parameters::resolve(plugin, &entry.defaults(), &given, &Default::default()).map_err(Error::msg)?.for_plugin;
    let access =
        plugin.access_modes.iter().find(|mode| **mode == AccessMode::ReadWriteOnce).or(plugin.access_modes.first());
    let request = |mode| {
        Some(Request {
            claim: ClaimRef { namespace: "plugin-test".into(), name: String::new(), uid: String::new() },
            class: "plugin-test".into(),
            bytes: args.size,
            limit: None,
            mode,
            access_modes: vec![*access?],
            policy: Policy::Delete,
            mount_options: Vec::new(),
            topology: Vec::new(),
            parameters: parameters.clone(),
            origin: None,
        })
    };
    let makes_directories = entry.grants.commands.as_ref().is_some_and(|grant| !grant.makes_device);
    let modes = match plugin.volume_modes.contains(&VolumeMode::Filesystem) && makes_directories {
        true => vec![VolumeMode::Filesystem],
        false => plugin.volume_modes.clone(),
    };
    Ok(modes.into_iter().filter_map(request).collect())
}

fn show(Report { tried, broken, left }: &Report, is_real: bool) -> Result<()> {
    let mut text = String::new();
    let of_snapshots = Rule::OF_SNAPSHOTS.into_iter().filter(|_| tried.contains(&Rule::Snapshots));
    for rule in Rule::OF_VOLUMES.into_iter().chain(of_snapshots) {
        let hows: String = broken
            .iter()
            .filter(|(found, _)| *found == rule)
            .map(|(_, how)| format!("           {}\n", clip(how, 1024)))
            .collect();
        let verdict = match (tried.contains(&rule), hows.is_empty()) {
            (true, true) => "ok",
            (true, false) => "BROKEN",
            (false, _) => "not tried",
        };
        text += &format!("{verdict:9}  {}\n{hows}", rule.text());
    }
    if is_real && !left.is_empty() {
        text += &format!("These volumes are left, for you to remove: {}\n", left.join(", "));
    }
    print(&text)?;
    ensure!(broken.is_empty(), "the plugin breaks the rules marked BROKEN");
    Ok(())
}
