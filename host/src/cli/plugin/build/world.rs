//! The WIT that a plugin is built against, where its language has no SDK to hold that.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;
use wharfinger_storage::model::error::IoResult;
use wit_bindgen_core::wit_parser::{Resolve, WorldId, WorldKey};

use crate::cli::plugin::kit;

/// The name of the project's world.
pub const NAME: &str = "app";

/// Makes a folder whose `wit` has the project's copy of the WIT, or else ours, and its world.wit, or else `world`.
pub fn lay_out(project: &Path, world: &str) -> Result<TempDir> {
    let scratch = tempfile::tempdir()?;
    let own = |file: &Path, default: &str| {
        let text = fs::read_to_string(file).if_found().with_context(|| format!("cannot read {}", file.display()))?;
        anyhow::Ok(text.as_deref().unwrap_or(default).trim_start_matches('\u{feff}').to_string())
    };
    for (path, text) in kit::WIT {
        kit::write(scratch.path(), [(path, own(&project.join(kit::FOLDER).join(path), text)?)])?;
    }
    kit::write(scratch.path(), [("wit/world.wit", own(&project.join("world.wit"), world)?)])?;
    Ok(scratch)
}

/// Reads what [`lay_out`] has made.
pub fn read(scratch: &Path) -> Result<(Resolve, WorldId)> {
    let mut resolve = Resolve::default();
    let read =
        resolve.push_dir(scratch.join("wit")).and_then(|(package, _)| resolve.select_world(&[package], Some(NAME)));
    Ok((resolve, read.context("cannot read the WIT: correct world.wit")?))
}

/// Each with its name, and its name in full.
pub fn interfaces<'a>(resolve: &Resolve, keys: impl Iterator<Item = &'a WorldKey>) -> Vec<(String, String)> {
    let names = |key: &WorldKey| match key {
        WorldKey::Interface(id) => Some((resolve.interfaces[*id].name.clone()?, resolve.id_of(*id)?)),
        WorldKey::Name(_) => None,
    };
    keys.filter_map(names).collect()
}

/// With these optional exports.
pub fn exporting<'a>(exports: impl IntoIterator<Item = &'a str>) -> String {
    let exports: String = exports.into_iter().map(|name| format!(" export {name};")).collect();
    format!("world {NAME} {{ include plugin;{exports} }}")
}
