//! Imports of directories. A guest has those of LVs.

use std::fs::{self, File};
use std::path::PathBuf;

use serde_json::{Value, json};
use wharfinger_tests::{eventually, repository};

use crate::clones::{fill, listing};
use crate::world::*;

fn awaiting(world: &World, name: &str, spec: Value) -> Claim {
    world.claim_with(name, json!({ "metadata": { "annotations": { "wharfinger.dev/import": "" } }, "spec": spec }))
}

fn directory(world: &World, name: &str) -> PathBuf {
    let path = world.root.join(name);
    fill(&path, &world.folder);
    path
}

fn import(world: &World, path: &str, claim: &Claim, more: &str) -> String {
    format!("import {}/{path} --claim {}/{} {more}", world.root.display(), world.name, claim.name).trim().into()
}

/// A claim that another provisioner has bound, under Delete. `source` gets the PV's name.
pub fn inherited(
    world: &World,
    name: &str,
    provisioner: &str,
    finalizers: &[&str],
    source: impl Fn(&str) -> Value,
) -> Claim {
    let class = format!("{}-{name}", world.name);
    world.class(json!({ "metadata": { "name": class }, "provisioner": provisioner }));
    let claim = world
        .claim_with(name, json!({ "metadata": { "finalizers": finalizers }, "spec": { "storageClassName": class } }));
    // A provisioner waits for this. A claim that finds its PV first never gets it.
    eventually("the claim names its provisioner", || {
        claim.get()["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"] == provisioner
    });
    let pv = json!({
        "metadata": { "annotations": { "pv.kubernetes.io/provisioned-by": provisioner }, "finalizers": [FINALIZER] },
        "spec": {
            "storageClassName": class,
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": { "namespace": world.name, "name": name, "uid": claim.uid },
        },
    });
    add_pv(world, &claim.volume, merged(pv, source(&claim.volume)));
    claim.bound();
    claim
}

/// Runs the `wharfinger import` line that the manual has under this heading, with its example names replaced.
pub fn follow_recipe(world: &World, heading: &str, root: &str, claim: &Claim) -> Result<String, String> {
    let manual = fs::read_to_string(repository().join("docs/import.md")).unwrap();
    let section = manual.split(&format!("### {heading}\n")).nth(1).unwrap();
    let line = section.lines().find_map(|line| line.strip_prefix("wharfinger ")).unwrap();
    let line =
        line.replace(root, world.root.to_str().unwrap()).replace("pvc-UID", &claim.volume).replace("shop", &world.name);
    world.on_node(&line, "yes\n")
}

fn add_provisioner_pod(world: &World, container: Value) -> impl Fn() {
    let pods = format!("/api/v1/namespaces/{}/pods", world.name);
    let spec = json!({ "nodeSelector": { "never": "scheduled" }, "containers": [merged(json!({ "name": "old" }), container)] });
    API.create(&pods, &json!({ "metadata": { "name": "old" }, "spec": spec })).unwrap();
    move || drop(API.delete(&pods, "old").unwrap())
}

#[test]
fn an_annotated_claim_waits_and_then_gets_the_directory_as_it_is_under_retain() {
    let (world, _host) = World::running("local", json!({ "mode": "0777" }));
    let path = directory(&world, "old/data");
    fs::write(path.join("big"), vec![0; 5 << 20]).unwrap();
    let (before, claim) =
        (listing(&path), awaiting(&world, "data", json!({ "resources": { "requests": { "storage": "1Mi" } } })));
    claim.refused("wharfinger import");
    let plan = world.on_node(&import(&world, "old/data", &claim, ""), "no\n").unwrap_err();
    assert!(plan.contains("of 6Mi, under Retain") && plan.contains("nothing was changed"), "{plan}");
    assert_eq!((world.mark(&claim), claim.pv()), (Value::Null, Value::Null));

    for _ in 0..2 {
        world.on_node(&import(&world, "old/data/", &claim, "--yes"), "").unwrap();
    }
    let spec = &claim.bound()["spec"];
    assert_eq!(
        json!([spec["local"]["path"], spec["persistentVolumeReclaimPolicy"], spec["capacity"]["storage"]]),
        json!([path, "Retain", "6Mi"])
    );
    claim.resize("1Gi");
    claim.wait_for_capacity("1Gi");
    assert_eq!(listing(&path), before);
    claim.set_policy("Delete");
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn storage_that_is_in_use_another_volumes_or_not_granted_is_refused() {
    let (world, _host) = World::running("local", json!({}));
    let (ours, claim) = (world.claim_with_data("ours"), awaiting(&world, "data", json!({})));
    let [busy, theirs, _] = ["busy", "theirs", "free"].map(|name| directory(&world, name));
    let _open = File::open(busy.join("sub/file")).unwrap();
    add_pv(
        &world,
        &format!("{}-theirs", world.name),
        json!({ "spec": { "storageClassName": "none", "hostPath": { "path": theirs.join("sub") } } }),
    );
    std::os::unix::fs::symlink(&world.folder, world.root.join("link")).unwrap();
    let cases = [
        ("busy", "has it open"),
        ("theirs", "is the storage of PV"),
        (&ours.volume, "the directory of volume"),
        ("absent", "is no directory"),
        ("link", "is no directory"),
        ("link/plugins", "leads through a symlink"),
        ("../plugins", "starts with a dot"),
        (".wharfinger", "starts with a dot"),
        ("", "is empty"),
    ];
    for (path, words) in cases {
        assert_fails(world.on_node(&import(&world, path, &claim, "--yes"), ""), words);
    }
    assert_fails(world.on_node(&import(&world, "free", &ours, "--yes"), ""), "has a volume of ours already");
    let crafted = awaiting(&world, "crafted", json!({ "volumeName": format!("{}/dock/data", ours.volume) }));
    assert_fails(world.on_node(&import(&world, "free", &crafted, "--yes"), ""), "is no name for a PV");
    let elsewhere = inherited(
        &world,
        "elsewhere",
        "some.example/other",
        &[],
        |_| json!({ "spec": { "hostPath": { "path": "/elsewhere" } } }),
    );
    assert_fails(world.on_node(&import(&world, "free", &elsewhere, "--yes"), ""), "does not seem to lead to");
    assert_fails(world.on_node(&import(&world, "free", &claim, "--yes --share"), ""), "no backend's grant covers");
    assert_fails(world.on_node(&import(&world, "free", &claim, "--yes --param ondelete=x"), ""), "did you mean");
    assert_fails(
        world.on_node(&format!("import /etc --claim {}/data --yes", world.name), ""),
        "no backend's grant covers",
    );
    assert_fails(
        world.on_node(&import(&world, "free", &claim, "--yes").replace("/data", "/none"), ""),
        "does not exist",
    );
    assert_eq!((world.mark(&claim), claim.pv()), (Value::Null, Value::Null));
}

#[test]
fn an_import_that_the_plugin_refuses_or_the_operator_cancels_leaves_the_data_unmarked() {
    let (mut world, _host) = World::running("wayward", json!({}));
    world.configure(json!({ "grants": { "dirs": { "shares": true } } }));
    let before = listing(&directory(&world, "old"));
    let (first, second) = (awaiting(&world, "first", json!({})), awaiting(&world, "second", json!({})));
    assert_fails(
        world.on_node(&import(&world, "old", &first, "--yes --param act=remove-in-provision"), ""),
        "only in delete",
    );
    assert_fails(world.on_node(&import(&world, "old", &first, "--yes --share"), ""), "drop --share");
    assert_eq!(world.mark(&first), Value::Null);

    let cut_short = world.on_node_with_faults(
        &import(&world, "old", &first, "--yes"),
        "",
        &format!("{}=adopt#1:lost", first.volume),
    );
    assert_fails(cut_short, "can be run again");
    first.delete();
    world.round_trip();
    assert_eq!(world.mark(&first)["state"], "importing");
    assert_fails(world.on_node(&import(&world, "old", &second, "--yes"), ""), "end it with --cancel");
    world.on_node(&format!("import {}/old --cancel", world.root.display()), "yes\n").unwrap();
    world.on_node(&import(&world, "old", &second, "--yes"), "").unwrap();
    assert_eq!((world.mark(&first), listing(&world.root.join("old"))), (Value::Null, before));
}

#[test]
fn a_takeover_that_is_cut_short_at_any_step_can_be_run_again() {
    let (world, _host) = World::running("local", json!({}));
    let points = [
        "update-the-PV#1",
        "mark-Importing#1",
        "adopt#1",
        "dirs.create#1",
        "mark-Published#1",
        "update-the-claim#1",
        "update-the-PV#2",
        "delete-the-PV#1",
        "create-the-PV#1",
    ];
    let takeovers = points.iter().zip(0..).map(|(point, index)| {
        let name = format!("c{index}");
        let path = directory(&world, &name);
        let claim = inherited(
            &world,
            &name,
            "cut.example/short",
            &["cut.example/hold"],
            |_| json!({ "spec": { "hostPath": { "path": path } } }),
        );
        let line = import(&world, &name, &claim, "--yes");
        assert_fails(
            world.on_node_with_faults(&line, "", &format!("{}={point}:lost", claim.volume)),
            "as the test asked",
        );
        (claim, line, listing(&path))
    });
    let takeovers: Vec<_> = takeovers.collect();
    std::thread::scope(|scope| {
        takeovers.iter().for_each(|(_, line, _)| drop(scope.spawn(|| world.on_node(line, "").unwrap())))
    });
    for (claim, _, before) in &takeovers {
        let path = world.root.join(&claim.name);
        assert_eq!((&claim.bound()["spec"]["local"]["path"], &listing(&path)), (&json!(path), before));
        assert!(!claim.get()["metadata"]["finalizers"].to_string().contains("cut.example"));
        let saved =
            names(&world.root.join(".wharfinger/imports")).into_iter().find(|name| name.starts_with(&claim.volume));
        let saved = fs::read_to_string(world.root.join(".wharfinger/imports").join(saved.unwrap())).unwrap();
        assert!(saved.contains("\"Delete\"") && saved.contains("cut.example/hold"), "{saved}");
    }
}

#[test]
fn the_recipe_for_local_path_provisioner_waits_for_its_pods_and_keeps_other_finalizers() {
    let (world, _host) = World::running("local", json!({}));
    let path = |volume: &str| world.root.join(format!("{volume}_{}_db", world.name));
    let source =
        |volume: &str| json!({ "spec": { "hostPath": { "path": path(volume), "type": "DirectoryOrCreate" } } });
    let claim = inherited(&world, "db", "rancher.io/local-path", &["backup.example/hold"], source);
    fill(&path(&claim.volume), &world.folder);
    let (before, old) = (listing(&path(&claim.volume)), claim.pv());
    let recipe = || follow_recipe(&world, "local-path-provisioner", "/opt/local-path-provisioner", &claim);

    drop(add_pod(&claim, json!({ "never": "scheduled" })));
    let stop = add_provisioner_pod(&world, json!({ "image": "rancher/local-path-provisioner:v0.0.37" }));
    assert_fails(recipe(), &format!("pod {}/db uses claim", world.name));
    API.delete(&format!("/api/v1/namespaces/{}/pods", world.name), "db").unwrap();
    assert_fails(recipe(), "seems to run rancher.io/local-path");
    assert_eq!(claim.pv(), old);
    stop();
    recipe().unwrap();

    let new = claim.bound();
    assert_ne!(new["metadata"]["uid"], old["metadata"]["uid"]);
    assert_eq!(new["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"], world.provisioner());
    assert_eq!(new["spec"]["local"]["path"], json!(path(&claim.volume)));
    assert!(claim.get()["metadata"]["finalizers"].to_string().contains("backup.example/hold"));
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    assert_eq!(listing(&path(&claim.volume)), before);
}

#[test]
fn the_recipe_for_nfs_subdir_external_provisioner_keeps_mount_options_and_archives() {
    const PROVISIONER: &str = "k8s-sigs.io/nfs-subdir-external-provisioner";
    let mut world = World::new("shared");
    let (server, export) = (format!("{}.example.com", world.name), format!("/export/{}", world.name));
    world.configure(json!({ "grants": { "nfs": { "server": server, "path": export } } }));
    let _host = world.host();
    let name = |volume: &str| format!("{}-db-{volume}", world.name);
    let nfs = |volume: &str| json!({ "server": server, "path": format!("{export}/{}", name(volume)) });
    let claim = inherited(
        &world,
        "db",
        PROVISIONER,
        &[],
        |volume| json!({ "spec": { "nfs": nfs(volume), "mountOptions": ["nfsvers=4.1"] } }),
    );
    add_pv(&world, &format!("{}-root", world.name), json!({ "spec": { "nfs": { "server": server, "path": export } } }));
    let before = listing(&directory(&world, &name(&claim.volume)));
    let recipe = || follow_recipe(&world, "nfs-subdir-external-provisioner", "/mnt/nas", &claim);

    let stop = add_provisioner_pod(
        &world,
        json!({ "image": "mirror/renamed", "env": [{ "name": "PROVISIONER_NAME", "value": PROVISIONER }] }),
    );
    assert_fails(recipe(), "seems to run");
    stop();
    recipe().unwrap();
    let spec = &claim.bound()["spec"];
    assert_eq!((&spec["nfs"], &spec["mountOptions"]), (&nfs(&claim.volume), &json!(["nfsvers=4.1"])));
    claim.set_policy("Delete");
    claim.reclaim();
    let archive = world.root.join(".wharfinger/archive").join(&claim.volume).join("data");
    eventually("it is archived", || archive.exists());
    assert_eq!(listing(&archive)[1..], before[1..]);
}
