//! `wharfinger plugin inspect`

use std::path::PathBuf;

use anyhow::{Error, Result};
use serde_json::json;
use wharfinger_storage::config::{Limits, RuntimeConfig};
use wharfinger_storage::model::description::{GrantUse, Parameter};

use crate::cli::engine::with_engine;
use crate::cli::output::Output;
use crate::runtime::Plugin;

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub fn run(Args { file, output }: &Args) -> Result<()> {
    let plugin = with_engine(&RuntimeConfig::GENEROUS, |engine| {
        Plugin::load(engine, file, None, Limits::default()).map_err(Error::msg)
    })?;
    let about = &plugin.description;
    let mut lines = vec![
        format!("{} {}: {}", about.name, about.version, about.summary),
        format!("Digest: sha256:{}", plugin.digest),
        format!("Scope: {:?}", about.scope),
        format!("Volume modes: {:?}", about.volume_modes),
        format!("Access modes: {:?}", about.access_modes),
        format!("Expansion: {}", if plugin.code.can_expand() { "yes" } else { "no" }),
        format!("Checks parameter values: {}", if plugin.code.can_check() { "yes" } else { "no" }),
        format!("Runs the templates for snapshots: {}", if plugin.code.can_snapshot() { "yes" } else { "no" }),
        format!("Parameters{}:", if about.accepts_unknown_parameters { " (others are passed on too)" } else { "" }),
    ];
    lines.extend(about.parameters.iter().map(parameter));
    lines.extend([
        "Config entry, under `backends`:".into(),
        format!("  {}:", file.file_stem().unwrap_or_default().display()),
        format!("    sha256: {}", plugin.digest),
        "    grants:".into(),
    ]);
    lines.extend(about.grants.iter().map(grant));
    let mut facts = json!(about);
    facts["digest"] = json!(plugin.digest);
    facts["expansion"] = json!(plugin.code.can_expand());
    facts["validation"] = json!(plugin.code.can_check());
    facts["snapshots"] = json!(plugin.code.can_snapshot());
    output.one(&facts, &lines)
}

fn parameter(Parameter { name, help, default, choices }: &Parameter) -> String {
    let choices = if choices.is_empty() { String::new() } else { format!(" One of {}.", choices.join(", ")) };
    let default = default.as_ref().map(|value| format!(" Default: {value}")).unwrap_or_default();
    format!("  {name}: {help}{choices}{default}")
}

fn grant(GrantUse { name, example, required }: &GrantUse) -> String {
    format!("      {}{name}: {example}", if *required { "" } else { "# optional: " })
}
