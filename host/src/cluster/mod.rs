//! All that a running host does in Kubernetes. It names no backend.

pub mod admission;
pub mod api;
mod backend_state;
mod cache;
pub mod context;
mod controller;
pub mod csi;
pub mod events;
mod gauges;
pub mod objects;
mod origins;
mod placement;
mod queue;
mod reconcile;
mod secrets;
mod supervisor;
pub mod verified_store;
mod volume_index;
mod watches;
mod workers;

pub use controller::Controller;
