//! The Wharfinger host. Each module uses only those listed after it.

pub mod cli;

mod cluster;

mod runtime;

mod capabilities;

mod system;

mod config;

mod fault;

mod metrics;

mod model;
