//! The command line. One file per subcommand.

mod config;
mod health;
mod logs;
mod plugin;
mod run;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::runtime::Engine;

/// A Kubernetes storage provisioner whose backends are WebAssembly plugins.
#[derive(Parser)]
#[command(name = "wharfinger", version)]
enum Command {
    /// Serve the claims of the configured backends
    Run(run::Args),
    /// Work with a config file
    #[command(subcommand)]
    Config(config::Command),
    /// Work with plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::run(args),
        Command::Config(command) => config::run(command),
        Command::Plugin(command) => plugin::run(command),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// For commands that load plugins outside a running host.
fn with_engine<T>(work: impl FnOnce(&Engine) -> Result<T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build()?;
    let _inside = runtime.enter();
    work(&Engine::new()?)
}

/// Unlike `print!`, takes a closed pipe calmly.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
