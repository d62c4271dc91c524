//! What moves need of the cluster and of the network. `reconcile` takes their steps.

pub(super) mod fetch;
pub(super) mod pods;
pub mod records;
pub(super) mod server;
