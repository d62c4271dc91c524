//! The crash sweep. For each effect of an operation, one volume is stopped before it, one after it, and one loses
//! its reply; each twice, to keep one claim and delete the other.

pub mod effects;
mod local;
mod sample;
mod settle;
mod stage;
mod strike;

use serde_json::json;

use crate::csi::rig;
use crate::world::*;
pub use local::{Local, stored_in};
pub use settle::count_down;
pub use stage::{Stage, Strike, new_claim};
pub use strike::sweep;

#[test]
fn local_loses_and_leaks_nothing_at_any_point() {
    let world = World::new("local");
    world.class(json!({}));
    sweep(&mut Local::new(world, None), &effects::LOCAL);
}

#[test]
fn shared_loses_and_leaks_nothing_at_any_point() {
    let mut world = World::new("shared");
    world.configure(json!({ "grants": { "nfs": { "server": format!("{}.example.com", world.name), "path": "/" } } }));
    world.class(json!({}));
    sweep(&mut Local::new(world, None), &effects::SHARED);
}

#[test]
fn csi_forward_loses_and_leaks_nothing_at_any_point() {
    let (world, driver) = rig::forwarding(json!({}));
    sweep(&mut Local::new(world, Some(driver)), &effects::CSI_FORWARD);
}
