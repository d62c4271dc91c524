//! `wharfinger plugin update`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::kit;
use super::language::Language;
use crate::cli::output::print;
use crate::runtime::{WIT_VERSION, parse_version};

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(Args { dir }: &Args) -> Result<()> {
    let (language, copy) = (Language::of_project(dir)?, dir.join(kit::FOLDER));
    let is_copy = copy.join("wit/plugin.wit").is_file() && !copy.join("Cargo.toml").exists();
    let manifest = fs::read_to_string(dir.join("Cargo.toml")).unwrap_or_default();
    let is_lost = !copy.exists() && (language != Language::Rust || manifest.contains("\"wharfinger/plugins/sdk\""));
    ensure!(
        is_copy || is_lost,
        "{} is no copy that `wharfinger plugin new` has made, so there is nothing to update",
        copy.display()
    );
    check_not_newer(&copy)?;
    let mut stale = kit::files(language);
    stale.retain(|(path, text)| !fs::read_to_string(copy.join(path)).is_ok_and(|old| old.lines().eq(text.lines())));
    let release = env!("CARGO_PKG_VERSION");
    if stale.is_empty() {
        return print(&format!("{} is already that of Wharfinger {release}.\n", copy.display()));
    }
    // Its author may have changed them.
    let replaced: Vec<_> =
        stale.iter().filter_map(|(path, _)| Some((*path, fs::read(copy.join(path)).ok()?))).collect();
    let mut kept = String::new();
    if !replaced.is_empty() {
        let backup = tempfile::Builder::new().prefix("wharfinger.old-").tempdir_in(dir);
        let backup = backup.with_context(|| format!("cannot write to {}", dir.display()))?.keep();
        kit::write(&backup, replaced)?;
        kept = format!("The files that it replaced are in {}, which you can remove.\n", backup.display());
    }
    kit::write(&copy, stale)?;
    print(&format!("Updated {} to Wharfinger {release}.\n{kept}", copy.display()))
}

fn check_not_newer(copy: &Path) -> Result<()> {
    let version_after = |path: &str, start: &str| {
        let text = fs::read_to_string(copy.join(path)).ok()?;
        parse_version(text.split_once(start)?.1.split([';', '"']).next()?)
    };
    let is_newer = version_after("wit/plugin.wit", "package wharfinger:plugin@") > Some(WIT_VERSION)
        || version_after(kit::SDK_MANIFEST, "\nversion = \"") > parse_version(env!("CARGO_PKG_VERSION"));
    ensure!(!is_newer, "{} is from a newer release than this program: upgrade Wharfinger", copy.display());
    Ok(())
}
