//! The part of CSI v1 that a provisioner speaks: its messages, and a client for a driver's socket.

mod client;
mod messages;

pub use client::{Client, Rpc};
pub use messages::*;
pub use tonic::{Code, Status};
