//! Drives the built binary and real plugins against a real control plane.
//!
//! All tests share one control plane. Each has a provisioner name, a namespace and a root of its own.

mod cli;
mod containment;
mod crashes;
mod expansion;
mod guest;
mod paths;
mod placement;
mod provisioning;
mod reclaim;
mod reload;
mod shared;
mod stores;
mod world;
