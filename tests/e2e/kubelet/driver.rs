//! The host as the CSI driver of the node's pods.

use serde_json::{Value, json};
use wharfinger_tests::{eventually, wait_for};

use super::node::*;
use super::reboots::SIGNS_OF_A_HANG;
use super::writer::Writer;
use crate::drivers::{ATTACHMENTS, attached};
use crate::world::*;

/// Lists the host's notes, open-iscsi's records and the sessions.
const LIST_STAGED: &str = "find /run/wharfinger/staged /etc/iscsi/nodes /sys/class/iscsi_session -mindepth 1";

#[track_caller]
fn wait_until_detached() {
    eventually("nothing is attached", || API.list(ATTACHMENTS, "").unwrap().is_empty());
}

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
    wait_until_detached();
    let try_to_write = "for path in /mnt/*; do [ ! -d $path ] || path=$path/rounds; head -c 1024 $path | tr -d '\\0'
                        ! echo | dd of=$path conv=notrunc,fsync status=none || echo written; done";
    let names = [&filesystems[..], &devices].concat();
    assert_eq!(node.read_in_pod(&world, &names, try_to_write), vec!["1"; names.len()].join("\n"));
    writer.make_pod();
    writer.finds(&node, synced);
    writer.reclaim();
    node.wait_until_clean();
    assert_eq!(node.sh(LIST_STAGED), "");
}

#[test]
fn a_node_that_is_out_of_service_cannot_write_once_its_volume_is_attached_elsewhere() {
    let node = node_with_chart(as_drivers(&["lvm-iscsi"]));
    let world = World::new("local");
    let writer = Writer::start(&world, &["lvm-iscsi", "lvm-iscsi-block"]);
    let synced = writer.writes_on(&node);
    let disks = node.sh("readlink -f /dev/disk/by-path/*wharfinger*");

    // A write waits for as long as the initiator hopes to get back in.
    node.sh("for timeout in /sys/class/iscsi_session/*/recovery_tmo; do echo 5 >$timeout; done");

    // Its pods run on, and still reach the target.
    node.sh("systemctl stop kubelet");
    let not_ready = json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } });
    API.patch("/api/v1/nodes", "server/status", &not_ready).unwrap();
    writer.writes_on(&node);
    let mut successor = json!({ "metadata": { "name": "successor" }, "spec": writer.pod()["spec"] });
    successor["spec"]["nodeName"] = json!("other");
    let managed = json!({ "volumes.kubernetes.io/controller-managed-attach-detach": "true" });
    API.create("/api/v1/nodes", &json!({ "metadata": { "name": "other", "annotations": managed } })).unwrap();
    let pods = format!("/api/v1/namespaces/{}/pods", world.name);
    API.create(&pods, &successor).unwrap();
    wait_for_warning(&world.name, "reason=FailedAttachVolume", "Multi-Attach");
    kubectl("taint node server node.kubernetes.io/out-of-service=nodeshutdown:NoExecute");
    let elsewhere = || {
        let all = API.list(ATTACHMENTS, "").unwrap();
        (all.len() == 2 && all.iter().all(|found| found["spec"]["nodeName"] == "other")).then_some(all)
    };
    for found in wait_for("the volumes move", elsewhere).unwrap() {
        attached(&text(&found["metadata"]["name"]));
    }

    let digests =
        || node.sh("for lv in /dev/vg-kube/pvc-*; do dd if=$lv iflag=direct bs=1M count=32 status=none | md5sum; done");
    let before = digests();
    assert_eq!(disks.lines().count(), 2);
    for disk in disks.lines() {
        let write = format!("dd if=/dev/urandom of={disk} bs=4k count=1 oflag=direct conv=nocreat 2>&1 || true");
        let said = node.sh(&write);
        // The second is for a disk that the kernel has already given up.
        assert!(said.contains("Input/output error") || said.contains("No such device or address"), "{said}");
    }
    assert_eq!(digests(), before);

    API.delete(&pods, "successor").unwrap();
    node.sh("systemctl start kubelet");
    node.eventually("kubelet has cleaned up", "! ls /sys/class/iscsi_session/* && ! ls /var/log/pods/*_writer_*");
    kubectl("taint node server node.kubernetes.io/out-of-service-");
    writer.make_pod();
    writer.finds(&node, synced);
    writer.reclaim();
    node.wait_until_clean();
}

/// udev reads a disk whenever a writer closes it. This makes that last seconds, as it may on a busy node.
const SLOW_DOWN_UDEV: &str = r#"
cat >/run/slow-probe <<'END'
for _ in $(seq 8); do
  dd if=$DEVNAME of=/dev/null count=1 iflag=direct || echo "<2>I/O error as udev reads $DEVNAME" >/dev/kmsg
  sleep 0.25
done
END
mkdir -p /run/udev/rules.d
echo 'ACTION=="change", KERNEL=="sd[a-z]", RUN+="/bin/sh /run/slow-probe"' >/run/udev/rules.d/99-slow.rules
udevadm control --reload
"#;

#[test]
fn every_synced_write_outlives_a_reboot_with_no_drain() {
    let backends = ["local", "nfs", "lvm-iscsi", "lvm-local"];
    let mut node = node_with_chart(as_drivers(&backends));
    let world = World::new("local");
    let writer = Writer::start(&world, &[&backends[..], &["lvm-iscsi-block"]].concat());
    let synced = writer.writes_on(&node);
    node.sh(SLOW_DOWN_UDEV);
    let console = node.guest.shut_down_for_reboot().unwrap();
    node.guest.boot_without_api().unwrap();
    node.sh("rm -f /var/log/pods/*_writer_*/*/*.log");
    let said = console + &node.sh("journalctl --boot=-1 --quiet --output=cat _TRANSPORT=kernel + _PID=1");
    assert!(!SIGNS_OF_A_HANG.iter().any(|sign| said.contains(sign)), "{said}");
    node.guest.connect_api().unwrap();
    writer.finds(&node, synced);
    writer.reclaim();
    node.wait_until_clean();
}

#[test]
fn a_node_keeps_no_session_or_password_under_a_bound_kubelet_folder_or_after_a_reboot() {
    // As where kubelet's folder is on a second disk. Each mount in it then has a twin.
    let mut node = Node::start(&[]);
    node.sh("systemctl stop kubelet; mv /var/lib/kubelet /kubelet; mkdir /var/lib/kubelet
             echo '/kubelet /var/lib/kubelet none bind 0 0' >>/etc/fstab
             mount /var/lib/kubelet; systemctl start kubelet");
    let backend = merged(values()["backends"]["lvm-iscsi"].take(), json!({ "csiDriver": true }));
    helm("install", &json!({ "backends": { "lvm-iscsi": backend }, "storageClasses": { "lvm-iscsi": {} } }));

    let world = World::new("local");
    let writer = Writer::start(&world, &["lvm-iscsi"]);
    writer.writes_on(&node);
    assert_eq!(node.sh("grep -c globalmount /proc/mounts"), "2");
    writer.delete_pod();
    wait_until_detached();
    assert_eq!(node.sh(LIST_STAGED), "");

    // The pod goes while its node is down, so kubelet unstages what this boot has never staged.
    writer.make_pod();
    let synced = writer.writes_on(&node);
    node.guest.shut_down_for_reboot().unwrap();
    kubectl(&format!("delete pod -n {} writer --force", world.name));
    node.guest.boot_without_api().unwrap();
    assert_eq!(node.sh("grep -rl node.session.auth.password /etc/iscsi/nodes | wc -l"), "1");
    node.guest.connect_api().unwrap();
    wait_until_detached();
    eventually("the password is gone", || node.guest.sh(LIST_STAGED).is_ok_and(|found| found.is_empty()));

    writer.make_pod();
    writer.finds(&node, synced);
    writer.reclaim();
    node.wait_until_clean();
}
