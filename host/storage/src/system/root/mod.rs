//! A folder of directory volumes. docs/formats.md describes what it keeps in `.wharfinger/`.

mod entry;
mod folder;
mod layout;
#[cfg(test)]
mod tests;

pub use entry::RootEntry;
pub use folder::Root;
