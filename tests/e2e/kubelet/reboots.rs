//! A node whose pod uses the node's own volumes.

use serde_json::json;

use super::node::*;
use super::writer::Writer;
use crate::guest::rig::{TARGETS, chap, iqn, login_with, logout};
use crate::world::*;

/// What the kernel and systemd say when a server has gone before its client.
pub const SIGNS_OF_A_HANG: [&str; 6] = [
    "I/O error",
    "not responding",
    "recovery timed out",
    "timed out. Killing",
    "Unmounting timed out",
    "detected conn error",
];

/// Boots with the API server down, and waits until the volumes are served all the same.
pub fn boot_without_api(node: &mut Node, writer: &Writer) {
    node.guest.boot_without_api().unwrap();
    // So that what the pod says next is of this boot.
    node.sh("rm -f /var/log/pods/*_writer_*/*/*.log");
    let disk = writer.claim("lvm-iscsi");
    node.eventually("the target is back", &format!("grep 1 {TARGETS}/{}/tpgt_1/enable", iqn(disk)));
    // kubelet's record of its last login is in the way of one by hand.
    node.sh(&format!("iscsiadm -m node -T {} -o delete || true", iqn(disk)));
    let mut wrong = chap(disk);
    wrong[1].push('x');
    assert!(login_with(&node.guest, disk, &wrong).is_err());
    login_with(&node.guest, disk, &chap(disk)).unwrap();
    logout(&node.guest, &iqn(disk));
    let export = text(&writer.claim("nfs").pv()["spec"]["nfs"]["path"]);
    let read = format!("mount -t nfs4 -o retry=0 192.0.2.1:{export} /mnt; trap 'umount /mnt' EXIT; ls /mnt/rounds");
    node.eventually("the export is back", &read);
}

#[test]
fn every_synced_write_outlives_growth_a_reboot_with_no_drain_and_a_power_cut() {
    let mut node = node_with_chart(json!({ "bootService": true }));
    let world = World::new("local");
    let on_devices = ["lvm-local", "lvm-local-block", "rawfile", "rawfile-block"];
    let others = ["local", "shared", "nfs", "lvm-iscsi", "lvm-iscsi-block"];
    let writer = Writer::start(&world, &[&on_devices[..], &others].concat());
    writer.writes_on(&node);
    // When kubelet attaches two volumes at once, its discovery for one may wipe its CHAP settings for the other. That
    // login is refused, and made again.
    let refused_logins = node.sh("dmesg --notime | grep 'detected conn error' || true");
    writer.grow(&node, &on_devices);
    assert!(node.in_host_pod("doctor").contains("ok       pods stop before the servers at shutdown"));
    let synced = writer.writes_on(&node);
    assert_eq!(writer.pod()["status"]["containerStatuses"][0]["restartCount"], 0);

    let console = node.guest.shut_down_for_reboot().unwrap();
    boot_without_api(&mut node, &writer);

    let said = console + &node.sh("journalctl --boot=-1 --quiet --output=cat _TRANSPORT=kernel + _PID=1");
    let signs = said.lines().filter(|line| SIGNS_OF_A_HANG.iter().any(|sign| line.contains(sign)));
    assert_eq!(Vec::from_iter(signs.map(str::trim)), Vec::from_iter(refused_logins.lines().map(str::trim)), "{said}");
    node.guest.connect_api().unwrap();
    writer.finds(&node, synced);
    node.eventually("the pod has taken over from the boot service", "! systemctl is-active wharfinger-boot");
    // containerd does not sync what it notes of a new pod's network, and cannot get over a torn note.
    node.sh("sync --file-system /var/lib/cni");
    let synced = writer.writes_on(&node);

    node.guest.kill();
    boot_without_api(&mut node, &writer);

    node.guest.connect_api().unwrap();
    writer.finds(&node, synced);
    node.eventually("the pod has taken over from the boot service", "! systemctl is-active wharfinger-boot");
    // If targetctl gives up at our backstores, a restart of its service leaves other programs' targets down.
    node.sh("pkill -STOP -x wharfinger; trap 'pkill -CONT -x wharfinger' EXIT; targetctl clear");
    writer.writes_on(&node);
    assert!(on_devices.iter().all(|name| writer.size_of(&node, name) > 320));
    writer.reclaim();
    node.wait_until_clean();
    assert_eq!(node.sh("ls /sys/kernel/config/target/core | grep iblock || true"), "");
}
