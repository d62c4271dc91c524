//! The host's privileges, cut down to one volume and one grant. One module per WIT import.

mod call;
pub mod commands;
pub mod csi;
pub mod dirs;
mod disk;
pub mod doctor;
pub mod filesystem;
pub mod import;
pub mod iscsi;
pub mod local;
mod locked_volume;
pub mod lvm;
pub mod nfs;
mod origin;
pub mod publish;
pub mod recovery;
mod store;
mod sweep;
mod volume;

pub use call::{Call, Device, Directory, NodeInfo, Operation};
pub use locked_volume::LockedVolume;
pub use store::{Access, Pool, Store, StoreHealth};
pub use sweep::{Chaps, Listed};
pub use volume::Volume;
