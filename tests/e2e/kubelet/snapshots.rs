//! Snapshots of volumes that a pod is writing to.

use serde_json::{Value, json};
use wharfinger_tests::snapshot_controller::snapshots_in;
use wharfinger_tests::{eventually, wait_for};

use super::driver::as_drivers;
use super::node::*;
use super::writer::Writer;
use crate::snapshots::rig::{Snapshot, Snapshots, sized};
use crate::world::*;

#[test]
fn a_pod_that_writes_is_snapshotted_on_thin_and_thick_lvm_and_each_restore_holds_every_record() {
    let world = World::new("local");
    let snapshots = Snapshots::new(&world);
    let class = |backend: &str, parameters: Value| json!({ "backend": backend, "parameters": parameters });
    let roomy = json!({ "grants": { "lvm": { "overcommit": 8 } } });
    let values = json!({
        "backends": { "lvm-iscsi": roomy, "local": null, "shared": null, "nfs": null, "rawfile": null },
        "storageClasses": {
            "local": null, "shared": null, "nfs": null, "rawfile": null,
            "thin": class("lvm-iscsi", json!({ "thinPool": "pool", "fsType": "xfs" })),
            "thick": class("lvm-local", json!({ "fsType": "ext4" })),
        },
    });
    let node = node_with_chart(merged(as_drivers(&["lvm-iscsi", "lvm-local"]), values));
    node.sh("lvcreate -qy --type thin-pool -L 400M -n pool vg-kube");
    let writer = Writer::start(&world, &["thin", "thick", "lvm-iscsi-block"]);
    let synced = writer.writes_on(&node);
    let taken: Vec<Snapshot> =
        writer.claims.iter().map(|claim| snapshots.take_with(claim, &claim.name, None)).collect();
    taken.iter().for_each(|snapshot| drop(snapshot.ready()));

    // As Velero's mover reads it, beside its source.
    let spec = json!({ "storageClassName": "thin", "accessModes": ["ReadOnlyMany"] });
    let beside = taken[0].restore(&world, "beside", merged(sized("300Mi"), spec));
    let records = node.read_in_pod(&world, &["beside"], "tr -d '\\0' </mnt/beside/rounds");
    assert!(
        records.lines().count() as u64 >= synced
            && records.lines().zip(1..).all(|(line, round)| line == round.to_string()),
        "{records}"
    );
    beside.delete();

    let first = host_pod("");
    assert!(!node.log_of(&first).contains("forbidden"));
    kubectl(&format!("delete pod -n wharfinger {first}"));
    host_pod(&first);
    writer.writes_on(&node);
    assert_eq!(writer.pod()["status"]["containerStatuses"][0]["restartCount"], 0);
    assert!(!node.sh("dmesg").contains("I/O error"));
    assert!(node.in_host_pod("doctor").contains("ok       snapshot-controller"));

    writer.reclaim();
    let specs = [("thin", "400Mi", "Filesystem"), ("thick", "64Mi", "Filesystem"), ("lvm-iscsi", "32Mi", "Block")];
    let restore = |(snapshot, (class, size, mode)): (&Snapshot, (&str, &str, &str))| {
        snapshot.restore(
            &world,
            &snapshot.name,
            merged(sized(size), json!({ "storageClassName": class, "volumeMode": mode })),
        )
    };

    let writer = Writer::on(&world, taken.iter().zip(specs).map(restore).collect());
    writer.finds(&node, synced);
    assert!(writer.size_of(&node, "thin") > 320 && writer.size_of(&node, "thick") > 48);
    taken.iter().for_each(Snapshot::delete);
    assert!(!node.sh("lvs").contains("snap-"));
}

#[test]
fn the_charts_schedule_takes_snapshots_and_prunes_them() {
    let world = World::new("local");
    let _snapshots = Snapshots::new(&world);
    let values = json!({
        "snapshotClasses": { "local": { "allowLiveCopy": true } },
        "snapshotSchedules": { "often": { "cron": "* * * * *", "namespace": world.name, "claim": "local", "keep": 1 } },
    });
    let node = node_with_chart(merged(as_drivers(&["local"]), values));
    Writer::start(&world, &["local"]).writes_on(&node);
    let only = || {
        let all = API.list(&snapshots_in(&world.name), "").unwrap();
        (all.len() == 1 && all[0]["status"]["readyToUse"] == true).then(|| text(&all[0]["metadata"]["name"]))
    };
    let first = wait_for("there is a snapshot", only).unwrap();
    eventually("another has taken its place", || only().is_some_and(|name| name != first));
}
