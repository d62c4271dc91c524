//! Kubernetes objects, trimmed to what the host reads.

mod claim;
mod class;
mod node;
mod pv;
pub mod resize;

pub use claim::{Claim, DataSource, SELECTED_NODE, Wish, volume_name};
pub use class::Class;
pub use node::Node;
pub use pv::{FINALIZER, LOCATION_LABEL, Pv, new_pv};
