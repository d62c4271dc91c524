//! Snapshots in `orphans` and `recover`.

use std::fs;

use serde_json::json;
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

#[test]
fn a_snapshot_with_no_content_is_an_orphan_that_can_be_recovered_or_purged() {
    let (world, snapshots, host) = with_directories();
    let source = world.claim_with_data("source");
    let [wanted, unwanted, held] = ["wanted", "unwanted", "held"].map(|name| snapshots.take(&source, name));
    let [wanted_name, unwanted_name, held_name] = [&wanted, &unwanted, &held].map(Snapshot::stored_name);
    let (handle, _, _) = (wanted.ready(), unwanted.ready(), held.ready());
    wanted.abandon();
    unwanted.abandon();
    let orphans = items(world.on_node("orphans -o json", ""));
    let row = orphans.iter().find(|row| row["name"] == wanted_name).unwrap();
    assert_eq!((orphans.len(), &row["reason"], &row["place"]), (2, &json!("snapshot"), &json!(handle)));
    assert_eq!(row["lastClaim"], format!("{}/source", world.name));
    eventually("they are counted", || sample(&host.http("/metrics").unwrap(), "orphans", &[]) == Some(2.0));

    assert_fails(world.on_node(&format!("orphans purge {held_name} --yes"), ""), "is no orphan");
    world.on_node(&format!("orphans purge {unwanted_name} --yes"), "").unwrap();
    assert!(!world.on_node("recover --yes", "").unwrap().contains("snapshots"));
    assert!(
        world.on_node(&format!("recover --use {wanted_name} --yes"), "").unwrap().contains("Recovered 1 snapshots")
    );
    let again = snapshots.bind("wanted", &wanted_name);
    again.ready();
    let restored = again.restore(&world, "restored", json!({}));
    restored.bound();
    assert!(world.has_data(&restored) && stored(&world).len() == 2);
}

#[test]
fn another_clusters_snapshot_is_left_alone_until_it_is_recovered() {
    let mut world = World::new("local");
    world.config["clusterID"] = json!("old");
    make_driver(&mut world);
    world.class(json!({}));
    let snapshots = Snapshots::with_class(&world, &world.provisioner());
    let host = world.host();
    let source = world.claim_with_data("source");
    let [restored, forgotten] = ["restored", "forgotten"].map(|name| snapshots.take(&source, name));
    let (handle, _, name) = (restored.ready(), forgotten.ready(), forgotten.stored_name());
    restored.abandon();
    forgotten.abandon();
    let unfinished = snapshots.take(&source, "unfinished");
    unfinished.ready();
    let mark = world.root.join(".wharfinger/volumes").join(unfinished.stored_name()).join("mark.json");
    unfinished.abandon();
    source.set_policy("Retain");
    source.release();
    API.delete(PVS, &source.volume).unwrap();
    source.wait_until_pv_is_gone();
    drop(host);

    fs::write(&mark, fs::read_to_string(&mark).unwrap().replace("published", "making")).unwrap();
    world.config["clusterID"] = json!("new");
    world.configure(json!({}));
    let _host = world.host();
    let restored =
        snapshots.bind("restored", &snapshots.content_for("restored", &world.provisioner(), &handle, "Delete"));
    restored.fails("run `wharfinger recover`");
    assert!(items(world.on_node("orphans -o json", "")).is_empty());
    let report = world.on_node(&format!("recover --use {name} --yes"), "").unwrap();
    assert!(report.contains("Recovered 0 volumes") && report.contains("Recovered 1 snapshots"), "{report}");
    assert!(world.on_node("recover --yes", "").unwrap().contains("Recovered 2 snapshots"));
    eventually("the unfinished one is removed", || stored(&world).len() == 2);
    assert_eq!(source.pv()["spec"]["csi"]["driver"], world.provisioner());
    restored.ready();
    assert_eq!(restored.content()["spec"]["deletionPolicy"], "Retain");
    let forgotten = snapshots.bind("forgotten", &name);
    forgotten.ready();
    let copy = forgotten.restore(&world, "copy", json!({}));
    copy.bound();
    assert!(world.has_data(&copy));
}
