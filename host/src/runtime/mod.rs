//! All that speaks wasmtime: the plugin folder, the limits, and one call.

mod audit;
mod backend;
mod catalog;
pub mod conformance;
mod engine;
mod guest;
mod imports;
mod output;
mod plugin;

pub use backend::{Backend, Backends};
pub use catalog::{Catalog, Plan};
pub use engine::Engine;
pub use plugin::{Outcome, Plugin};

/// Turns a module built with wit-bindgen into a component.
pub fn componentize(module: &[u8]) -> anyhow::Result<Vec<u8>> {
    wit_component::ComponentEncoder::default().validate(true).module(module)?.encode()
}
