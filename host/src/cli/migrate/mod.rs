//! `wharfinger migrate`. Nothing outside this folder knows of the provisioners that it names.

mod labdisk;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the config that takes LabDisk's place; or, on a node that has that config, import LabDisk's volumes
    Labdisk(labdisk::Args),
}

pub fn run(Command::Labdisk(args): &Command) -> anyhow::Result<()> {
    labdisk::run(args)
}
