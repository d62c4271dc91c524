//! The host as the CSI driver of the node's pods.

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use super::node::*;
use super::writer::Writer;
use crate::world::*;

pub const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";

/// For [`node_with_chart`].
pub fn as_drivers(backends: &[&str]) -> Value {
    let entries: Value = backends.iter().map(|name| (name.to_string(), json!({ "csiDriver": true }))).collect();
    json!({ "backends": entries })
}

#[test]
fn each_kind_of_volume_is_mounted_measured_and_grown_while_the_hosts_pod_is_replaced() {
    let filesystems = ["local", "shared", "nfs", "lvm-iscsi", "lvm-local", "rawfile"];
    let devices = ["lvm-iscsi-block", "lvm-local-block", "rawfile-block"];
    let node = node_with_chart(as_drivers(&filesystems));
    let world = World::new("local");
    let writer = Writer::start(&world, &[&filesystems[..], &devices].concat());
    writer.writes_on(&node);
    for claim in &writer.claims {
        assert_eq!(claim.pv()["spec"]["csi"]["driver"], format!("{}.wharfinger.dev", claim.name.replace("-block", "")));
        eventually(&format!("kubelet measures {}", claim.name), || {
            node.kubelet_stat("capacity", &claim.name) > Some(0.0)
        });
    }
    let report = node.in_host_pod("doctor");
    assert_eq!(report.matches("ok       kubelet has registered").count(), filesystems.len(), "{report}");
    assert!(report.contains("ADVICE   the cluster has no VolumeSnapshot CRDs"), "{report}");
    assert_eq!(API.list(ATTACHMENTS, "").unwrap().len(), 2);

    let first = host_pod("");
    assert!(!node.log_of(&first).contains("forbidden"));
    kubectl(&format!("delete pod -n wharfinger {first}"));
    writer.writes_on(&node);
    host_pod(&first);
    writer.grow(&node, &["lvm-iscsi", "lvm-local", "lvm-iscsi-block", "rawfile"]);
    let synced = writer.writes_on(&node);
    assert_eq!(writer.pod()["status"]["containerStatuses"][0]["restartCount"], 0);
    assert!(!node.sh("dmesg").contains("I/O error"));

    // The new pod of the host takes away what the old one mounted.
    writer.delete_pod();
    eventually("nothing is attached", || API.list(ATTACHMENTS, "").unwrap().is_empty());
    writer.make_pod();
    writer.finds(&node, synced);
    writer.reclaim();
    node.wait_until_clean();
    assert_eq!(node.sh("find /run/wharfinger/staged /etc/iscsi/nodes /sys/class/iscsi_session -mindepth 1"), "");
}
