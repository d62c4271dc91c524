//! The machine's side of things. Knows neither WebAssembly nor Kubernetes. Every call blocks.

pub mod files;
pub mod lock;
pub mod root;
mod tree;
