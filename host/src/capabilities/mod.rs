//! The host's privileges, cut down to one volume and one grant. One module per WIT import.

mod call;
pub mod dirs;
pub mod local;
pub mod nfs;
mod store;
mod volume;

pub use call::{Call, Directory, Operation};
pub use store::{Hold, Store};
pub use volume::Volume;
