//! `wharfinger plugin build`

mod c;
mod rust;
mod scripts;
mod toolchain;
mod world;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::language::Language;

#[derive(clap::Args)]
pub struct Args {
    /// The plugin's folder: a crate, or one with app.py, app.js or app.c
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where to put <name>.wasm, and the files of DIR/templates. May be a running host's plugin folder [default: DIR]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

pub fn run(Args { dir, out }: Args) -> Result<()> {
    let language = Language::of_project(&dir)?;
    let project = dir.canonicalize()?;
    let folder_name = project.file_name().unwrap_or_default().display().to_string();
    let (name, component) = match language {
        Language::Rust => rust::build(&dir)?,
        Language::Python => (folder_name, scripts::build_python(&project)?),
        Language::Javascript => (folder_name, scripts::build_javascript(&project)?),
        Language::C => (folder_name, c::build(&project)?),
    };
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
