//! Volumes that are no longer where their PVs say, since their node, their root or their server has another name.

mod change;
pub mod pv_swap;
pub mod successor;
mod warnings;

pub use change::{Change, Relocation, former_node, is_pv_of, with_source};
pub(super) use warnings::warn_for_ever;
