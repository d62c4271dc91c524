//! Snapshots that are copies of a directory.

use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually};

use super::rig::*;
use crate::csi::rig::copy_of;
use crate::world::*;

#[test]
fn a_snapshot_outlives_its_volume_and_is_restored_into_a_larger_one() {
    let (world, snapshots, host) = with_directories();
    let source = world.claim_with_data("source");
    let before = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let snapshot = snapshots.take(&source, "first");
    let handle = snapshot.ready();
    let (status, store) = (snapshot.content()["status"].take(), text(&world.mark(&source)["store"]));
    assert_eq!(handle, format!("{}@{store}", snapshot.stored_name()));
    assert_eq!((&status["restoreSize"], &status["error"]), (&json!(1 << 30), &Value::Null));
    assert!(u128::from(status["creationTime"].as_u64().unwrap()) > before);
    assert_eq!(names(&world.root), [source.volume.as_str()]);

    write(&world, &source, "later");
    snapshot.restore(&world, "small", sized("1Mi")).refused("ask for at least that");
    API.delete(&world.claims(), "small").unwrap();
    source.reclaim();
    let restored = snapshot.restore(&world, "restored", sized("2Gi"));
    assert_eq!(restored.bound()["spec"]["capacity"]["storage"], "2Gi");
    assert!(world.has_data(&restored));
    eventually("the metrics show it", || {
        let metrics = host.http("/metrics").unwrap();
        sample(&metrics, "snapshots", &["ready"]) == Some(1.0)
            && sample(&metrics, "snapshots_size_bytes", &[]) == Some(f64::from(1 << 30))
            && sample(&metrics, "operations_total", &["snapshot"]) == Some(1.0)
            && sample(&metrics, "orphans", &[]) == Some(0.0)
    });

    snapshot.delete();
    assert!(stored(&world).is_empty() && world.has_data(&restored));
    restored.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_directory_is_copied_only_where_the_class_allows_it_and_a_refusal_writes_once() {
    let mut world = World::new("local");
    make_driver(&mut world);
    world.class(json!({}));
    let (snapshots, proxy) = (Snapshots::new(&world), world.proxy());
    let _host = world.host_via(&proxy.kubeconfig);
    let source = world.claim_with_data("source");
    let cases = [
        ("plain", json!(null), "a directory has no one moment"),
        ("typo", json!({ "allowLivecopy": "true" }), "did you mean \"allowLiveCopy\""),
        ("value", json!({ "allowLiveCopy": "sure" }), "use one of true, false"),
    ];
    let mut refused = Vec::new();
    for (name, parameters, words) in &cases {
        let class = format!("{}-{name}", world.name);
        snapshots.class(&class, &world.provisioner(), json!({ "parameters": parameters }));
        let snapshot = snapshots.take_with(&source, name, Some(&class));
        snapshot.fails(words);
        snapshot.wait_for_warning(words);
        refused.push(snapshot);
    }
    let requests = |verb: &str| proxy.requests(&format!("{verb} {CONTENTS}/{}", refused[0].content)).len();
    let (writes, reads) = (requests("PATCH"), requests("GET"));
    eventually("it has been looked at again", || requests("GET") > reads + 1);
    assert_eq!(requests("PATCH"), writes);
    assert!(stored(&world).is_empty());
    refused.iter().for_each(Snapshot::delete);
}

#[test]
fn a_restore_goes_to_the_node_of_its_snapshot_whichever_the_scheduler_chose() {
    let (world, snapshots, _host) = with_directories();
    let (other, other_root) = world.host_with_own_root(&format!("{}-other", world.name));
    world.wait_for_hosts(2);
    let source = world.claim_setting("source", "node", &format!("{}-other", world.name));
    source.bound();
    fs::write(other_root.join(&source.volume).join("data"), "precious").unwrap();
    let snapshot = snapshots.take(&source, "first");
    snapshot.ready();
    let elsewhere = json!({ "metadata": { "annotations": { SELECTED: world.name } } });
    let restored = world.claim_with("restored", merged(copy_of("VolumeSnapshot", "first"), elsewhere));
    restored.bound();
    assert_eq!(fs::read_to_string(other_root.join(&restored.volume).join("data")).unwrap(), "precious");
    assert!(is_clean(&world.root));

    // Not knowing is not absence: the order waits for that node.
    stop(other);
    snapshot.order_deletion();
    wait_for_warning("default", &format!("involvedObject.name={}", snapshot.content), "waits for the host on node");
    let _back = world.host_with_own_root(&format!("{}-other", world.name));
    eventually("it is gone", || snapshot.get().is_null());
    assert_eq!(names(&other_root.join(".wharfinger/volumes")).len(), 2);
}

/// It withdraws its Lease.
fn stop(mut host: Host) {
    host.daemon.signal(rustix::process::Signal::TERM).unwrap();
    host.daemon.exit_status().unwrap();
}

#[test]
fn a_snapshot_whose_data_is_removed_is_no_longer_ready() {
    let (world, snapshots, _host) = with_directories();
    let snapshot = snapshots.take(&world.claim_with_data("source"), "first");
    snapshot.ready();
    let record = world.root.join(".wharfinger/volumes").join(snapshot.stored_name());
    fs::rename(&record, world.folder.join("away")).unwrap();
    snapshot.fails("has no snapshot");
    // It is not taken again, of what the volume holds now.
    assert!(stored(&world).is_empty());
    fs::rename(world.folder.join("away"), &record).unwrap();
    snapshot.ready();
}

#[test]
fn under_keep_data_a_deleted_snapshot_stays_as_an_orphan() {
    let (mut world, snapshots, host) = with_directories();
    world.configure(json!({ "keepData": true }));
    wait_for_log(&host, "reloaded the config");
    let snapshot = snapshots.take(&world.claim_with_data("source"), "first");
    let handle = snapshot.ready();
    snapshot.delete();
    assert_eq!(items(world.on_node("orphans -o json", ""))[0]["place"], handle);
}
