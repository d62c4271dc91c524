//! What the host keeps in the cluster, and reads from it, on behalf of a CSI driver.

mod capacity;
mod desk;
pub mod journal;
pub mod origin;
pub mod secrets;
pub mod topology;

pub use desk::{Desk, Office};
pub use journal::Intent;
