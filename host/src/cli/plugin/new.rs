//! `wharfinger plugin new`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wharfinger_storage::model::text::is_dns_name;

use crate::cli::output::print;

/// Files of this repository, each with its path.
macro_rules! carried {
    ($($path:literal),+) => {
        [$(($path, include_str!(concat!("../../../../", $path)))),+]
    };
}

pub const WIT: [(&str, &str); 3] = carried!("wit/types.wit", "wit/capabilities.wit", "wit/plugin.wit");
const SDK: [(&str, &str); 19] = carried!(
    "LICENSE",
    "plugins/sdk/src/lib.rs",
    "plugins/sdk/src/builders.rs",
    "plugins/sdk/src/check.rs",
    "plugins/sdk/src/clock.rs",
    "plugins/sdk/src/directory.rs",
    "plugins/sdk/src/exports.rs",
    "plugins/sdk/src/fake/mod.rs",
    "plugins/sdk/src/fake/directories.rs",
    "plugins/sdk/src/fake/disks.rs",
    "plugins/sdk/src/fake/driver.rs",
    "plugins/sdk/src/fake/state.rs",
    "plugins/sdk/src/fake/templates.rs",
    "plugins/sdk/src/fake/types.rs",
    "plugins/sdk/src/log.rs",
    "plugins/sdk/src/logical.rs",
    "plugins/sdk/src/spelling.rs",
    "plugins/sdk/src/template.rs",
    "plugins/sdk/src/testing.rs"
);
const SDK_MANIFEST: &str = include_str!("../../../../plugins/sdk/Cargo.toml");
/// The first plugin that anyone reads is also the one that they start from.
const START: &str = include_str!("../../../../plugins/local/src/lib.rs");

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's name, or a path that ends in it
    #[arg(value_name = "NAME")]
    folder: PathBuf,
}

pub fn run(Args { folder }: &Args) -> Result<()> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_valid = is_dns_name(&name)
        && name.len() <= 48
        && !name.contains('.')
        && name.starts_with(|c: char| c.is_ascii_lowercase());
    ensure!(
        is_valid,
        "{name:?} cannot name a backend: use up to 48 lower-case letters, digits and `-`, with a letter first"
    );
    ensure!(!folder.exists(), "{} exists: choose another name", folder.display());
    let (version, rust) = (env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_RUST_VERSION"));
    let manifest = format!(
        r#"[package]
name = "{name}"
description = "A Wharfinger backend"
version = "0.1.0"
edition = "2024"

[lib]
crate-type = ["cdylib"]

[dependencies]
wharfinger-sdk = {{ path = "wharfinger/plugins/sdk" }}

[workspace]
exclude = ["wharfinger"]
"#
    );
    let dependencies =
        SDK_MANIFEST.lines().skip_while(|line| !line.starts_with("[target.")).take_while(|line| !line.is_empty());
    let sdk_manifest = format!(
        "[package]\nname = \"wharfinger-sdk\"\nversion = \"{version}\"\nedition = \"2024\"\nrust-version = \"{rust}\"\nlicense = \"Apache-2.0\"\n\n{}\n",
        dependencies.collect::<Vec<_>>().join("\n")
    );
    let source = START.replace("new(\"local\"", "new(env!(\"CARGO_PKG_NAME\")").replace("Local", "Plugin");
    write(folder, [("Cargo.toml", &*manifest), ("src/lib.rs", &source), (".gitignore", "/target/\n/*.wasm\n")])?;
    write(&folder.join("wharfinger"), WIT.into_iter().chain(SDK).chain([("plugins/sdk/Cargo.toml", &*sdk_manifest)]))?;
    let folder = folder.display();
    print(&format!(
        "Made {folder}. Edit {folder}/src/lib.rs, and then:\n  wharfinger plugin build {folder}\n  wharfinger plugin test {folder}/{name}.wasm\n"
    ))
}

pub fn write<'a>(folder: &Path, files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<()> {
    files.into_iter().try_for_each(|(path, text)| {
        let file = folder.join(path);
        let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&file, text));
        written.with_context(|| format!("cannot write {}", file.display()))
    })
}
