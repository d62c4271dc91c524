//! The compiler's own process. It reads a plugin from stdin, and writes its code to stdout and a [`Report`] to stderr.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use wharfinger_storage::model::text::{clip, sha256};

use super::confine::confine;
use super::footprint::Footprint;

/// The first argument that runs [`main`].
pub const COMMAND: &str = "compile-plugin";

#[derive(clap::Parser)]
pub struct Args {
    digest: String,
    memory: u64,
    cpu_seconds: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Compiled(Footprint),
    Refused(String),
    OutOfMemory,
    /// The file is no longer the one with this digest.
    Changed,
}

/// Code runs only in an engine with the settings of the one that compiled it.
pub fn engine_config() -> wasmtime::Config {
    let mut config = wasmtime::Config::new();
    // The last three are for debuggers, and cost memory.
    config.epoch_interruption(true).generate_address_map(false).native_unwind_info(false).debug_symbols(false);
    // Each frame would copy its function's name, which may be megabytes long.
    config.wasm_backtrace_max_frames(None);
    config
}

pub fn main(args: &Args) -> Result<()> {
    let report = match compile(args) {
        Ok(report) => report,
        Err(error) if error.chain().any(is_out_of_memory) => Report::OutOfMemory,
        Err(error) => Report::Refused(clip(&format!("{error:#}"), 500)),
    };
    Ok(serde_json::to_writer(io::stderr(), &report)?)
}

fn is_out_of_memory(error: &(dyn std::error::Error + 'static)) -> bool {
    let is_from_io = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::OutOfMemory);
    // wasmtime's own error loses its type on the way here.
    is_from_io || error.to_string().starts_with("out of memory")
}

fn compile(Args { digest, memory, cpu_seconds }: &Args) -> Result<Report> {
    let engine = wasmtime::Engine::new(&engine_config())?;
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let length = usize::try_from(input.metadata()?.len())?;
    confine(*memory, *cpu_seconds).context("the compiler cannot be confined")?;

    let mut component = Vec::new();
    component.try_reserve_exact(length).map_err(io::Error::from)?;
    input.read_to_end(&mut component)?;
    // The bytes that were hashed, and perhaps pinned, are the bytes that run.
    if sha256(&component) != *digest {
        return Ok(Report::Changed);
    }
    if component.starts_with(b"\0asm\x01\0\0\0") {
        bail!("it is a core module, not a component: build it with `wharfinger plugin build`");
    }
    ensure!(component.starts_with(b"\0asm"), "it is not WebAssembly: copy the plugin again");
    let code = engine.precompile_component(&component).map_err(anyhow::Error::from);
    let code = code.context("it is incomplete or broken, or needs a newer host")?;
    let footprint = Footprint::of(&component, &code)?;
    hand_over(code, &output)?;
    Ok(Report::Compiled(footprint))
}

/// The output lies in memory too, so the code is moved there piece by piece, and is never held twice.
fn hand_over(mut code: Vec<u8>, output: &File) -> io::Result<()> {
    while !code.is_empty() {
        let start = code.len().saturating_sub(1 << 20);
        output.write_all_at(&code[start..], start as u64)?;
        code.truncate(start);
        code.shrink_to_fit();
    }
    Ok(())
}
