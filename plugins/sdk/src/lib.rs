//! Write a Wharfinger backend in Rust: implement [`Backend`], and name it in [`export!`].
//! `wharfinger plugin new NAME` makes a working one to start from.
//!
//! Each module here that the WIT defines is one capability, and needs the grant of its name. [`directory`] and
//! [`logical`] hold the steps that directory and LVM backends have in common. An [`Error`]'s [`ErrorKind`] tells the
//! host what to do next, so pass a capability's error on with `?`.
//!
//! A plugin has no stdout and no system clock: use [`log`] and [`clock`]. On any target but WebAssembly the
//! capabilities are those of a fake host, so that the module `testing` can run a plugin under `cargo test`.

mod builders;
mod check;
pub mod clock;
pub mod directory;
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub mod exports;
#[cfg(not(target_family = "wasm"))]
mod fake;
pub mod log;
pub mod logical;
mod spelling;
pub mod template;
#[cfg(not(target_family = "wasm"))]
pub mod testing;

#[cfg(target_family = "wasm")]
mod imports {
    wit_bindgen::generate!({ path: "../../wit", world: "host" });
}
#[cfg(not(target_family = "wasm"))]
use fake as host;
#[cfg(target_family = "wasm")]
use imports::wharfinger::plugin as host;

pub use check::{Check, Parsed};
pub use host::types::{
    AccessMode, Description, Device, Directory, Error, ErrorKind, Outcome, Ownership, Parameter, Reply, Room, Scope,
    Source, Template, Volume, VolumeMode,
};
pub use host::{api, commands, csi, dirs, filesystem, iscsi, local, lvm, nfs, publish};

pub type Result<T> = std::result::Result<T, Error>;

/// What every backend does. A call may be repeated or cut short at any point, and keeps no
/// memory for the next one.
pub trait Backend {
    /// What the plugin is and needs. It runs when the plugin is loaded, and may use no capability.
    fn describe() -> Description;

    /// Makes the storage, or finds what an earlier call made, and says how pods reach it.
    fn provision(volume: &Volume) -> Result<Outcome>;

    /// Removes whatever `provision` made, which may be part of a volume or nothing at all.
    fn delete(volume: &Volume) -> Result<()>;
}

/// A backend whose volumes can grow.
pub trait Expand {
    /// Grows the storage to at least `volume.size()`.
    fn expand(volume: &Volume) -> Result<Outcome>;
}

/// A backend that can tell bad parameter values with no volume, so that `config check` and `class validate` refuse them.
pub trait Validate {
    /// Refuses what `provision` would refuse whatever the claim. It may use no capability.
    fn check_parameters(check: &mut Check);
}

/// A backend under a `commands` or an `api` grant that runs the templates for snapshots itself. Without this, the host runs the one
/// template of each effect. These calls may only probe, and run templates.
pub trait Snapshots {
    /// Runs templates with the effect `snapshot`. If it fails or is cut short, `delete` comes before the next try.
    fn take(snapshot: &Volume) -> Result<()>;

    /// Runs templates with the effect `restore`. `provision` is called next, and finds the storage there.
    fn restore(volume: &Volume) -> Result<()>;

    /// Removes whatever `take` made, which may be nothing.
    fn delete(snapshot: &Volume) -> Result<()>;
}

/// A backend that can tell the room of a store that the host cannot measure.
pub trait Capacity {
    /// It has no volume, and may run only templates that have the effect `read` and need none.
    fn measure() -> Result<Room>;
}

/// A backend that can tell when its store is not fit for work.
pub trait Health {
    /// While this fails, the host calls the plugin for no volume. It may do what [`Capacity::measure`] may.
    fn check() -> Result<()>;
}

/// Exports a backend, with the optional traits that it implements: `export!(Local: Expand, Validate)`.
#[cfg(not(target_family = "wasm"))]
#[macro_export]
macro_rules! export {
    ($plugin:ty $(: $($optional:ident),+)?) => {
        // There is nothing to export to. This checks the traits, and keeps the plugin from looking unused.
        const _: fn() = {
            fn implements<T: $crate::Backend $($(+ $crate::$optional)+)?>() {}
            implements::<$plugin>
        };
    };
}
