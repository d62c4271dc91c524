//! Today's host takes over what each release left, with that release's config and plugins.
//! docs/formats.md says how a release is captured.

mod driver;
pub mod objects;
pub mod release;
mod rolling;
pub mod root;
mod scene;
mod tree;

use serde_json::json;

use release::Release;

#[test]
fn a_released_local_root_is_restored_grown_and_reclaimed() {
    for release in Release::all() {
        root::capture_or_replay(&release, "local", release.world("local"));
    }
}

#[test]
fn a_released_shared_root_is_restored_grown_and_reclaimed() {
    for release in Release::all() {
        let mut world = release.world("shared");
        world.configure(json!({ "grants": { "nfs": { "server": "released.example.com", "path": "/k8s" } } }));
        root::capture_or_replay(&release, "shared", world);
    }
}

#[test]
fn a_released_journal_is_settled_and_its_csi_volumes_are_grown_and_reclaimed() {
    for release in Release::all() {
        driver::capture_or_replay(&release, release.world("csi-forward"));
    }
}
