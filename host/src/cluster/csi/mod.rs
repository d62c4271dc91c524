//! What the host keeps in the cluster, and reads from it, on behalf of a CSI driver.

pub mod journal;
pub mod origin;
mod retained;
pub mod secrets;
mod state;
pub mod topology;

pub use journal::Intent;
pub use state::CsiState;
