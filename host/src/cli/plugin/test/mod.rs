//! `wharfinger plugin test`

mod report;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serde_json::json;
use wharfinger_storage::StoreHandle;
use wharfinger_storage::config::{BackendConfig, Config, Limits, RuntimeConfig};
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::parameters;
use wharfinger_storage::model::request::{AccessMode, ClaimRef, Parameters, Policy, Request, VolumeMode};
use wharfinger_storage::model::text::{clip, unknown};

use super::source::{PullArgs, Source};
use crate::backend::conformance::{Report, Subject, Test, TestMarks};
use crate::backend::{Backend, Catalog};
use crate::cli::engine::in_runtime;
use crate::cli::logs;
use crate::cli::output::Output;
use crate::cli::values::{pair, positive_size};
use crate::runtime::{Engine, Plugin, Tracer};

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm file, or oci://REGISTRY/NAME:TAG
    #[arg(value_name = "PLUGIN")]
    file: PathBuf,
    /// An earlier version. It makes volumes too, which PLUGIN then grows and deletes
    #[arg(long, value_name = "OLD")]
    from: Option<PathBuf>,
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
    /// How long a call may stay pending
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration)]
    patience: Duration,
    #[command(flatten)]
    pull: PullArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<()> {
    logs::Args::WARNINGS.install();
    args.pull.check_is_used([&args.file].into_iter().chain(&args.from))?;
    let mut report = in_runtime(|| test(args))?;
    if args.config.is_none() {
        // They have gone with the temporary folder.
        report.left.clear();
    }
    args.output.one(&report::facts(&report), &report::lines(&report))?;
    ensure!(report.broken.is_empty(), "the plugin breaks the rules that are marked as broken");
    Ok(())
}

fn test(args: &Args) -> Result<Report> {
    let (scratch, tracer, source) = (tempfile::tempdir()?, Tracer::default(), args.pull.open(&args.file)?);
    let given = args.config.as_deref().map(|file| read_config(file, &source, args)).transpose()?;
    let runtime = given.as_ref().map_or(&RuntimeConfig::GENEROUS, |(config, _)| &config.runtime);
    let engine = Engine::for_test(runtime, tracer.clone())?;
    let limits = given.as_ref().map_or_else(Limits::default, |(_, entry)| entry.limits);
    let plugin = load(&engine, &source, limits, &tracer)?;
    let (config, mut entry) = given.map_or_else(|| temporary(&plugin.description, scratch.path()), Ok)?;
    entry.keep_data = false;

    let beside = args.config.clone().unwrap_or_else(|| scratch.path().join("config"));
    let store = StoreHandle::granted(&entry.grants, Arc::new(TestMarks(beside.with_extension("test-marks"))));
    let (defaults, class) = (entry.defaults(), Parameters::from_iter(args.parameters.iter().cloned()));
    let entry = Arc::new(entry);
    let subject = |plugin: Plugin, defaults: &Parameters, class: &Parameters| {
        let resolved =
            parameters::resolve(&plugin.description, defaults, class, &Parameters::new()).map_err(Error::msg)?;
        let requests = requests(&plugin.description, &entry, &resolved.for_plugin, args.size);
        let (config, settings, store) = (entry.clone(), config.settings.clone(), store.clone());
        anyhow::Ok(Subject { backend: Backend { config, settings, plugin: Ok(plugin.into()), store }, requests })
    };
    let old = match &args.from {
        Some(given) => {
            let old = load(&engine, &args.pull.open(given)?, limits, &tracer)?;
            let [defaults, class] =
                [&defaults, &class].map(|all| as_known_to(&old.description, &plugin.description, all));
            Some(subject(old, &defaults, &class).context("the old version does not take the parameters")?)
        }
        None => None,
    };
    let subject = subject(plugin, &defaults, &class)?;
    let say = |line: &str| eprintln!("{line}");
    let test = Test { subject: &subject, old: old.as_ref(), tracer: &tracer, patience: args.patience, say: &say };
    tokio::runtime::Handle::current().block_on(test.run()).context("cannot test here")
}

fn load(engine: &Engine, source: &Source, limits: Limits, tracer: &Tracer) -> Result<Plugin> {
    eprintln!(
        "Loading {}",
        source.pulled.as_ref().map_or(source.file.display().to_string(), |from| from.reference.to_string())
    );
    source.load(engine, limits).map_err(|error| {
        let failed = tracer.last().filter(|call| call.error.is_some());
        let lines = failed.iter().flat_map(report::transcript_lines).skip(1);
        anyhow!("{error:#}{}", lines.map(|line| format!("\n{}", clip(&line, 4096))).collect::<String>())
    })
}

/// Under the names that the old version has for them, and without those that it lacks.
fn as_known_to(old: &Description, new: &Description, given: &Parameters) -> Parameters {
    let rename = |(name, value): (&String, &String)| {
        let Some(known) = new.parameter(name) else { return Some((name.clone(), value.clone())) };
        let name = [&known.name].into_iter().chain(&known.former_names).find(|name| old.parameter(name).is_some())?;
        Some((name.clone(), value.clone()))
    };
    given.iter().filter_map(rename).collect()
}

/// Where a registry is in play, the templates are those that came with the plugin under test.
fn read_config(file: &Path, source: &Source, args: &Args) -> Result<(Config, BackendConfig)> {
    let mut config = Catalog::read_config(file).map_err(Error::msg)?;
    let entry = choose(&config, source, args)?.clone();
    let own = std::path::absolute(&source.file)?.with_file_name("");
    if entry.pull.is_some() {
        let templates = tempfile::tempdir()?;
        std::os::unix::fs::symlink(own, templates.path().join(&entry.name))?;
        config = Catalog::read_config_with(file, templates.path()).map_err(Error::msg)?;
    } else if source.pulled.is_some() {
        config = Catalog::read_config_with(file, &own).map_err(Error::msg)?;
    }
    let entry = choose(&config, source, args)?.clone();
    Ok((config, entry))
}

fn choose<'a>(config: &'a Config, source: &Source, args: &Args) -> Result<&'a BackendConfig> {
    let mut all = config.backends.iter();
    match (&args.backend, config.backends.as_slice()) {
        (Some(name), _) => all
            .clone()
            .find(|entry| entry.name == *name)
            .with_context(|| unknown("backend", name, all.map(|entry| &*entry.name))),
        (None, [only]) => Ok(only),
        (None, _) => all
            .find(|entry| source.file.ends_with(&entry.plugin_file) || entry.plugin_file == source.name() + ".wasm")
            .context("no backend has this plugin: name one with --backend"),
    }
}

/// Grants that touch nothing outside `folder`. Its PVs' sources lead nowhere.
fn temporary(plugin: &Description, folder: &Path) -> Result<(Config, BackendConfig)> {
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
    let config = Config::parse(config.to_string().as_bytes(), Path::new("config"))
        .map_err(|problem| Error::msg(problem.in_file(folder)))?;
    let entry = config.backends.first().cloned().context("the config has no backend")?;
    Ok((config, entry))
}

/// One for each volume mode that the grant can serve.
fn requests(plugin: &Description, entry: &BackendConfig, parameters: &Parameters, bytes: u64) -> Vec<Request> {
    let access =
        plugin.access_modes.iter().find(|mode| **mode == AccessMode::ReadWriteOnce).or(plugin.access_modes.first());
    let request = |mode| {
        Some(Request {
            claim: ClaimRef { namespace: "plugin-test".into(), name: String::new(), uid: String::new() },
            class: "plugin-test".into(),
            bytes,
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
    modes.into_iter().filter_map(request).collect()
}
