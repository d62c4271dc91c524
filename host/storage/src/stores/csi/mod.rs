//! A CSI driver's volumes. They have no marks of their own: the host is told what to assume.

pub mod calls;
mod requests;
mod storage;
mod store;

pub use storage::{CallContext, assume, may_exist};
pub(super) use store::CsiStore;
