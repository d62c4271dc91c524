//! Logical volumes in the granted volume groups.

pub mod calls;
mod import;
mod long_jobs;
mod snapshots;
mod storage;
mod store;

pub(super) use store::LvmStore;
