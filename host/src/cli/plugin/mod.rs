//! `wharfinger plugin`

mod build;
mod inspect;
mod new;
mod test;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a working plugin project, in a new folder
    New(new::Args),
    /// Build a component: from Rust with cargo and its wasm32-unknown-unknown target, or from app.py with componentize-py
    Build(build::Args),
    /// Show what a plugin offers and needs, and a config entry for it
    Inspect(inspect::Args),
    /// Check that a plugin keeps the rules, on real storage. Needs no cluster
    Test(test::Args),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::New(args) => new::run(&args),
        Command::Build(args) => build::run(args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Test(args) => test::run(&args),
    }
}
