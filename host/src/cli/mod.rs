//! The command line. One file per subcommand.

mod claim;
mod claims;
mod class;
mod config;
mod doctor;
mod engine;
mod health;
mod here;
mod hosts;
mod import;
mod kubeconfig;
mod logs;
mod migrate;
mod moving;
mod node;
mod orphans;
mod output;
mod plugin;
mod proxy;
mod recover;
mod remote;
mod run;
mod session;
mod snapshot;
mod status;
mod values;
mod volumes;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::here::NodeArgs;
use self::output::print;
use crate::registry;
use crate::runtime::{child, return_freed_memory};

/// A Kubernetes storage provisioner whose backends are WebAssembly plugins.
#[derive(Parser)]
#[command(name = "wharfinger", version)]
enum Command {
    /// Serve the claims of the configured backends
    Run(run::Args),
    /// Show each host's backends, plugins, health and room
    Status(status::Args),
    /// List claims, of any provisioner
    Claims(claims::Args),
    /// List PersistentVolumes, of any provisioner
    Volumes(volumes::Args),
    /// List VolumeSnapshots, of any driver
    Snapshots(snapshot::list::Args),
    /// List StorageClasses
    Classes(class::ListArgs),
    /// Make, grow, move, convert or explain a claim
    Claim(claim::Args),
    /// Take or restore a snapshot
    Snapshot(snapshot::Args),
    /// Make or check a StorageClass
    Class(class::Args),
    /// Move a node's volumes away, or deal with one that is gone
    Node(node::Args),
    /// On a node: list our storage that no PV or snapshot names, or purge it
    Orphans(orphans::Args),
    /// On a node: bind an LV or a directory that exists to a claim
    Import(import::Args),
    /// On a node: give the volumes of a cluster that is gone their PVs in this one
    Recover(recover::Args),
    /// Move over from another provisioner
    #[command(subcommand)]
    Migrate(migrate::Command),
    /// On a node: check that it has what its backends need. Changes nothing, and needs no cluster
    #[command(mut_arg("node", here::default_to_host_name))]
    Doctor(NodeArgs),
    /// Work with a config file
    #[command(subcommand)]
    Config(config::Command),
    /// Work with plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// To be called before any thread is started.
pub fn main() -> ExitCode {
    proxy::tidy_environment();
    return_freed_memory();
    // No subcommand, since completion scripts offer even the hidden ones.
    let result = match std::env::args_os().nth(1).as_ref().and_then(|word| word.to_str()) {
        Some(child::COMMAND) => child::main(&child::Args::parse_from(std::env::args_os().skip(1))),
        Some(registry::child::COMMAND) => registry::child::main(),
        _ => dispatch(Command::parse()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Run(args) => run::run(args),
        Command::Status(args) => remote::block_on(status::run(args)),
        Command::Claims(args) => remote::block_on(claims::run(args)),
        Command::Volumes(args) => remote::block_on(volumes::run(args)),
        Command::Classes(args) => remote::block_on(class::list(args)),
        Command::Claim(args) => remote::block_on(claim::run(args)),
        Command::Snapshots(args) => remote::block_on(snapshot::list::run(args)),
        Command::Snapshot(args) => remote::block_on(snapshot::run(args)),
        Command::Class(args) => remote::block_on(class::run(args)),
        Command::Node(args) => remote::block_on(node::run(args)),
        Command::Orphans(args) => orphans::run(&args),
        Command::Import(args) => import::run(&args),
        Command::Recover(args) => recover::run(&args),
        Command::Migrate(command) => migrate::run(&command),
        Command::Doctor(args) => doctor::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "wharfinger", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Config(command) => config::run(command),
        Command::Plugin(command) => plugin::run(command),
    }
}
