//! Mends the PVs of volumes whose node, root or server has another name than it had.

mod plan;
mod replace;

pub use plan::{Mending, Step, Wanted, discard_leftovers, survey};
