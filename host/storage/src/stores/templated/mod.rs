//! What the operator's templates make. Storage on this node has its marks in a state folder. Storage that is elsewhere
//! has them in the cluster.

mod answer;
pub mod calls;
mod execution;
mod link;
mod lookups;
mod node_path;
mod node_storage;
mod node_store;
pub mod on_node;
mod remote_storage;
mod remote_store;
mod runner;
pub mod snapshots;
pub mod sources;
mod started;
mod tool;
mod work;

pub(super) use node_store::NodeStore;
pub(super) use remote_store::RemoteStore;
