//! How pods reach a volume. Each kind has a file, and dispatch.rs is the one place that tells them apart.

mod dispatch;
pub mod foreign_target;
pub mod iscsi;
pub mod local;
pub mod nfs;
pub mod publish;

pub use dispatch::{PvSource, check_mode, clear_remains, pv_source, restore, source_now, withdraw_all};
pub(crate) use dispatch::{
    check_may_mount, check_may_unmount, check_unused, findings, needs_root_user, restore_with_known_chap,
};
