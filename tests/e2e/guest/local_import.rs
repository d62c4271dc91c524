//! The volumes of TopoLVM and of OpenEBS lvm-localpv, made by the commands that those drivers run.

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use super::local::{backends, device, mounted};
use super::rig::*;
use crate::world::*;

/// A claim that is bound to a CSI driver's PV, as external-provisioner leaves the two.
fn bound_to_driver(world: &World, name: &str, csi: impl Fn(&Claim) -> Value, topology_key: &str) -> Claim {
    let claim = sized(world, name, "300Mi", json!({}));
    let on_server = json!({ "key": topology_key, "operator": "In", "values": ["server"] });
    let csi = csi(&claim);
    let metadata =
        json!({ "annotations": { "pv.kubernetes.io/provisioned-by": csi["driver"] }, "finalizers": [FINALIZER] });
    let spec = json!({
        "capacity": { "storage": "300Mi" },
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": { "namespace": world.name, "name": name, "uid": claim.uid },
        "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_server] }] } },
        "csi": csi,
    });
    add_pv(world, &claim.volume, json!({ "metadata": metadata, "spec": spec }));
    claim.bound();
    claim
}

/// Imports the LV, which is refused while a pod has the driver's image.
fn import(rig: &Rig, world: &World, claim: &Claim, lv: &str, image: &str) {
    let pods = format!("/api/v1/namespaces/{}/pods", world.name);
    let pod =
        json!({ "metadata": { "name": "driver" }, "spec": { "containers": [{ "name": "node", "image": image }] } });
    API.create(&pods, &pod).unwrap();
    let line = format!("import vg-a/{lv} --claim {}/{} --yes", world.name, claim.name);
    assert_fails(rig.operate("beside", &line, ""), &format!("pod {}/driver seems to run", world.name));
    API.delete(&pods, "driver").unwrap();
    rig.operate("beside", &line, "").unwrap();
    assert_eq!(claim.bound()["spec"]["persistentVolumeReclaimPolicy"], "Retain");
}

fn make_lv(rig: &Rig, lvcreate: &str, lv: &str, mkfs: &str) -> String {
    rig.on_server(&format!(
        "{lvcreate} >&2; {mkfs} -q /dev/vg-a/{lv}; mkdir -p /mnt/old; mount /dev/vg-a/{lv} /mnt/old; {}; {}; umount /mnt/old",
        fill("/mnt/old"),
        digest("/mnt/old")
    ))
}

#[test]
fn topolvms_volume_and_its_clone_are_imported_and_mounted_side_by_side() {
    let rig = rig();
    let _host = Beside::start(&rig, &backends());
    let world = World::new("local");
    world.class(json!({ "provisioner": "topolvm.io", "parameters": { "topolvm.io/device-class": "thin" } }));
    // Each has the UID of its LogicalVolume.
    let lvs = ["6f2f3d0a-5a55-4f0e-9d0c-0b1f6c1e7c11", "2c5d7e9f-8d3b-4b9e-a1a7-3f0c9a521b23"];
    rig.on_server("lvcreate -qy --thin -L 400M vg-a/thin");
    let before =
        make_lv(&rig, &format!("lvcreate -T vg-a/thin -n {} -V 314572800b -W y -y", lvs[0]), lvs[0], "mkfs.xfs");
    rig.on_server(&format!("lvcreate -s -k n -n {} vg-a/{}", lvs[1], lvs[0]));
    let [origin, clone] = [("origin", lvs[0]), ("clone", lvs[1])].map(|(name, lv)| {
        let csi = |_: &Claim| json!({ "driver": "topolvm.io", "volumeHandle": lv, "fsType": "xfs" });
        let claim = bound_to_driver(&world, name, csi, "topology.topolvm.io/node");
        claim
            .patch(json!({ "metadata": { "finalizers": ["kubernetes.io/pvc-protection", "topolvm.cybozu.com/pvc"] } }));
        import(&rig, &world, &claim, lv, "example.com/topolvm/topolvm-with-sidecar:0.36");
        claim
    });

    rig.on_server(&format!("mount {} /mnt/old", device(&origin)));
    assert_eq!(mounted(&rig, &clone, &digest("/mnt/local")), before);
    assert_eq!(rig.on_server(&format!("{}; umount /mnt/old", digest("/mnt/old"))), before);
    origin.set_policy("Delete");
    clone.set_policy("Delete");
    rig.reclaim(&[&origin, &clone]);
    rig.on_server("lvremove -qy vg-a/thin");
}

#[test]
fn an_openebs_volume_is_imported_and_grows_under_its_old_class() {
    let rig = rig();
    let _host = Beside::start(&rig, &backends());
    let world = World::new("local");
    world.class(
        json!({ "provisioner": "local.csi.openebs.io", "parameters": { "storage": "lvm", "volgroup": "vg-a" } }),
    );
    let attributes = json!({ "openebs.io/cas-type": "localpv-lvm", "openebs.io/volgroup": "vg-a" });
    let csi = |claim: &Claim| json!({ "driver": "local.csi.openebs.io", "volumeHandle": claim.volume, "volumeAttributes": attributes });
    let claim = bound_to_driver(&world, "data", csi, "openebs.io/nodename");
    let before =
        make_lv(&rig, &format!("lvcreate -L 314572800b -n {} vg-a -y", claim.volume), &claim.volume, "mkfs.ext4");

    import(&rig, &world, &claim, &claim.volume, "openebs/lvm-driver:1.5.0");

    assert_eq!(mounted(&rig, &claim, &digest("/mnt/local")), before);
    claim.resize("320Mi");
    eventually("the LV has grown", || claim.pv()["spec"]["capacity"]["storage"] == "320Mi");
    claim.set_policy("Delete");
    rig.reclaim(&[&claim]);
}
