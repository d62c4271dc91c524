//! `when` and `aliases`.

use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use crate::world::*;

fn class(world: &World, name: &str, parameters: Value) -> Value {
    let name = format!("{}-{name}", world.name);
    world.class(json!({ "metadata": { "name": name }, "parameters": parameters }));
    json!({ "spec": { "storageClassName": name } })
}

#[test]
fn backends_share_a_provisioner_and_each_keeps_its_own_volumes() {
    let (mut world, host) = World::running("local", json!({}));
    let earlier = world.claim_with_data("earlier");
    // One root, as two LVM backends have one group.
    let archiving = json!({ "provisioner": world.provisioner(), "when": { "type": "kept" }, "keepData": true });
    world.config["backends"]["archiving"] = merged(world.config["backends"][&world.name].clone(), archiving);
    world.configure(json!({ "when": { "type": "plain" } }));
    host.wait_until_it_reports("archiving: serving").unwrap();

    let claims = [("plain", "Plain"), ("kept", "KEPT")]
        .map(|(name, kind)| world.claim_with(name, class(&world, name, json!({ "type": kind }))));
    claims.iter().for_each(|claim| drop(claim.bound()));
    assert_eq!(claims.each_ref().map(|claim| text(&world.mark(claim)["backend"])), [&*world.name, "archiving"]);
    world.claim_with("odd", class(&world, "odd", json!({ "type": "odd" }))).refused("type=kept, or type=plain");

    for claim in claims.iter().chain([&earlier]) {
        claim.resize("2Gi");
        claim.wait_for_capacity("2Gi");
        claim.reclaim();
    }
    world.wait_until_clean();
    assert_eq!(names(&world.root.join(".wharfinger/archive")), [claims[1].volume.clone()]);
}

#[test]
fn a_volume_whose_backend_was_renamed_is_left_alone_with_a_warning() {
    let mut world = World::new("local");
    world.configure(json!({ "when": { "type": "a" } }));
    world.class(json!({ "parameters": { "type": "a" } }));
    let _host = world.host();
    let claim = world.claim_with_data("data");
    let renamed = merged(
        world.config["backends"][&world.name].clone(),
        json!({ "provisioner": world.provisioner(), "when": null }),
    );
    fs::write(
        world.config_file(),
        merged(world.config.clone(), json!({ "backends": { &world.name: null, "new": renamed } })).to_string(),
    )
    .unwrap();
    wait_for_pv_warning(&claim.volume, "VolumeUnhealthy", &format!("its mark names backend {}", world.name));
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "its mark names backend");
    assert!(world.has_data(&claim));
    world.configure(json!({}));
    world.wait_until_clean();
}

#[test]
fn aliases_rename_parameters_and_annotations_and_give_a_claim_no_more_than_its_class_does() {
    let mut world = World::new("local");
    let aliases = json!({
        "folder": "pathPattern",
        "legacy": "",
        "old.example/server": "wharfinger.dev/node",
        "old.example/keep": "wharfinger.dev/onDelete=archive",
        "old.example/mode": "wharfinger.dev/mode",
    });
    world.configure(
        json!({ "aliases": aliases, "when": { "type": "dir" }, "defaults": { "claimParameters": "onDelete" } }),
    );
    world.class(json!({ "parameters": { "type": "dir", "folder": "by/${pvc.name}", "legacy": "yes" } }));
    let _host = world.host();
    let annotated =
        |name: &str, annotations: Value| world.claim_with(name, json!({ "metadata": { "annotations": annotations } }));
    let claim = annotated("data", json!({ "old.example/server": world.name, "old.example/keep": "" }));
    assert_eq!(claim.bound()["spec"]["local"]["path"], json!(world.root.join("by/data")));
    assert_eq!(world.mark(&claim)["request"]["parameters"]["onDelete"], "archive");
    annotated("far", json!({ "old.example/server": "far" })).refused("asks for node far");
    annotated("mode", json!({ "old.example/mode": "0700" })).refused("the class does not allow it");

    class(&world, "typo", json!({ "type": "dir", "foldr": "x" }));
    class(&world, "other", json!({ "type": "other" }));
    let validate = |class: &str| {
        let mut command = std::process::Command::new(wharfinger_tests::built("wharfinger"));
        command
            .args(["class", "validate", &format!("{}{class}", world.name)])
            .env("KUBECONFIG", PLANE.admin_kubeconfig());
        wharfinger_tests::run(&mut command).map_err(|error| error.to_string())
    };
    eventually("the typo is found", || validate("-typo").is_err_and(|error| error.contains("foldr")));
    assert_fails(validate("-other"), "type=dir");
    validate("").unwrap();
}

#[test]
fn a_host_leaves_a_class_to_the_peer_whose_backend_asks_more_of_it() {
    let world = World::new("local");
    let (_host, root) = (world.host(), world.folder.join("special"));
    fs::create_dir(&root).unwrap();
    let _peer =
        world.host_on("peer", json!({ "when": { "onDelete": "archive" }, "grants": { "dirs": { "root": root } } }));
    world.wait_for_hosts(2);
    world.round_trip();
    let special = class(&world, "special", json!({ "onDelete": "archive" }));
    let claims: Vec<Claim> = (0..8).map(|index| world.claim_with(&format!("c{index}"), special.clone())).collect();
    assert!(claims.iter().all(|claim| claim.bound()["spec"]["local"]["path"] == json!(root.join(&claim.volume))));
}
