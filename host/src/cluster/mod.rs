//! All that a running host does in Kubernetes. It names no backend.

pub mod admission;
pub mod api;
mod backend_state;
mod bound_claims;
mod cache;
pub mod context;
mod controller;
pub mod csi;
pub mod events;
mod fair_queue;
mod gauges;
pub mod guard;
pub mod known_volumes;
mod listing;
pub mod objects;
mod old_data;
mod origins;
mod placement;
pub mod pv_index;
mod queue;
mod reconcile;
mod renewals;
mod rewound;
mod secrets;
mod slots;
mod supervisor;
mod table;
pub mod trim;
pub mod verified_store;
mod vitals;
mod volume_index;
mod waiting_room;
mod watch_length;
mod watches;
mod workers;

pub use controller::Controller;
