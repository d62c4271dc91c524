//! The Wharfinger host. Each module uses only those listed after it, and `wharfinger_storage`.

pub mod cli;

mod admin;

mod node;

mod cluster;

mod backend;

mod registry;
mod runtime;

mod capabilities;

mod metrics;
