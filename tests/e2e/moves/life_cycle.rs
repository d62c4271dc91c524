//! Moves that go as they should.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use super::rig::*;
use crate::clones::{fill, listing};
use crate::snapshots::rig::{Snapshots, make_driver};
use crate::templates::pooled;
use crate::world::*;

#[test]
fn a_directory_moves_with_all_that_it_holds_and_its_pv_with_all_that_it_says() {
    let pair = Pair::of(World::new("local"), json!({ "mountOptions": ["noatime"] }));
    let (world, claim) = (&pair.world, pair.claim_with_data("db"));
    fill(&pair.old.root.join(&claim.volume), &world.folder.join("plugins"));
    let before = listing(&pair.old.root.join(&claim.volume));
    let metadata = json!({ "labels": { "team": "shop" }, "annotations": { "example.com/backup": "daily" } });
    claim.patch_pv(json!({ "metadata": metadata }));
    let (old_pv, uid) = (claim.pv(), claim.get()["metadata"]["uid"].clone());

    let unanswered = world.cli(&format!("claim move db --to {}", pair.new.name)).unwrap_err();
    assert!(unanswered.contains("will move from node") && unanswered.contains("nothing was changed"), "{unanswered}");
    assert_eq!(pair.order(&claim, "--wait").unwrap().trim(), "persistentvolumeclaim/db moved");

    pair.assert_arrives(&claim, "precious");
    let (copy, pv) = (pair.new.root.join(&claim.volume), claim.pv());
    assert_eq!(listing(&copy), before);
    assert!(fs::metadata(copy.join("sparse")).unwrap().blocks() * 512 < 1 << 20);
    assert_eq!(pv["spec"]["local"]["path"], json!(copy));
    assert!(pv["spec"]["nodeAffinity"].to_string().contains(&pair.new.name));
    let without_place = |pv: &Value| merged(pv["spec"].clone(), json!({ "local": null, "nodeAffinity": null }));
    assert_eq!(without_place(&pv), without_place(&old_pv));
    assert_eq!(merged(pv["metadata"].clone(), metadata), pv["metadata"]);
    assert_eq!(pv["metadata"]["annotations"][MOVE], Value::Null);
    assert!(claim.has_our_finalizer() && claim.get()["metadata"]["uid"] == uid);
    assert!(world.cli("claim status db").unwrap().contains("Its volume has moved from node"));
    assert!(pair.order(&claim, "").unwrap().contains("unchanged"));
    eventually("the old host listens no more", || pair.old.advert(world)["moves"]["address"].is_null());

    // The old copy is an orphan, and stands in the way of a move back.
    assert_eq!(listing(&pair.old.archive(&claim)), before);
    assert_eq!(items(world.on_node("orphans -o json", "")).len(), 1);
    assert_fails(order(world, &claim, &pair.old.name, "--wait"), "wharfinger orphans purge");
    world.on_node(&format!("orphans purge {} --yes", claim.volume), "").unwrap();
    pair.new.write(&claim, "newer");
    order(world, &claim, &pair.old.name, "--wait --delete-source").unwrap();
    assert_eq!(pair.old.data(&claim).unwrap(), "newer");
    assert!(is_clean(&pair.new.root) && !pair.new.archive(&claim).exists());

    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_move_waits_for_its_pod_and_evicts_it_only_on_request_and_within_its_budget() {
    let pair = Pair::new();
    let (world, claim) = (&pair.world, pair.claim_with_data("db"));
    let pod = Pod::run(world, "db", &pair.old.name, &[&claim]);
    let budgets = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", world.name);
    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "db" } } });
    API.create(&budgets, &json!({ "metadata": { "name": "db" }, "spec": spec })).unwrap();
    let status = json!({ "observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1 });
    API.patch(&budgets, "db/status", &json!({ "status": status })).unwrap();

    pair.order(&claim, "").unwrap();
    wait_for_note(&claim, "pod db uses the claim");
    assert!(world.cli("claim status db").unwrap().contains("pod db uses the claim"));
    let metrics = pair.new.host().http("/metrics").unwrap();
    assert_eq!(sample(&metrics, "moves", &["in", "waiting"]), Some(1.0), "{metrics}");
    assert_eq!(sample(&metrics, "move_done_bytes", &[&claim.volume]), Some(8.0));

    pair.order(&claim, "--evict").unwrap();
    wait_for_note(&claim, "disruption budget");
    assert!(!pod.is_evicted() && node_of(&claim) == pair.old.name);

    API.delete(&budgets, "db").unwrap();
    wait_for_note(&claim, "pod db has yet to end");
    // With no PV, the pod that takes its place is not scheduled to the old node.
    assert!(pod.is_evicted() && claim.pv().is_null());
    assert_fails(world.on_node(&format!("recover --yes --use {}", claim.volume), ""), "it is moving to another node");
    pair.old.write(&claim, "written as it ended");
    pod.end();
    pair.assert_arrives(&claim, "written as it ended");
}

#[test]
fn the_rate_is_shown_and_held_to_the_limit_until_that_is_raised() {
    let pair = Pair::new();
    let claim = pair.large_claim("db");
    assert_fails(pair.order(&claim, "--bandwidth 5"), "at least 100k");
    pair.order(&claim, SLOWLY).unwrap();
    wait_for_progress(&claim);

    let shown = pair.order(&claim, "--wait --timeout 1s").unwrap_err();
    assert!(shown.contains(" of 30.0Mi") && shown.contains("gave up waiting"), "{shown}");
    eventually("the time that is left is told", || pair.world.cli("claim status db").unwrap().contains("/s, "));
    assert!(record(&claim)["progress"]["bytesPerSecond"].as_u64() < Some(2 << 20));

    pair.order(&claim, "--bandwidth 1Gi/s --wait").unwrap();
    pair.assert_arrives(&claim, "precious");
    assert!(record(&claim)["progress"]["lastBytes"].as_u64() < Some(10 << 10));
}

#[test]
fn a_csi_volume_moves_and_its_snapshots_stay_and_can_be_restored_beside_it() {
    let mut world = World::new("local");
    make_driver(&mut world);
    let pair = Pair::of(world, json!({}));
    let (world, claim) = (&pair.world, pair.claim_with_data("db"));
    let snapshots = Snapshots::with_class(world, &world.provisioner());
    let (monday, old_handle) = (snapshots.take(&claim, "monday"), claim.pv()["spec"]["csi"]["volumeHandle"].clone());
    monday.ready();
    pair.old.write(&claim, "newer");

    let plan = world.cli(&format!("claim move db --to {}", pair.new.name)).unwrap_err();
    assert!(plan.contains("Snapshots do not move") && plan.contains("/monday"), "{plan}");
    pair.order(&claim, "--wait --delete-source").unwrap();

    pair.assert_arrives(&claim, "newer");
    let handle = &claim.pv()["spec"]["csi"]["volumeHandle"];
    assert!(handle.is_string() && *handle != old_handle);
    snapshots.take(&claim, "tuesday").ready();
    let source = json!({ "apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "monday" });
    let metadata = json!({ "annotations": { "wharfinger.dev/node": pair.new.name } });
    let restored = world.claim_with("restored", json!({ "metadata": metadata, "spec": { "dataSource": source } }));
    assert_eq!(node_of(&restored), pair.new.name);
    assert_eq!(pair.new.data(&restored).unwrap(), "precious");
}

#[test]
fn a_volume_of_a_plugin_that_runs_commands_is_moved_and_cloned_with_no_change_to_the_plugin() {
    let copy = json!({ "effect": "create", "argv": ["sh", "-c", "cp -a \"$(dirname \"$2\")/$1\" \"$2\"", "sh", "{origin}", "{path}"] });
    let (world, pool) = pooled("btrfs", json!({}), json!({ "clone": copy }));
    let world = with_moves(world);
    let old = Node::with(&world, &world.name, pool.clone(), json!({}));
    // The same grant, in folders of its own.
    let (folder, other) = (world.folder.display().to_string(), world.folder.join("new"));
    let grant = world.config["backends"][&world.name].to_string().replace(&folder, other.to_str().unwrap());
    let new_pool = other.join(pool.file_name().unwrap());
    fs::create_dir_all(&new_pool).unwrap();
    fs::copy(pool.join("id"), new_pool.join("id")).unwrap();
    let new = Node::with(&world, &format!("{}-new", world.name), new_pool, serde_json::from_str(&grant).unwrap());
    world.wait_for_hosts(2);
    let claim = world.claim_setting("db", "node", &old.name);
    claim.bound();
    fill(&pool.join(&claim.volume), &world.folder.join("plugins"));
    let before = listing(&pool.join(&claim.volume));

    let clone = super::clones::clone_on(&world, &claim, "clone", &new.name);
    assert_eq!(node_of(&clone), new.name);
    let sub = |pool: &Path, claim: &Claim| listing(&pool.join(&claim.volume).join("sub"));
    assert_eq!(sub(&new.root, &clone), sub(&pool, &claim));
    eventually("the clone that was lent is gone", || !pool.join(&clone.volume).exists());

    order(&world, &claim, &new.name, "--wait").unwrap();
    assert_eq!(listing(&new.root.join(&claim.volume)), before);
    assert_eq!(listing(&pool.join(&claim.volume)), before);
    world.on_node(&format!("orphans purge {} --yes", claim.volume), "").unwrap();
    assert!(!pool.join(&claim.volume).exists());
    claim.reclaim();
    assert!(!new.root.join(&claim.volume).exists());
}
