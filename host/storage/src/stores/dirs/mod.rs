//! Directories below a root.

pub mod calls;
mod copy;
mod import;
mod limits;
mod snapshots;
mod storage;
mod store;
mod sweep;
#[cfg(test)]
mod tests;

pub(super) use store::DirStore;
