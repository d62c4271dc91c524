//! Plugins and config that change under a running host. `wayward` knows the parameter `act` and
//! `local` does not, which shows which of them serves.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use sha2::{Digest, Sha256};
use wharfinger_tests::{built, eventually, run};

use crate::health::status_row;
use crate::world::*;

fn plugin(name: &str) -> Vec<u8> {
    fs::read(built(&format!("plugins/{name}.wasm"))).unwrap()
}

fn digest(name: &str) -> String {
    format!("{:x}", Sha256::digest(plugin(name)))
}

/// Neither a resync nor a retry comes in time to hide a missed change.
fn world_without_timers(plugin: &str, parameters: serde_json::Value) -> World {
    let mut world = World::new(plugin);
    world.config = merged(world.config.take(), json!({ "resync": "1h", "backoff": { "initial": "1h", "max": "1h" } }));
    world.configure(json!({}));
    world.class(json!({ "parameters": parameters }));
    world
}

#[test]
fn a_dropped_in_plugin_serves_the_claims_that_wait_and_a_removed_one_stops() {
    let world = world_without_timers("local", json!({}));
    fs::remove_file(world.plugin_file()).unwrap();
    let host = world.host();
    let claim = world.claim("data");
    claim.refused("waits for its plugin");

    fs::write(world.plugin_file(), plugin("local")).unwrap();
    claim.bound();

    fs::rename(world.plugin_file(), world.folder.join("plugins/spare.wasm")).unwrap();
    host.wait_until_it_reports("waits for its plugin").unwrap();
    wait_for_log(&host, "spare.wasm");
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "waits for its plugin");
    assert!(world.root.join(&claim.volume).is_dir());
}

#[test]
fn a_configmap_style_symlink_swap_is_followed() {
    let world = world_without_timers("local", json!({ "act": "well" }));
    let folder = world.folder.join("plugins");
    let project = |version: &str, name: &str| {
        fs::create_dir(folder.join(version)).unwrap();
        fs::write(folder.join(version).join("backend.wasm"), plugin(name)).unwrap();
        symlink(version, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    };
    project("..1", "local");
    fs::remove_file(world.plugin_file()).unwrap();
    symlink("..data/backend.wasm", world.plugin_file()).unwrap();
    let _host = world.host();
    let claim = world.claim("data");
    claim.refused("unknown parameter \"act\"");

    project("..2", "wayward");
    claim.bound();
}

#[test]
fn a_half_written_or_broken_plugin_leaves_the_last_good_one_serving() {
    let (world, host) = World::running("local", json!({}));
    host.wait_until_it_reports("serving").unwrap();
    let whole = plugin("wayward");
    let cases: [(&[u8], &str); 4] = [
        (&whole[..whole.len() / 2], "incomplete or broken"),
        (b"", "not WebAssembly"),
        (b"\0asm\x01\0\0\0", "a core module"),
        (b"\0asm\x0d\0\x01\0", "does not export describe"),
    ];
    for (bytes, words) in cases {
        fs::write(world.plugin_file(), bytes).unwrap();
        wait_for_log(&host, words);
        world.round_trip();
    }
    fs::File::create(world.plugin_file()).unwrap().set_len(1 << 40).unwrap();
    wait_for_log(&host, "larger than the limit of 64Mi");
    world.round_trip();
    let setback = || status_row(&world, &world.name)["setback"].clone();
    eventually("status says why", || setback().to_string().contains("larger than the limit"));
    world.install("local");
    eventually("and then no more", || setback().is_null());
}

#[test]
fn a_call_under_way_finishes_on_the_old_version() {
    let mut world = World::new("wayward");
    // The call has to outlast the compiling of the new version.
    world.configure(json!({ "limits": { "timeout": "10m" } }));
    world.class(json!({ "parameters": { "act": "wait-at-gate", "pathPattern": "gate" } }));
    let _host = world.host();
    fs::create_dir(world.root.join("gate")).unwrap();
    let claim = world.claim("data");
    world.wait_for_state(&claim, "making");

    world.install("local");
    // The log names a digest before it serves, and a claim that came that early would wait at the gate too.
    eventually("the new version serves", || status_row(&world, &world.name)["digest"] == digest("local"));
    world.claim("next").refused("unknown parameter \"act\"");
    fs::remove_dir(world.root.join("gate")).unwrap();

    claim.bound();
}

#[test]
fn only_the_pinned_version_runs() {
    let mut world = World::new("local");
    world.configure(json!({ "sha256": digest("local").to_uppercase() }));
    world.class(json!({ "parameters": { "act": "well" } }));
    let host = world.host();
    host.wait_until_it_reports("serving").unwrap();

    world.install("wayward");
    wait_for_log(&host, "but the config pins");
    let claim = world.claim("data");
    claim.refused("unknown parameter \"act\"");

    world.configure(json!({ "sha256": "0".repeat(64) }));
    claim.refused(&format!("its sha256 is {}", digest("wayward")));

    world.configure(json!({ "sha256": digest("wayward") }));
    claim.bound();
}

#[test]
fn a_bad_config_is_reported_and_the_last_good_one_keeps_serving() {
    let (mut world, host) = World::running("local", json!({}));
    host.wait_until_it_reports("serving").unwrap();
    fs::write(world.config_file(), "plugins: plugins\nbackend: {}\n").unwrap();
    wait_for_log(&host, "config.yaml:2: backend: unknown key \"backend\": did you mean \"backends\"?");
    world.round_trip();

    world.configure(json!({ "defaults": { "mod": "0700" } }));
    wait_for_log(&host, "did you mean \"mode\"?");
    world.round_trip();

    world.configure(json!({ "defaults": { "mod": null, "pathPattern": "by-default/${pv.name}" } }));
    eventually("the new default applies", || {
        let claim = world.claim("data");
        let path = text(&claim.bound()["spec"]["local"]["path"]);
        claim.reclaim();
        path.contains("by-default")
    });
}

#[test]
fn a_backend_added_to_the_config_serves_the_claims_that_wait() {
    let mut world = world_without_timers("local", json!({}));
    world.configure(json!({ "nodes": ["another-node"] }));
    let host = world.host();
    host.wait_until_it_reports("200 OK").unwrap();
    let claim = world.claim("data");
    eventually("the claim is handed over", || !claim.events("ExternalProvisioning").is_empty());
    assert!(!world.root.join(".wharfinger").exists());

    world.configure(json!({ "nodes": null }));
    claim.bound();
}

#[test]
fn a_plugin_with_a_list_of_pins_is_replaced_with_no_gap() {
    let mut world = World::new("local");
    world.configure(json!({ "sha256": digest("local") }));
    world.class(json!({}));
    let host = world.host();
    let claim = world.claim_with_data("old");

    world.configure(json!({ "sha256": [digest("local"), digest("wayward")] }));
    wait_for_log(&host, "reloaded the config");
    world.install("shared");
    wait_for_log(&host, &format!("the config pins {} and {}", digest("local"), digest("wayward")));
    world.install("wayward");
    eventually("the new version serves", || status_row(&world, &world.name)["digest"] == digest("wayward"));
    world.configure(json!({ "sha256": digest("wayward") }));

    claim.reclaim();
    world.round_trip();
    assert!(!host.daemon.log().contains("cannot serve"));
}

#[test]
fn an_old_volume_is_seen_under_a_parameters_new_name_and_its_class_is_told_of_the_deprecation() {
    let world = World::new("wayward");
    let mut old = plugin("wayward");
    let at = old.windows(9).position(|bytes| bytes == b"new-label").unwrap();
    old[at..at + 3].copy_from_slice(b"old");
    fs::write(world.plugin_file(), old).unwrap();
    world.class(json!({ "parameters": { "act": "tell-parameters", "old-label": "kept" } }));
    let _host = world.host();
    let claim = world.claim("data");
    claim.bound();
    let stored = world.mark(&claim)["request"]["parameters"].clone();
    assert_eq!(json!([stored["old-label"], stored["new-label"]]), json!(["kept", null]));

    world.install("wayward");
    eventually("the new version serves", || status_row(&world, &world.name)["digest"] == digest("wayward"));

    claim.resize("2Gi");
    let seen = claim.wait_for_warning("VolumeResizeFailed", r#"("new-label", "kept")"#);
    assert!(!seen.contains("old-label"), "{seen}");
    let mut validate = std::process::Command::new(built("wharfinger"));
    validate.args(["class", "validate", &world.name]).env("KUBECONFIG", PLANE.admin_kubeconfig());
    assert!(run(&mut validate).unwrap().contains("Note: parameter old-label is deprecated: drop it"));
}
