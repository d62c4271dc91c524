//! The WIT's imports. They only translate: every check is in `capabilities`.

mod answer;
mod bindings;
mod csi;
mod describing;
mod dirs;
mod disks;
mod serving;
mod templates;
mod types;

pub use bindings::Host_;
pub use bindings::wit::types::Volume as VolumeHandle;
