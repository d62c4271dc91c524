//! The WIT's imports in plain Rust, for `cargo test`. Each item has the name and the signature that it has in a plugin.

mod directories;
mod disks;
mod driver;
pub(crate) mod state;
mod templates;
pub mod types;

pub use directories::{dirs, local, nfs, publish};
pub use disks::{filesystem, iscsi, lvm};
pub use driver::csi;
pub use templates::{api, commands};

pub mod log {
    /// Writes one line.
    pub fn write(line: &str) {
        // The test harness shows this for a test that fails.
        println!("plugin says: {line}");
        super::state::if_in_call(|state| state.log.push(line.into()));
    }
}

pub mod clock {
    use std::time::SystemTime;

    pub fn now() -> u64 {
        let now = super::state::if_in_call(|state| state.time).flatten().unwrap_or_else(SystemTime::now);
        let since = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        since.as_nanos().try_into().unwrap_or(u64::MAX)
    }
}
