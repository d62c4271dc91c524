//! `wharfinger node`

mod drain;
mod forget;

use anyhow::Result;

use super::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Cordon a node, and move all its volumes to other nodes that have room
    Drain(drain::Args),
    /// Release the PVs of a node that is gone for good. Destroys no data
    Forget(forget::Args),
}

pub async fn run(Args { command, remote }: Args) -> Result<()> {
    let kube = &remote.connect().await?;
    match command {
        Command::Drain(args) => drain::run(kube, &args).await,
        Command::Forget(args) => forget::run(kube, &args).await,
    }
}
