//! `wharfinger plugin build`

use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::runtime::componentize;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's crate
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where to put <name>.wasm. May be a running host's plugin folder [default: DIR]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

/// A line of cargo's JSON output.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

pub fn run(Args { dir, out }: Args) -> Result<()> {
    let module = build_module(&dir)?;
    let component = componentize(&std::fs::read(&module)?)
        .with_context(|| format!("cannot make a component of {}", module.display()))?;
    let out = out.unwrap_or(dir);
    let file = out.join(module.file_name().unwrap_or_default().to_string_lossy().replace('_', "-"));
    let draft = file.with_extension("part");
    std::fs::create_dir_all(&out)
        .and_then(|()| std::fs::write(&draft, component))
        .and_then(|()| std::fs::rename(&draft, &file))
        .with_context(|| format!("cannot write {}", file.display()))?;
    eprintln!("Built {}", file.display());
    Ok(())
}

fn build_module(dir: &Path) -> Result<PathBuf> {
    let manifest = dir.join("Cargo.toml");
    ensure!(manifest.is_file(), "{} does not exist: name the folder of a plugin's crate", manifest.display());
    // A profile of our own, so that any crate gives a small module.
    let profile = ["inherits='release'", "opt-level='s'", "lto=true", "codegen-units=1", "strip=true"];
    let built = process::Command::new("cargo")
        .args(["build", "--lib", "--target=wasm32-unknown-unknown", "--message-format=json-render-diagnostics"])
        .args(profile.map(|setting| format!("--config=profile.plugin.{setting}")))
        .args(["--profile=plugin", "--manifest-path"])
        .arg(&manifest)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo: install Rust")?;
    ensure!(built.status.success(), "cargo could not build {}", dir.display());
    let lines = built.stdout.split(|byte| *byte == b'\n');
    let files = lines.filter_map(|line| serde_json::from_slice::<Artifact>(line).ok()).flat_map(|made| made.filenames);
    let mut modules = files.filter(|file| file.extension().is_some_and(|extension| extension == "wasm"));
    modules.next_back().context("cargo made no .wasm file: set crate-type = [\"cdylib\"] under [lib]")
}
