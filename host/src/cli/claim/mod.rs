//! `wharfinger claim`

mod bound;
mod convert;
mod ensure;
mod events;
mod expand;
mod findings;
pub mod lookup;
mod move_to;
mod pending;
mod pods;
mod quota;
mod status;
pub mod waiting;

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
    /// Make a claim unless it exists
    Ensure(ensure::Args),
    /// Ask for a larger size
    Expand(expand::Args),
    /// Give its volume a csi PV, which can have snapshots, in place of the one that it has
    Convert(convert::Args),
    /// Move its volume to another node
    Move(move_to::Args),
    /// Say why a claim is in its state, and what its volume is
    Status { name: String },
}

pub async fn run(Args { command, output, remote }: Args) -> Result<()> {
    let kube = &remote.connect().await?;
    match command {
        Command::Ensure(args) => ensure::run(kube, &args, &output).await,
        Command::Expand(args) => expand::run(kube, &args, &output).await,
        Command::Convert(args) => convert::run(kube, &remote, &args, &output).await,
        Command::Move(args) => move_to::run(kube, &args, &output).await,
        Command::Status { name } => status::run(kube, &name, &output).await,
    }
}
