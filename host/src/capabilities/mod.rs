//! The host's privileges, cut down to one volume and one grant. One module per WIT import.

mod call;
pub mod commands;
pub mod csi;
pub mod dirs;
mod disk;
pub mod doctor;
pub mod filesystem;
mod hold;
pub mod import;
pub mod iscsi;
pub mod local;
pub mod lvm;
pub mod nfs;
mod origin;
pub mod publish;
pub mod recovery;
mod store;
mod sweep;
mod volume;

pub use call::{Call, Device, Directory, Operation, Surroundings};
pub use hold::Hold;
pub use store::{Access, Pool, Store, Survey};
pub use sweep::{Chaps, Listed};
pub use volume::Volume;
