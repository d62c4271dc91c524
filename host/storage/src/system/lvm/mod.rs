//! The granted volume groups, through the `lvm` command.

mod locked_lv;
mod report;
mod tags;
mod tool;

pub use locked_lv::{LockedLv, Shape};
pub use report::{Group, Lv};
pub use tags::decode as mark_of;
pub use tool::{Lvm, Report};
