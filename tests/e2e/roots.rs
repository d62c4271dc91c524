//! Roots that are copied or restored. `filesystems` has those that are full or frozen.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use wharfinger_tests::{Host, eventually, run};

use crate::clones::{fill, listing};
use crate::world::*;

/// Runs a script in a folder.
#[track_caller]
pub fn sh(folder: &Path, script: &str) {
    run(Command::new("sh").args(["-ec", script]).current_dir(folder)).unwrap();
}

/// Its volumes lie at `team/<claim>`, and a tenant may name any share.
pub fn world_with_shares() -> World {
    let mut world = World::shared();
    world.configure(json!({ "grants": { "dirs": { "shares": true } } }));
    world.class(json!({ "parameters": { "pathPattern": "team/${pvc.name}" } }));
    let metadata = json!({ "name": format!("{}-shares", world.name) });
    world.class(json!({ "metadata": metadata, "parameters": { "claimParameters": "path" } }));
    world
}

fn share(world: &World, name: &str, path: &str) -> Claim {
    let metadata = json!({ "annotations": { "wharfinger.dev/path": path } });
    let spec = json!({ "storageClassName": format!("{}-shares", world.name) });
    world.claim_with(name, json!({ "metadata": metadata, "spec": spec }))
}

/// With the host stopped, `script` is to copy the folder `old` to the empty folder `root`.
fn restore(world: &World, host: Host, script: &str) -> Host {
    drop(host);
    sh(&world.folder, &format!("mv root old; mkdir root; {script}; chmod -R u+rwX old; rm -rf old backup*"));
    world.free_lease();
    world.host()
}

/// Each script is one for [`restore`].
pub fn assert_survives_copies(scripts: &[&str]) {
    let world = world_with_shares();
    let mut host = world.host();
    for (index, script) in scripts.iter().enumerate() {
        eprintln!("copying with: {script}");
        let name = format!("private{index}");
        let (private, path) = (world.claim(&name), format!("team/{name}"));
        world.wait_for_state(&private, "published");
        fs::write(world.root.join(&path).join("data"), "precious").unwrap();

        host = restore(&world, host, script);

        for (index, path) in [&path, "team", &format!("{path}/inside")].into_iter().enumerate() {
            let intruder = share(&world, &format!("intruder{index}"), path);
            intruder.refused("overlaps");
            intruder.delete();
        }
        assert_eq!(names(&world.root.join(&path)), ["data"]);
        eventually("the records are private", || {
            fs::metadata(world.root.join(".wharfinger")).unwrap().mode() & 0o777 == 0o700
        });
        private.reclaim();
        world.wait_until_clean();
    }
}

#[test]
fn a_root_that_lost_all_but_its_plain_files_keeps_volumes_private_and_deletes_them() {
    assert_survives_copies(&[
        "cp -r old/. root; find root -type l -delete",
        "cp -r old/. root; find root -type l -delete; find root -type d -empty -delete; chmod -R go+rX root",
    ]);
}

#[test]
fn the_manuals_tar_commands_restore_a_volume_as_it_was() {
    assert_restores_exactly(
        "tar --create --file backup.tar --xattrs --acls --sparse --numeric-owner --directory old .
         tar --extract --file backup.tar --xattrs --xattrs-include='*' --acls --same-permissions --numeric-owner --directory root",
    );
}

/// The script is one for [`restore`].
pub fn assert_restores_exactly(script: &str) {
    let (world, host) = World::running("local", json!({}));
    let claim = world.claim("data");
    world.wait_for_state(&claim, "published");
    let directory = world.root.join(&claim.volume);
    fill(&directory, &world.folder.join("plugins"));
    let before = listing(&directory);
    let _host = restore(&world, host, script);
    world.round_trip();
    assert_eq!(listing(&directory), before);
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_volume_whose_directory_a_copy_dropped_gets_a_warning_and_keeps_its_path() {
    let world = world_with_shares();
    let host = world.host();
    let claim = world.claim("data");
    world.wait_for_state(&claim, "published");
    let _host = restore(&world, host, "cp -r old/. root; find root -type l -delete; find root -type d -empty -delete");
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", "is gone: restore it from a backup");
    share(&world, "intruder", "team/data").refused("overlaps");
    assert!(!world.root.join("team/data").exists());
}

#[test]
fn no_share_opens_a_volume_whose_record_is_not_in_the_backup() {
    let world = world_with_shares();
    let host = world.host();
    world.round_trip();
    // A tool copies the records first, and comes to the directory after it has been made.
    sh(&world.folder, "cp -a root backup");
    let claim = world.claim("late");
    world.wait_for_state(&claim, "published");
    fs::write(world.root.join("team/late/data"), "precious").unwrap();

    let _host = restore(&world, host, "cp -a backup/. old/team root");

    for (index, path) in ["team/late", "team", "team/late/inside"].into_iter().enumerate() {
        share(&world, &format!("intruder{index}"), path).refused(&format!("the directory of PV {}", claim.volume));
    }
    share(&world, "neighbour", "team/later").bound();
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "no mark says");
    assert_eq!(names(&world.root.join("team/late")), ["data"]);
}

#[test]
fn a_root_that_loses_its_id_gets_it_back_from_the_marks() {
    let world = World::new("local");
    world.class(json!({ "reclaimPolicy": "Retain" }));
    let host = world.host();
    let retained = world.claim_with_data("retained");
    world.wait_for_state(&retained, "published");
    retained.delete();
    API.delete(PVS, &retained.volume).unwrap();
    retained.wait_until_pv_is_gone();
    let file = world.root.join(".wharfinger/id");
    let id = fs::read_to_string(&file).unwrap();

    let _host = restore(&world, host, "cp -a old/. root; rm root/.wharfinger/id");

    eventually("the root has an id", || file.exists());
    assert_eq!(fs::read_to_string(&file).unwrap(), id);
    assert_eq!(items(world.on_node("orphans -o json", ""))[0]["place"], json!(world.root.join(&retained.volume)));
}

#[test]
fn doctor_names_a_mark_that_cannot_be_read() {
    let (world, host) = World::running("local", json!({}));
    let [sound, damaged] = ["sound", "damaged"].map(|name| world.claim_with_data(name));
    [&sound, &damaged].into_iter().for_each(|claim| world.wait_for_state(claim, "published"));
    drop(host);
    assert!(world.on_node("doctor", "").is_ok());
    fs::write(world.root.join(".wharfinger/volumes").join(&damaged.volume).join("mark.json"), "{").unwrap();
    let report = world.on_node("doctor", "").unwrap_err();
    assert!(report.contains(&format!("{}/mark.json is damaged", damaged.volume)), "{report}");
    assert!(!report.contains(&sound.volume), "{report}");
}

#[test]
fn a_volume_stays_while_a_restored_volume_lies_inside_it() {
    let world = World::new("local");
    world.class(json!({ "parameters": { "claimParameters": "pathPattern" } }));
    let host = world.host();
    let inner = world.claim_setting("inner", "pathPattern", "outer/inner");
    world.wait_for_state(&inner, "published");
    fs::write(world.root.join("outer/inner/data"), "precious").unwrap();
    sh(&world.folder, "cp -a root backup");
    inner.reclaim();
    let outer = world.claim_setting("outer", "pathPattern", "outer");
    world.wait_for_state(&outer, "published");

    let _host = restore(
        &world,
        host,
        "cp -a old/. root; find backup -type l -delete; rm -r backup/.wharfinger/paths; cp -a backup/. root",
    );

    wait_for_pv_warning(&outer.volume, "VolumeUnhealthy", &format!("of volume {}", inner.volume));
    outer.delete();
    wait_for_pv_warning(&outer.volume, "VolumeFailedDelete", &format!("of volume {}", inner.volume));
    assert_eq!(fs::read_to_string(world.root.join("outer/inner/data")).unwrap(), "precious");
    // As the Warning says.
    fs::remove_dir_all(world.root.join(".wharfinger/volumes").join(&inner.volume)).unwrap();
    outer.wait_until_pv_is_gone();
    world.wait_until_clean();
}
