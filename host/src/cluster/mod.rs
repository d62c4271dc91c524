//! All that speaks Kubernetes. It names no backend.

mod admission;
mod api;
mod cache;
mod controller;
mod duty;
mod events;
mod lease;
mod objects;
mod placement;
mod queue;
mod stores;
mod task;

pub use controller::Controller;
