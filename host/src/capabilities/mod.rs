//! The host's privileges, cut down to one volume and one grant. One file for each WIT import: it checks the grant and
//! what the plugin asks, and calls into storage.

mod call;
pub mod commands;
pub mod csi;
pub mod dirs;
pub mod filesystem;
pub mod iscsi;
pub mod local;
pub mod lvm;
pub mod nfs;
pub mod publish;
pub mod templates;

pub use call::{Call, Operation, SizeRange, StoreCall};
