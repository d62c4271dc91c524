//! Work for the pods of this node, on volumes that any host made.

pub mod attached;
mod blocking;
pub mod boot_service;
pub mod driver;
