//! All that speaks wasmtime: a compiled plugin, its limits, and one call to it.

mod audit;
mod code;
mod compile;
mod component;
mod engine;
mod guest;
mod imports;
mod memory;
mod output;
mod plugin;

#[cfg(test)]
pub use code::Code;
pub use code::{Outcome, Question, Refusal, Room};
pub use compile::child;
pub use engine::Engine;
pub use memory::Allowance;
#[cfg(test)]
pub use memory::CallMemory;
pub use plugin::Plugin;

/// Turns a module built with wit-bindgen into a component.
pub fn componentize(module: &[u8]) -> anyhow::Result<Vec<u8>> {
    wit_component::ComponentEncoder::default().validate(true).module(module)?.encode()
}
