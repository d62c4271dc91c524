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
mod ticker;
mod trace;
mod versions;

#[cfg(test)]
pub use code::Code;
pub use code::{Outcome, Question, Refusal, Room};
pub use compile::{MAX_FILE_BYTES, child, memory_file, private_folder, sha256_of};
pub use engine::Engine;
#[cfg(test)]
pub use memory::CallMemory;
pub use memory::{Allowance, return_freed_memory};
pub use plugin::Plugin;
pub use trace::{Tracer, Transcript};
pub use versions::{WIT_VERSION, parse_version};

/// Turns a module built with wit-bindgen into a component. What it imports of WASI 0.1, as C's library does, is adapted.
pub fn componentize(module: &[u8]) -> anyhow::Result<Vec<u8>> {
    use wasi_preview1_component_adapter_provider::{
        WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
    };
    let encoder = wit_component::ComponentEncoder::default().validate(true).module(module)?;
    encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?.encode()
}
