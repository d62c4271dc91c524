//! Builds a plugin in C, from every .c file in its folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use wit_bindgen_c::{Enabled, Opts};
use wit_bindgen_core::Files;
use wit_bindgen_core::wit_parser::World;

use super::{toolchain, world};
use crate::cli::plugin::kit;
use crate::runtime::componentize;

const INSTALL: &str = "apt-get install clang lld wasi-libc libclang-rt-dev-wasm32";

pub fn build(project: &Path) -> Result<Vec<u8>> {
    let scratch = world::lay_out(project, &world::exporting([]))?;
    // In the project, so that its author and their editor can read the header.
    let bindings = project.join("bindings");
    let generated = generate(scratch.path())?;
    kit::write(&bindings, generated.iter())?;

    let module = scratch.path().join("app.wasm");
    let files = fs::read_dir(project)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<PathBuf>>>()?;
    let mut sources: Vec<_> = files.into_iter().filter(|file| file.extension().is_some_and(|end| end == "c")).collect();
    sources.sort();
    sources.extend(generated.iter().filter(|(name, _)| !name.ends_with(".h")).map(|(name, _)| bindings.join(name)));
    let mut clang = Command::new("clang");
    clang
        .args(["--target=wasm32-wasi", "-mexec-model=reactor", "-Os", "-Wall", "-Wl,--strip-debug", "-I"])
        .arg(&bindings);
    toolchain::run(clang.args(sources).arg("-o").arg(&module), INSTALL)?.with_context(|| {
        let project = project.display();
        format!(
            "clang could not build {project}. If it lacks wasm-ld, a standard header or a library, run:\n  {INSTALL}"
        )
    })?;
    componentize(&fs::read(module)?).context("cannot make a component: define each function that world.wit exports")
}

fn generate(scratch: &Path) -> Result<Files> {
    let (mut resolve, world) = world::read(scratch)?;
    let World { imports, exports, .. } = &resolve.worlds[world];
    // `dirs_create`, and not `wharfinger_plugin_dirs_create`.
    let interfaces = world::interfaces(&resolve, imports.keys().chain(exports.keys()));
    let rename = interfaces.into_iter().map(|(name, in_full)| (in_full, name)).collect();
    let mut files = Files::default();
    let options = Opts { autodrop_borrows: Enabled::Yes, rename, ..Default::default() };
    options.build().generate(&mut resolve, world, &mut files)?;
    Ok(files)
}
