//! VolumeSnapshots of the host's own volumes. A guest has those of LVM and btrfs.

mod commands;
mod contents;
mod directories;
mod recovery;
pub mod rig;
mod sweep;
mod templates;

pub use sweep::sweep_snapshots;
