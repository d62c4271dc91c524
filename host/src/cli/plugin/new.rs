//! `wharfinger plugin new`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use wharfinger_storage::model::text::is_dns_name;

use super::kit;
use super::language::Language;
use crate::cli::output::print;

/// The first plugin that anyone reads is also the one that they start from.
const RUST: &str = include_str!("../../../../plugins/local/src/lib.rs");
const PYTHON: &str = include_str!("../../../../plugins/examples/python/app.py");
const JAVASCRIPT: &str = include_str!("../../../../plugins/examples/javascript/app.js");
const C: &str = include_str!("../../../../plugins/examples/c/app.c");
const WORLD: &str = include_str!("../../../../plugins/examples/c/world.wit");
const CLIPPY: &str = r#"disallowed-macros = [
    { path = "std::println", reason = "a plugin has no stdout: use log::info!" },
    { path = "std::print", reason = "a plugin has no stdout: use log::info!" },
    { path = "std::dbg", reason = "a plugin has no stderr: use log::info!" },
    { path = "std::eprint", reason = "a plugin has no stderr: use log::warn!" },
    { path = "std::eprintln", reason = "a plugin has no stderr: use log::warn!" },
]
disallowed-methods = [
    { path = "std::time::SystemTime::now", reason = "it panics in a plugin: use clock::now" },
    { path = "std::time::SystemTime::elapsed", reason = "it panics in a plugin: use clock::now" },
    { path = "std::time::Instant::now", reason = "it panics in a plugin: use clock::now" },
]
"#;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's name, or a path that ends in it
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// The language to write it in
    #[arg(long, value_enum, ignore_case = true, default_value = "rust")]
    lang: Language,
}

pub fn run(Args { folder, lang }: &Args) -> Result<()> {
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
    let files = own_files(*lang, &name);
    let source = files[0].0;
    kit::write(folder, files)?;
    kit::write(&folder.join(kit::FOLDER), kit::files(*lang))?;
    let folder = folder.display();
    print(&format!(
        "Made {folder}. Edit {folder}/{source}, and then:\n  wharfinger plugin build {folder}\n  wharfinger plugin test {folder}/{name}.wasm\n"
    ))
}

/// The one to edit comes first.
fn own_files(language: Language, name: &str) -> Vec<(&'static str, String)> {
    let named = |source: &str, example: &str| {
        (language.marker(), source.replace(&format!("{example:?}"), &format!("{name:?}")))
    };
    let ignoring = |made: &str| (".gitignore", format!("/*.wasm\n/wharfinger.old-*/\n{made}"));
    match language {
        Language::Rust => vec![
            ("src/lib.rs", RUST.replace("new(\"local\"", "new(env!(\"CARGO_PKG_NAME\")").replace("Local", "Plugin")),
            ("Cargo.toml", manifest(name)),
            ("clippy.toml", CLIPPY.into()),
            ignoring("/target/\n"),
        ],
        Language::Python => vec![named(PYTHON, "python"), ignoring("__pycache__/\n")],
        Language::Javascript => vec![named(JAVASCRIPT, "javascript"), ("world.wit", WORLD.into()), ignoring("")],
        Language::C => vec![named(C, "c"), ("world.wit", WORLD.into()), ignoring("/bindings/\n")],
    }
}

fn manifest(name: &str) -> String {
    format!(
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
    )
}
