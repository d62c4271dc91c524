//! `wharfinger plugin`

mod build;
mod inspect;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build a Rust plugin into a component. Needs cargo with the wasm32-unknown-unknown target
    Build(build::Args),
    /// Show what a plugin offers and needs, and a config entry for it
    Inspect(inspect::Args),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Build(args) => build::run(args),
        Command::Inspect(args) => inspect::run(&args),
    }
}
