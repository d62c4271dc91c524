//! All that speaks Kubernetes. It names no backend.

mod admission;
mod advertising;
pub mod api;
mod attached;
mod cache;
mod controller;
mod csi;
mod duty;
mod events;
pub mod forget;
mod gauges;
pub mod import;
mod lease;
mod ledger;
pub mod objects;
mod origins;
mod orphans;
mod placement;
mod queue;
pub mod recovery;
mod secrets;
mod stores;
mod supervisor;
mod task;
mod watches;
mod yard;

pub use controller::Controller;
pub use yard::Yard;
