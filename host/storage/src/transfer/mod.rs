//! Makes a directory or a device on one node equal to one on another. docs/formats.md has the stream.
//!
//! The receiver asks for a pass. The sender then walks its volume, asks for digests of what the receiver has, and
//! sends what differs. A pass that changes nothing has compared every byte.

mod blocks;
mod content;
mod entry;
mod receive;
mod receive_tree;
mod send;
mod send_tree;
mod serve;
mod target;
#[cfg(test)]
mod tests;
pub mod tls;
mod wire;

pub use content::Content;
pub use receive::{Pass, Progress, receive};
pub use serve::{Request, Source};
