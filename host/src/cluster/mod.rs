//! All that speaks Kubernetes. It names no backend.

mod admission;
mod advertising;
pub mod api;
mod attached;
mod backend_state;
mod cache;
mod controller;
mod csi;
mod events;
pub mod forget;
mod gauges;
pub mod import;
mod lease;
mod local_backend;
pub mod objects;
mod origins;
mod orphans;
mod placement;
mod queue;
pub mod recovery;
mod secrets;
mod supervisor;
mod task;
mod verified_store;
mod volume_index;
mod watches;

pub use controller::Controller;
pub use local_backend::LocalBackend;
