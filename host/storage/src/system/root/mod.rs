//! A folder of directory volumes. docs/formats.md describes what it keeps in `.wharfinger/`.

mod entry;
mod folder;
mod guard;
mod layout;
mod marked;
mod probe;
mod removal;
mod repair;
#[cfg(test)]
mod tests;

pub use entry::RootEntry;
pub use folder::{MarkStamp, Root};
pub use probe::check_writable;
