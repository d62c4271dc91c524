//! Builds a plugin in Rust.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::toolchain;
use crate::runtime::componentize;

const TARGET: &str = "wasm32-unknown-unknown";
/// Our own, so that any crate gives a small module. It keeps the names of functions, for backtraces.
const PROFILE: [&str; 5] = ["inherits='release'", "opt-level='s'", "lto=true", "codegen-units=1", "strip='debuginfo'"];

/// A line of cargo's JSON output.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

/// The crate's name, and its component.
pub fn build(dir: &Path) -> Result<(String, Vec<u8>)> {
    let module = build_module(dir)?;
    let component = componentize(&std::fs::read(&module)?)
        .with_context(|| format!("cannot make a component of {}", module.display()))?;
    Ok((module.file_stem().unwrap_or_default().display().to_string(), component))
}

fn build_module(dir: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--lib", "--target", TARGET, "--message-format=json-render-diagnostics"]);
    cargo.args(PROFILE.map(|setting| format!("--config=profile.plugin.{setting}")));
    cargo.args(["--profile=plugin", "--manifest-path"]).arg(dir.join("Cargo.toml"));
    let install = format!("curl -fsSL https://sh.rustup.rs | sh -s -- --target {TARGET}");
    let Some(printed) = toolchain::run(&mut cargo, &install)? else {
        ensure!(!lacks_target(), "Rust lacks the target {TARGET}. To install it, run:\n  rustup target add {TARGET}");
        bail!("cargo could not build {}", dir.display());
    };
    let lines = printed.split(|byte| *byte == b'\n');
    let files = lines.filter_map(|line| serde_json::from_slice::<Artifact>(line).ok()).flat_map(|made| made.filenames);
    let mut modules = files.filter(|file| file.extension().is_some_and(|extension| extension == "wasm"));
    modules.next_back().context("cargo made no .wasm file: set crate-type = [\"cdylib\"] under [lib]")
}

fn lacks_target() -> bool {
    let asked = Command::new("rustc").args(["--print=target-libdir", "--target", TARGET]).output();
    asked.is_ok_and(|told| told.status.success() && !Path::new(String::from_utf8_lossy(&told.stdout).trim()).exists())
}
