//! LabDisk itself is not run. Its objects, targets, mounts and exports are laid out as it lays them out.

use serde_json::{Value, json};

use super::rig::*;
use crate::world::*;

const PROVISIONER: &str = "ragdollphysics.org/lab-disk";
const IQN: &str = "iqn.2003-01.org.linux-iscsi.ragdollphysics:server";
const SHARED: &str = "/srv/xfs/shared-nfs";
const EXPORT: &str = "exportfs -o rw,sync,no_subtree_check,insecure,no_root_squash 192.0.2.0/24";

fn claim(world: &World, name: &str, kind: &str, extra: Value) -> Claim {
    let claim = json!({
        "metadata": { "annotations": { "ragdollphysics.org/disk-node": "server" } },
        "spec": { "storageClassName": format!("lab-disk-{kind}"), "resources": { "requests": { "storage": "16Mi" } } },
    });
    world.claim_with(name, merged(claim, extra))
}

/// Its PV has no claimRef, and a name that is not the claim's.
fn old_claim(world: &World, name: &str, kind: &str, finalizer: &str, source: Value) -> Claim {
    let (volume, finalizers) = (format!("pvc-{name}"), json!([finalizer]));
    let claim = claim(world, name, kind, json!({ "metadata": { "finalizers": finalizers } }));
    let metadata = json!({ "annotations": { "ragdollphysics.org/lab-disk-node": "server" }, "finalizers": finalizers });
    let spec =
        merged(source, json!({ "storageClassName": format!("lab-disk-{kind}"), "capacity": { "storage": "16Mi" } }));
    add_pv(world, &volume, json!({ "metadata": metadata, "spec": spec }));
    claim.bound_to(&volume)
}

/// Returns the digests of the iSCSI volume, the NFS one, the one whose files missed their LV, and two nested shares.
fn lay_out(rig: &Rig) -> Vec<String> {
    let saved = json!({
        "fabric_modules": [{ "name": "iscsi", "discovery_enable_auth": true }],
        "storage_objects": [{ "name": "vg-a:pvc-disk", "plugin": "block" }, { "name": "foreign", "plugin": "block" }],
        "targets": [{ "wwn": IQN, "tpgs": [{
            "luns": [{ "index": 3, "storage_object": "/backstores/block/vg-a:pvc-disk" }],
            "node_acls": [{ "mapped_luns": [{ "index": 3, "tpg_lun": 3 }] }],
        }] }],
    });
    rig.on_server(&format!(
        "mkdir -p /mnt/old /srv/nfs/pvc-files /srv/nfs/pvc-bare {SHARED}/media/films /etc/target
         for lv in vg-a/pvc-disk vg-b/pvc-files vg-a/pvc-bare; do lvcreate -qy -L 16M -n $lv; mkfs.ext4 -q /dev/$lv; done
         mount /dev/vg-a/pvc-disk /mnt/old; mount /dev/vg-b/pvc-files /srv/nfs/pvc-files
         for lv in vg-b/pvc-files vg-a/pvc-bare; do
           echo /dev/$lv /srv/nfs/${{lv#*/}} ext4 defaults,noatime 0 0 >>/etc/fstab; {EXPORT}:/srv/nfs/${{lv#*/}}
         done
         {EXPORT}:{SHARED}; echo '{saved}' >/etc/target/saveconfig.json"
    ));
    let paths = [
        "/mnt/old",
        "/srv/nfs/pvc-files",
        "/srv/nfs/pvc-bare",
        &format!("{SHARED}/media/films"),
        &format!("{SHARED}/media"),
    ];
    let digests = paths.map(|path| rig.on_server(&format!("{}; {}", fill(path), digest(path))));
    rig.on_server(&format!(
        "umount /mnt/old; udevadm settle
         store=/sys/kernel/config/target/core/iblock_1/vg-a:pvc-disk group={TARGETS}/{IQN}/tpgt_1
         mkdir -p $store $group/lun/lun_3; printf udev_path=/dev/vg-a/pvc-disk >$store/control; printf 1 >$store/enable
         ln -s $store $group/lun/lun_3/a1b2c3
         for node in server client; do
           acl=$group/acls/iqn.2003-01.org.linux-iscsi.ragdollphysics:$node; mkdir -p $acl/lun_3; ln -s $group/lun/lun_3 $acl/lun_3/d4e5f6
         done
         mkdir $group/np/$(ls {TARGETS}/*foreign/tpgt_1/np); printf 1 >$group/enable
         cd {TARGETS}/discovery_auth; printf user >userid; printf password >password; printf 1 >enforce_discovery_auth"
    ));
    digests.into()
}

#[test]
fn its_volumes_are_migrated_and_read_back_and_its_claims_keep_working() {
    let (rig, world) = (rig(), World::new("local"));
    let data = json!({
        "provisioner": PROVISIONER,
        "lvm_group": "vg-a",
        "shared_nfs_root": SHARED,
        "shared_nfs_nodes": "other,server",
        "nfs_access_cidr": "192.0.2.0/24",
        "iscsi_portal_addr": "0.0.0.0:3260",
        "chap_auth_enabled": "true",
        "allow_destructive_actions": "true",
    });
    API.create(
        "/api/v1/namespaces/kube-system/configmaps",
        &json!({ "metadata": { "name": "lab-disk-config" }, "data": data }),
    )
    .unwrap();
    let classes = [
        ("iscsi", json!({ "type": "iSCSI", "nodes": "server" })),
        ("nfs", json!({ "type": "nfs" })),
        ("second", json!({ "type": "nfs", "lvm_group": "vg-b" })),
        ("shared", json!({ "type": "shared-nfs", "nodes": "server" })),
    ];
    for (kind, parameters) in classes {
        world.class(json!({ "metadata": { "name": format!("lab-disk-{kind}") }, "provisioner": PROVISIONER, "parameters": parameters }));
    }
    let before = lay_out(&rig);
    let (finalizer, nfs) = (
        "ragdollphysics.org/disk-finalizer-server",
        |path: &str| json!({ "nfs": { "server": "192.0.2.1", "path": path } }),
    );
    let lun = json!({ "iscsi": { "targetPortal": "192.0.2.1:3260", "iqn": IQN, "lun": 3, "fsType": "ext4" } });
    let olds = [
        old_claim(&world, "disk", "iscsi", finalizer, lun),
        old_claim(&world, "files", "second", "kopf.zalando.org/KopfFinalizerMarker", nfs("/srv/nfs/pvc-files")),
        old_claim(&world, "bare", "nfs", finalizer, nfs("/srv/nfs/pvc-bare")),
        old_claim(&world, "films", "shared", finalizer, nfs(&format!("{SHARED}//media/films/"))),
        old_claim(&world, "media", "shared", finalizer, nfs(&format!("{SHARED}/media"))),
    ];

    let _host = Beside::start(
        &rig,
        &format!(
            "backoff: {{ max: 3s }}\n{}",
            world.cli("migrate labdisk --print-config").unwrap().replace("growAttached: true\n", "")
        ),
    );
    let migrate = |faults: &str| rig.operate("beside", "migrate labdisk --yes --class-policy", faults);
    let pods = format!("/api/v1/namespaces/{}/pods", world.name);
    let spec = json!({ "nodeSelector": { "never": "scheduled" }, "containers": [{ "name": "lab-disk", "image": "registry.example/lab-disk:latest" }] });
    API.create(&pods, &json!({ "metadata": { "name": "lab-disk" }, "spec": spec })).unwrap();
    assert_fails(migrate(""), "seems to run");
    API.delete(&pods, "lab-disk").unwrap();

    let users =
        [&olds[0], &olds[4]].map(|claim| (drop(add_pod(claim, json!({ "never": "scheduled" }))), &claim.name).1);
    let left = migrate("pvc-files=delete-the-PV#1:lost").unwrap_err();
    for words in ["/disk uses claim", "they move together", "its files lie in the bare directory", "as the test asked"]
    {
        assert!(left.split("some are left").nth(1).unwrap().contains(words), "{left}");
    }
    // As if it had got one step further. Kubernetes may or may not have put its finalizer back.
    let _ = API.patch(PVS, "pvc-files", &json!({ "metadata": { "finalizers": null } }));
    assert!(olds[1].pv().is_null() && olds[0].pv()["spec"]["iscsi"]["iqn"] == IQN);
    users.iter().for_each(|name| drop(API.delete(&pods, name).unwrap()));
    rig.on_server(
        "mount /dev/vg-a/pvc-bare /mnt/old; cp -a /srv/nfs/pvc-bare/. /mnt/old; rm /srv/nfs/pvc-bare/*; umount /mnt/old",
    );
    assert!(migrate("").unwrap().ends_with("Migrated 5 volumes."));
    assert_eq!(migrate("").unwrap(), "Migrated 0 volumes.");

    for (claim, before) in olds.iter().zip(before) {
        assert_eq!(rig.on_client(&digest(&rig.mount(claim))), before, "{}", claim.name);
        rig.unmount(claim);
        assert_eq!(claim.get()["metadata"]["finalizers"], json!(["kubernetes.io/pvc-protection"]));
    }
    assert!(rig.on_client("iscsiadm -m discovery -t st -p 192.0.2.1 -o nonpersistent").contains(&iqn(&olds[0])));
    let traces = rig.inventory() + &rig.on_server("cat /etc/target/saveconfig.json");
    assert!(
        ["/srv/nfs/", "ragdollphysics", "vg-a:", "insecure", "auth\": true"]
            .iter()
            .all(|trace| !traces.contains(trace)),
        "{traces}"
    );
    assert!(traces.contains("\"foreign\""));

    let annotated = |annotations: Value| json!({ "metadata": { "annotations": annotations } });
    let wishes = annotated(json!({ "ragdollphysics.org/filesystem": "ext4", "ragdollphysics.org/mirror": "" }));
    let new = claim(
        &world,
        "new",
        "iscsi",
        merged(wishes, json!({ "spec": { "resources": { "limits": { "storage": "32Mi" } } } })),
    );
    let share =
        claim(&world, "share", "shared", annotated(json!({ "ragdollphysics.org/shared-storage-path": "media/music" })));
    let waiting = claim(&world, "waiting", "nfs", annotated(json!({ "ragdollphysics.org/lvm-disk-to-import": "old" })));
    let spec = &new.bound()["spec"];
    assert_eq!(json!([spec["capacity"]["storage"], spec["iscsi"]["fsType"]]), json!(["32Mi", "ext4"]));
    assert_eq!(rig.on_server(&format!("lvs --noheadings -o segtype vg-a/{}", new.volume)), "raid1");
    assert_eq!(share.bound()["spec"]["nfs"]["path"], format!("{SHARED}/media/music"));
    waiting.refused("wharfinger import");
    rig.reclaim(&olds.iter().chain([&new, &share, &waiting]).collect::<Vec<_>>());
    rig.on_server(&format!("ls {SHARED}/media/films/data"));
}
