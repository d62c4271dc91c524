//! Classes and claims that were written for another provisioner: `when`, `aliases`, and empty selectors.

use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::{built, eventually, repository};

use crate::import::inherited;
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

#[test]
fn a_selector_that_selects_everything_is_no_obstacle() {
    let (world, _host) = World::running("local", json!({}));
    let selecting = |name: &str, selector: Value| world.claim_with(name, json!({ "spec": { "selector": selector } }));
    selecting("empty", json!({})).bound();
    selecting("empty-parts", json!({ "matchLabels": {}, "matchExpressions": [] })).bound();
    selecting("blank-value", json!({ "matchLabels": { "a": "" } })).refused("remove the claim's selector");
}

#[test]
fn a_kept_class_of_nfs_subdir_external_provisioner_archives_unless_it_says_not_to() {
    let world = World::new("shared");
    let server = format!("{}.example.com", world.name);
    let recipe = fs::read_to_string(repository().join("deploy/examples/nfs-subdir-config.yaml")).unwrap();
    let recipe = recipe
        .replace("k8s-sigs.io/nfs-subdir-external-provisioner", &world.provisioner())
        .replace("/mnt/nas", world.root.to_str().unwrap())
        .replace("nas.example.com", &server);
    fs::write(world.config_file(), format!("plugins: {}\n{recipe}", built("plugins").display())).unwrap();
    let folder = |claim: &str, volume: &str| format!("{}-{claim}-{volume}", world.name);
    let old = inherited(
        &world,
        "old",
        &world.provisioner(),
        &[],
        |volume| json!({ "spec": { "nfs": { "server": server, "path": format!("/export/k8s/{}", folder("old", volume)) } } }),
    );
    let old_path = world.root.join(folder("old", &old.volume));
    fs::create_dir(&old_path).unwrap();
    let _host = world.host();

    let cases = [
        ("bare", json!({}), true),
        ("true", json!({ "archiveOnDelete": "true", "pathPattern": "${.PVC.namespace}/${.PVC.name}" }), true),
        ("false", json!({ "archiveOnDelete": "false" }), false),
        ("overruled", json!({ "archiveOnDelete": "true", "onDelete": "delete" }), false),
    ];
    let mut claims = Vec::new();
    for (name, parameters, is_archived) in cases {
        let claim = world.claim_with(name, class(&world, name, parameters));
        claim.bound();
        claims.push((claim, is_archived));
    }
    let retaining = class(&world, "retain", json!({ "archiveOnDelete": "false", "onDelete": "retain" }));
    world.claim_with("retain", retaining).refused("parameter onDelete");
    world.on_node(&format!("import {} --claim {}/old --yes", old_path.display(), world.name), "").unwrap();
    old.bound();
    old.set_policy("Delete");
    claims.push((old, true));

    for (claim, _) in &claims {
        fs::write(world.root.join(folder(&claim.name, &claim.volume)).join("file"), "precious").unwrap();
        claim.reclaim();
    }
    world.wait_until_clean();
    for (claim, is_archived) in &claims {
        let file = world.root.join(".wharfinger/archive").join(&claim.volume).join("data/file");
        assert_eq!(file.exists(), *is_archived, "{}", claim.name);
    }
}
