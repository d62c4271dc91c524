//! Work for the pods of this node, on volumes that any host made.

pub mod attached;
pub mod boot_service;
