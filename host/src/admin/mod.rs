//! What an operator's commands do to storage and to its PVs. They work beside a running host.

pub mod conversion;
pub mod forget;
pub mod import;
mod local_backend;
pub mod moving;
mod orphans;
pub mod recovery;
pub mod relocate;
pub mod snapshots;

pub use local_backend::LocalBackend;
