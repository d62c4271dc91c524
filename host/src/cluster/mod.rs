//! All that speaks Kubernetes. It names no backend.

mod admission;
mod advertising;
mod api;
mod attached;
mod cache;
mod controller;
mod csi;
mod duty;
mod events;
mod lease;
mod ledger;
mod objects;
mod placement;
mod queue;
mod secrets;
mod stores;
mod supervisor;
mod task;
mod watches;

pub use controller::Controller;
