//! What the operator's command templates make. The marks lie in a state folder.

pub mod calls;
mod execution;
pub mod snapshots;
mod storage;
mod store;
mod tool;

pub(super) use store::CommandStore;
