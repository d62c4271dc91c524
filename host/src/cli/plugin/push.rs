//! `wharfinger plugin push`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use serde_json::json;
use wharfinger_storage::config::templates::file::{MAX_FILE_BYTES as MAX_TEMPLATES_BYTES, is_file_name};
use wharfinger_storage::config::{Limits, RuntimeConfig, parse_as_json, read_capped};
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::reference::Reference;
use wharfinger_storage::model::text::sha256;

use super::source::RegistryArgs;
use crate::cli::engine::with_engine;
use crate::cli::output::Output;
use crate::registry::{self, artifact::Artifact};
use crate::runtime::{MAX_FILE_BYTES, Plugin};

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's .wasm file
    file: PathBuf,
    /// oci://REGISTRY/NAME:TAG. The log-in is that of `docker login`
    reference: String,
    /// A file of templates to ship, beside any that the plugin's suggested grant names. May be repeated
    #[arg(long, value_name = "FILE")]
    templates: Vec<PathBuf>,
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<()> {
    let (file, connection) = (&args.file, args.registry.connection(&args.reference)?);
    let bytes = read_capped(file, MAX_FILE_BYTES).with_context(|| format!("cannot read {}", file.display()))?;
    let plugin_digest = sha256(&bytes);
    let (digest, templates) = with_engine(&RuntimeConfig::GENEROUS, |engine| {
        // What does not load is not published.
        let plugin =
            Plugin::load(engine, file, std::slice::from_ref(&plugin_digest), Limits::default()).map_err(Error::msg)?;
        let templates = read_templates(&plugin.description, args)?;
        let pins: BTreeMap<_, _> = templates.iter().map(|(name, text)| (name.clone(), sha256(text))).collect();
        let [imports, exports] = plugin.code.world();
        let Description { version, summary, .. } = plugin.description;
        // So that the same file, pushed again, has the same digest and keeps its signatures.
        let created = file.metadata()?.modified()?;
        let name = connection.reference.name().into();
        let artifact = Artifact { name, version, summary, created, plugin: bytes, imports, exports, templates };
        let pushed = tokio::runtime::Handle::current().block_on(registry::push(&connection, artifact));
        Ok((pushed.with_context(|| format!("cannot push to {}", connection.reference))?, pins))
    })?;
    templates.keys().for_each(|name| eprintln!("With {name}"));
    let pinned = Reference { digest: Some(digest.clone()), ..connection.reference };
    let facts = json!({
        "reference": pinned.to_string(),
        "digest": format!("sha256:{digest}"),
        "sha256": plugin_digest,
        "templates": templates,
    });
    args.output.one(&facts, &[pinned.to_string()])
}

fn read_templates(plugin: &Description, args: &Args) -> Result<BTreeMap<String, Vec<u8>>> {
    let examples = plugin.grants.iter().filter_map(|grant| parse_as_json(&grant.example).ok());
    let named = examples.filter_map(|example| example["templates"]["file"].as_str().map(String::from));
    let is_given = |name: &String| args.templates.iter().any(|file| file.ends_with(name));
    let beside = named.filter(|name| is_file_name(name) && !is_given(name)).map(|name| args.file.with_file_name(name));
    let mut templates = BTreeMap::new();
    for file in beside.chain(args.templates.iter().cloned()) {
        let text = read_capped(&file, MAX_TEMPLATES_BYTES)
            .with_context(|| format!("cannot read the templates {}: name them with --templates", file.display()))?;
        templates.insert(name_of(&file)?, text);
    }
    Ok(templates)
}

fn name_of(file: &Path) -> Result<String> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    ensure!(is_file_name(&name), "{} cannot be a file of templates: end its name with .yaml", file.display());
    Ok(name.into())
}
