//! Contents that name a snapshot that exists, as backup tools make them.

use serde_json::json;
use wharfinger_tests::eventually;
use wharfinger_tests::snapshot_controller::snapshots_in;

use super::rig::*;
use crate::csi::rig::copy_of;
use crate::world::*;

#[test]
fn veleros_mover_takes_a_snapshot_over_restores_it_elsewhere_and_expires_another() {
    let (world, snapshots, _host) = with_directories();
    let (velero, driver) = (World::new("local"), world.provisioner());
    let in_velero = Snapshots::new(&velero);
    let source = world.claim_with_data("source");
    let first = snapshots.take(&source, "backup");
    let handle = first.ready();
    write(&world, &source, "later");

    let second = in_velero.bind("mover", &in_velero.content_for("mover", &driver, &handle, "Delete"));
    assert_eq!(second.ready(), handle);
    assert_eq!(second.content()["status"], first.content()["status"]);
    first.abandon();
    let spec = json!({ "storageClassName": world.name, "accessModes": ["ReadOnlyMany"] });
    let copy = second.restore(&velero, "mover", spec);
    copy.bound();
    assert!(world.has_data(&copy));
    copy.reclaim();
    second.delete();
    assert!(stored(&world).is_empty());

    let old = snapshots.take(&source, "old");
    let handle = old.ready();
    old.abandon();
    assert_eq!(stored(&world).len(), 1);
    delete_content(&in_velero.content_for("expiry", &driver, &handle, "Delete"));
    assert!(stored(&world).is_empty());
    // Its snapshot may have gone already.
    delete_content(&in_velero.content_for("again", &driver, &handle, "Delete"));
}

#[test]
fn a_snapshot_goes_only_with_the_last_content_and_only_once_its_volume_snapshot_has() {
    let (world, snapshots, _host) = with_directories();
    let first = snapshots.take(&world.claim_with_data("source"), "first");
    let handle = first.ready();
    let second = snapshots.bind("second", &snapshots.content_for("second", &world.provisioner(), &handle, "Delete"));
    second.ready();
    first.delete();
    API.delete(CONTENTS, &second.content).unwrap();
    let restored = second.restore(&world, "restored", json!({}));
    restored.bound();
    assert!(world.has_data(&restored));
    assert_eq!(stored(&world).len(), 1);
    second.delete();
    assert!(stored(&world).is_empty());
}

#[test]
fn no_content_destroys_a_volume_and_no_tenant_reaches_anothers_snapshot() {
    let (world, snapshots, _host) = with_directories();
    let source = world.claim_with_data("source");
    let volume_handle = text(&source.pv()["spec"]["csi"]["volumeHandle"]);
    for (name, handle) in [("volume", &*volume_handle), ("climbing", "../volumes@x"), ("odd", "\n")] {
        let wrong = snapshots.bind(name, &snapshots.content_for(name, &world.provisioner(), handle, "Delete"));
        wrong.fails("is not one of Wharfinger's");
        wrong.delete();
    }
    assert!(world.has_data(&source));

    let theirs = snapshots.take(&source, "theirs");
    theirs.ready();
    let thief = World::new("local");
    let forged = json!({ "spec": { "source": { "volumeSnapshotContentName": theirs.content } } });
    API.create(&snapshots_in(&thief.name), &object("VolumeSnapshot", "theirs", forged)).unwrap();
    API.patch(&snapshots_in(&thief.name), "theirs/status", &json!({ "status": theirs.get()["status"] })).unwrap();
    let spec = json!({ "spec": { "storageClassName": world.name } });
    thief.claim_with("loot", merged(copy_of("VolumeSnapshot", "theirs"), spec)).refused("is not bound");

    // Someone reads its files through a PV.
    let path = world.root.join(".wharfinger/volumes").join(theirs.stored_name()).join("dock/data");
    let by_hand = format!("{}-by-hand", world.name);
    add_pv(&world, &by_hand, json!({ "spec": { "storageClassName": "none", "hostPath": { "path": path } } }));
    world.round_trip();
    theirs.order_deletion();
    wait_for_warning("default", &format!("involvedObject.name={}", theirs.content), &by_hand);
    assert!(path.join("data").exists());
    API.delete(PVS, &by_hand).unwrap();
    eventually("it is gone", || theirs.get().is_null() && stored(&world).is_empty());
}

#[test]
fn a_snapshot_with_another_drivers_class_is_warned_of_and_can_be_deleted() {
    let (world, snapshots, _host) = with_directories();
    let (other, _others, _other_host) = with_directories();
    let wrong = snapshots.take_with(&world.claim_with_data("source"), "wrong", Some(&other.name));
    wrong.wait_for_warning(&format!("a class of {}", world.provisioner()));
    wrong.delete();
}

#[test]
fn a_restore_is_made_though_other_nodes_have_retained_snapshots_of_that_name() {
    let (world, snapshots, _host) = with_directories();
    let latest = snapshots.take(&world.claim_with_data("source"), "backup");
    latest.ready();
    for index in 0..16 {
        let owner = json!({ "namespace": world.name, "name": "backup", "uid": "earlier" });
        let handle = format!("snap-00000000-0000-4000-8000-{index:012}@elsewhere");
        let spec = json!({
            "driver": world.provisioner(),
            "deletionPolicy": "Retain",
            "source": { "snapshotHandle": handle },
            "volumeSnapshotRef": owner,
        });
        let (name, metadata) =
            (format!("{}-{index}", world.name), json!({ "annotations": { "wharfinger.dev/node": "other" } }));
        API.create(CONTENTS, &object("VolumeSnapshotContent", &name, json!({ "metadata": metadata, "spec": spec })))
            .unwrap();
        API.patch(CONTENTS, &format!("{name}/status"), &json!({ "status": { "readyToUse": true } })).unwrap();
    }
    snapshots.take(&world.claim("later"), "later").ready();
    let restored = latest.restore(&world, "restored", json!({}));
    restored.bound();
    assert!(world.has_data(&restored));
}
