//! A real control plane on loopback, and real hosts against it, for the tests and the demo.

mod api;
pub mod appliance;
mod ceph;
mod control_plane;
mod dice;
pub mod driver;
mod guest;
mod host;
mod process;
mod proxy;
pub mod registry;
pub mod snapshot_controller;
mod tls;
pub mod truenas;
mod wait;

use std::path::{Path, PathBuf};

pub use api::Api;
pub use ceph::Ceph;
pub use control_plane::{Backup, ControlPlane, Revisions, register_node};
pub use dice::Dice;
pub use guest::Guest;
pub use host::{Host, write_atomically};
pub use process::{Daemon, Scratch, free_port, in_own_process, peak_kib, run};
pub use proxy::Proxy;
pub use tls::Certificates;
pub use wait::{allow_waits_of, eventually, saw, wait_for};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate lies in the repository")
}

/// A file that `make` built beside the running program, such as `wharfinger` or `plugins/local.wasm`.
pub fn built(name: &str) -> PathBuf {
    let program = std::env::current_exe().expect("the program has a path");
    let found = program.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|file| file.exists());
    found.unwrap_or_else(|| panic!("{name} is not built: run this through make"))
}

/// A program of a Debian package, which is fetched if need be.
pub fn debian_program(package: &str, program: &str) -> anyhow::Result<PathBuf> {
    let mut script = std::process::Command::new(repository().join("tests/debian-program"));
    Ok(run(script.args([package, program]))?.trim().into())
}
