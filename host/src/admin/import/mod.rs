//! Binds storage that exists to a claim.

mod drivers;
mod mention;
mod plan;
mod pods;
mod predecessor;
mod takeover;

pub use plan::check_stopped;
pub use pods::using as pods_using;
pub use takeover::{Import, Wanted};
