//! What can go wrong with a device that kubelet mounts, and with lvm's settings.

use serde_json::json;

use super::node::*;
use super::writer::Writer;
use crate::world::*;

#[test]
fn kubelet_neither_formats_nor_leaves_out_a_volume_whatever_lvms_system_id_and_devices_file() {
    let others = json!({ "shared": null, "nfs": null, "lvm-iscsi": null, "rawfile": null });
    let values = merged(values(), json!({ "backends": others, "storageClasses": others }));
    let ext4 = json!({ "lvm-local": { "parameters": { "fsType": "ext4" } } });
    // No resync is to activate the LV again.
    let values = merged(values, json!({ "storageClasses": ext4, "config": { "resync": "1h" } }));
    let node = Node::start(&[]);
    node.sh(
        "echo 'global { system_id_source = \"uname\" }' >/etc/lvm/lvmlocal.conf; vgchange -y --systemid server vg-kube",
    );
    helm("install", &values);
    assert!(node.in_host_pod("doctor").contains("ADVICE   this node may activate a volume group that a tenant writes"));
    node.sh("echo 'devices { use_devicesfile = 1 }' >>/etc/lvm/lvmlocal.conf; lvm vgimportdevices vg-kube");
    assert!(node.in_host_pod("doctor").contains("ok       lvm reads only the disks in its devices file"));

    let world = World::new("local");
    let writer = Writer::start(&world, &["lvm-local", "lvm-local-block"]);
    writer.writes_on(&node);
    // Now kubelet has a loop device on the Block volume, which the host has lvm pass over.
    writer.grow(&node, &["lvm-local"]);
    let synced = writer.writes_on(&node);
    writer.delete_pod();
    let lv = format!("vg-kube/{}", writer.claim("lvm-local").volume);
    let wait_for_pod_warning = |words: &str| {
        let pod = text(&writer.pod()["metadata"]["uid"]);
        wait_for_warning(&world.name, &format!("involvedObject.uid={pod},reason=FailedMount"), words);
        assert_eq!(writer.pod()["status"]["phase"], "Pending");
    };

    let checksum = format!("head -c 8M /dev/{lv} | sha256sum");
    node.eventually("kubelet has unmounted it", &format!("! findmnt /dev/{lv}"));
    let damaged = node.sh(&format!("wipefs --quiet --all --backup /dev/{lv}; {checksum}"));
    writer.make_pod();
    wait_for_pod_warning("failed to mount device");
    assert_eq!(node.sh(&checksum), damaged);
    writer.delete_pod();

    node.sh(&format!(
        "dd if=$(ls /root/wipefs-*) of=/dev/{lv} bs=1 seek=1080 conv=fsync; udevadm settle; lvchange -an {lv}"
    ));
    writer.make_pod();
    wait_for_pod_warning("does not exist");
    node.sh(&format!("lvchange -ay {lv}"));
    writer.finds(&node, synced);
    writer.reclaim();
    node.wait_until_clean();
}
