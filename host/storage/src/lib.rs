//! Where volumes lie, how they are served, and the marks that say whose they are. Knows neither WebAssembly nor
//! Kubernetes. docs/architecture.md says how to add a store or an export.

// A new kind of store, place, source or state must not slip through an arm that was written for the old ones.
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

pub mod advice;
pub mod cluster;
pub mod config;
pub mod examination;
pub mod exports;
pub mod fault;
pub mod filesystem;
pub mod health;
pub mod import;
pub mod model;
pub mod mounted;
pub mod moving;
pub mod node_state;
pub mod offline;
pub mod shutdown;
pub mod snapshots;
pub mod staging;
pub mod stores;
pub mod system;
pub mod transfer;

mod access;
mod features;
mod handle;
mod locked_volume;
mod origin;
mod parts;
mod probe;
mod rota;
mod storage;
mod store;
mod threads;
mod unlocker;
mod volume;

pub use access::Access;
pub use features::{Cloning, Features, MarkHome, Snapshots};
pub use handle::StoreHandle;
pub use locked_volume::LockedVolume;
pub use parts::{Data, Device, Directory, Disk};
pub use rota::Rota;
pub use storage::{Saved, Storage};
pub use store::{Chaps, Lender, Listed, Reader, Reading, Store};
pub use threads::wait;
pub use volume::Volume;
