//! The part of CSI v1 that Wharfinger speaks: its messages, a client for a driver's socket, and a server for its own.

mod client;
#[macro_use]
mod messages;
mod node_messages;
pub mod registration;
mod server;

pub use client::{Client, Rpc};
pub use messages::*;
pub use node_messages::*;
pub use server::Server;
pub use tonic::{Code, Status};
