//! Directories below a root.

pub mod calls;
mod copy;
mod import;
mod limits;
mod snapshots;
mod storage;
mod store;

pub(super) use store::DirStore;
