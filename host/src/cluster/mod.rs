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
mod lease;
mod ledger;
pub mod objects;
pub mod orphans;
mod placement;
mod queue;
mod secrets;
mod stores;
mod supervisor;
mod task;
mod watches;

pub use controller::Controller;
