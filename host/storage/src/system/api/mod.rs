//! Speaks to the server of an `api` grant: HTTP with JSON, or JSON-RPC over WebSocket.

mod client;
mod connector;
mod http;
mod response;
mod websocket;

pub use client::Client;
pub use response::{Response, Unanswered};
