//! From a plugin's file to native code: compiled in a child process, once for each digest.

mod cache;
pub mod child;
mod compiled;
mod confine;
mod entry;
mod footprint;
mod library;
mod parent;

pub use cache::private_folder;
pub use child::engine_config;
pub use compiled::{memory_file, sha256_of};
pub use library::{Library, Loaded, MAX_FILE_BYTES};
