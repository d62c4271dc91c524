//! `wharfinger snapshot` and `wharfinger snapshots`. They work with any driver's.

pub mod list;
mod prune;
mod restore;
mod row;
mod take;

use anyhow::Result;

use super::output::Output;
use super::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take a snapshot of a claim, or of each claim with some labels
    Take(take::Args),
    /// Make a new claim that holds what a snapshot does
    Restore(restore::Args),
}

pub async fn run(Args { command, output, remote }: Args) -> Result<()> {
    let kube = &remote.connect().await?;
    row::require_crds(kube).await?;
    match command {
        Command::Take(args) => take::run(kube, &args, &output).await,
        Command::Restore(args) => restore::run(kube, &args, &output).await,
    }
}
