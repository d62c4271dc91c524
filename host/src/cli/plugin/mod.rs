//! `wharfinger plugin`

mod build;
mod inspect;
mod kit;
mod language;
mod new;
mod push;
mod source;
mod test;
mod update;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a working plugin project, in a new folder
    New(new::Args),
    /// Build a component from Rust, Python, JavaScript or C
    Build(build::Args),
    /// Show what a plugin offers and needs, and a config entry for it
    Inspect(inspect::Args),
    /// Check that a plugin keeps the rules, on real storage. Needs no cluster
    Test(test::Args),
    /// Put a plugin and its templates into a registry, and print its reference with the digest
    Push(push::Args),
    /// Bring a project's copy of the SDK and the WIT up to date
    Update(update::Args),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::New(args) => new::run(&args),
        Command::Build(args) => build::run(args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Test(args) => test::run(&args),
        Command::Push(args) => push::run(&args),
        Command::Update(args) => update::run(&args),
    }
}
