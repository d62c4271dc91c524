//! `wharfinger plugin build`

use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::new;
use crate::runtime::componentize;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's folder: a crate, or one with app.py
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where to put <name>.wasm, and the files of DIR/templates. May be a running host's plugin folder [default: DIR]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

/// A line of cargo's JSON output.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

pub fn run(Args { dir, out }: Args) -> Result<()> {
    let is_python = !dir.join("Cargo.toml").exists() && dir.join("app.py").exists();
    let (name, component) = if is_python { build_python(&dir)? } else { build_rust(&dir)? };
    let templates = std::fs::read_dir(dir.join("templates")).into_iter().flatten().flatten().map(|entry| entry.path());
    let templates = templates.filter(|file| file.extension().is_some_and(|ending| ending == "yaml"));
    let out = out.unwrap_or(dir);
    std::fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;
    // First, since the new plugin may need them.
    for file in templates {
        put(&out.join(file.file_name().unwrap_or_default()), &std::fs::read(&file)?)?;
    }
    let file = out.join(format!("{}.wasm", name.replace('_', "-")));
    put(&file, &component)?;
    eprintln!("Built {}", file.display());
    Ok(())
}

/// In one step, since a host may be watching.
fn put(file: &Path, bytes: &[u8]) -> Result<()> {
    let draft = file.with_extension("part");
    let written = std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(&draft, file));
    written.with_context(|| format!("cannot write {}", file.display()))
}

fn build_rust(dir: &Path) -> Result<(String, Vec<u8>)> {
    let module = build_module(dir)?;
    let component = componentize(&std::fs::read(&module)?)
        .with_context(|| format!("cannot make a component of {}", module.display()))?;
    Ok((module.file_stem().unwrap_or_default().display().to_string(), component))
}

/// The component is named as the folder.
fn build_python(dir: &Path) -> Result<(String, Vec<u8>)> {
    let (dir, scratch) = (dir.canonicalize()?, tempfile::tempdir()?);
    new::write(scratch.path(), new::WIT)?;
    new::write(scratch.path(), [("wit/app.wit", &*python_world(&std::fs::read_to_string(dir.join("app.py"))?))])?;
    let status = process::Command::new("componentize-py")
        .args(["--quiet", "--wit-path=wit", "--world=app"])
        .args(["componentize", "app", "--output=app.wasm", "--python-path"])
        .arg(&dir)
        .current_dir(scratch.path())
        .status()
        .context("cannot run componentize-py: install it with pip")?;
    ensure!(status.success(), "componentize-py could not build {}", dir.display());
    Ok((dir.file_name().unwrap_or_default().display().to_string(), std::fs::read(scratch.path().join("app.wasm"))?))
}

/// The world with the optional exports that the source has classes for.
fn python_world(source: &str) -> String {
    // A plugin may have a class of such a name for some other purpose.
    const EXPORTS: [(&str, &str, &str); 5] = [
        ("expansion", "class Expansion", ""),
        ("validation", "class Validation", "def check_parameters("),
        ("snapshots", "class Snapshots", "def restore("),
        ("capacity", "class Capacity", "def measure("),
        ("health", "class Health", "def check("),
    ];
    let has = |class: &str, method: &str| source.lines().any(|line| line.starts_with(class)) && source.contains(method);
    let exports = EXPORTS.iter().filter(|(_, class, method)| has(class, method));
    let exports: String = exports.map(|(name, ..)| format!(" export {name};")).collect();
    format!("world app {{ include plugin;{exports} }}")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_plugin_exports_only_what_it_has_a_class_for() {
        let (expansion, validation) =
            ("class Expansion(X):\n", "class Validation(X):\n    def check_parameters(self, all):\n");
        let cases = [
            ("class ValidationError(Exception):\nclass HealthError(Exception):\n".to_string(), ""),
            (expansion.into(), " export expansion;"),
            (validation.into(), " export validation;"),
            (format!("{validation}{expansion}"), " export expansion; export validation;"),
            ("class Capacity(X):\n    def measure(self):\n".into(), " export capacity;"),
        ];
        for (source, exports) in cases {
            assert_eq!(python_world(&source), format!("world app {{ include plugin;{exports} }}"));
        }
    }
}
