//! The command line. One file per subcommand.

mod config;
mod doctor;
mod health;
mod logs;
mod plugin;
mod run;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::model::text::is_dns_name;
use crate::runtime::Engine;

/// A Kubernetes storage provisioner whose backends are WebAssembly plugins.
#[derive(Parser)]
#[command(name = "wharfinger", version)]
enum Command {
    /// Serve the claims of the configured backends
    Run(run::Args),
    /// Check that this node has what its backends need. Changes nothing, and needs no cluster
    Doctor(NodeArgs),
    /// Work with a config file
    #[command(subcommand)]
    Config(config::Command),
    /// Work with plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
}

/// The flags of every command that works on a node.
#[derive(clap::Args)]
struct NodeArgs {
    /// The config file
    #[arg(long, value_name = "FILE", default_value = "/etc/wharfinger/config.yaml")]
    config: PathBuf,
    /// The name of this node in the cluster
    #[arg(long, value_name = "NAME", env = "NODE_NAME", value_parser = node_name)]
    node: String,
}

fn node_name(text: &str) -> Result<String, &'static str> {
    is_dns_name(text).then(|| text.into()).ok_or("it is not a node name: use one that `kubectl get nodes` shows")
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::run(args),
        Command::Doctor(args) => doctor::run(&args),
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
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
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
