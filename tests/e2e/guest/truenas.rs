//! The backend `truenas` over iSCSI. The test server answers the API, and LIO serves an LV in place of each zvol.

use serde_json::{Value, json};
use wharfinger_tests::truenas::{Fault, TrueNas};
use wharfinger_tests::{Certificates, eventually};

use super::restore::remove_target;
use super::rig::*;
use crate::remote::rig::marks_of;
use crate::snapshots::rig as snapshot_rig;
use crate::world::*;

const IQN_PREFIX: &str = "iqn.2005-10.org.freenas.ctl:";
const SECRET: &str = "truenas";

fn backends(nas: &TrueNas, certificates: &Certificates) -> String {
    let variables = json!({ "pool": "tank", "dataset": "k8s", "networks": ["192.0.2.0/24"] });
    let api = json!({
        "url": nas.url(),
        "fingerprint": certificates.fingerprint(),
        "credential": { "secret": SECRET },
        "templates": { "file": "truenas.yaml", "variables": variables },
    });
    let publish = json!({ "iscsi": { "targetPortal": "192.0.2.1", "iqn": format!("{IQN_PREFIX}{{volume}}") } });
    let backend = json!({ "limits": { "timeout": "5m" }, "grants": { "api": api, "publish": publish } });
    format!("backends: {}", json!({ "truenas": backend }))
}

/// Makes a claim, and serves the LV as its disk at the moment when TrueNAS would: when its extent is mapped.
fn claim_served_from(rig: &Rig, nas: &TrueNas, lv: &str, make_claim: impl FnOnce() -> Claim) -> Claim {
    nas.state().faults.push(("iscsi.targetextent.create".into(), Fault::Hold));
    let claim = make_claim();
    eventually("the host maps the extent", || nas.state().held == 1);
    let volume = &claim.volume;
    // The rig's foreign target may have taken the port on every address.
    rig.on_server(&format!(
        "store=/sys/kernel/config/target/core/iblock_0/{volume} group={TARGETS}/{IQN_PREFIX}{volume}/tpgt_1
         mkdir -p $store $group/lun/lun_0
         printf udev_path=/dev/vg-a/{lv} >$store/control; printf 1 >$store/enable; ln -s $store $group/lun/lun_0/disk
         cd $group; printf 0 >attrib/authentication; printf 0 >attrib/demo_mode_write_protect
         printf 1 >attrib/generate_node_acls
         mkdir np/192.0.2.1:3260 || mkdir np/0.0.0.0:3260; printf 1 >enable"
    ));
    assert_eq!(claim.pv(), Value::Null);
    nas.release();

    assert_eq!(iqn(&claim), format!("{IQN_PREFIX}{volume}"));
    let log_ins = rig.on_server("cat /sys/class/iscsi_session/*/targetname || true; ls /etc/iscsi/nodes || true");
    assert!(!log_ins.contains(volume), "the host has left a session or its record:\n{log_ins}");
    claim
}

/// Such as its `TYPE` or its `UUID`. LIO writes past the server's cache.
fn filesystem_tag(rig: &Rig, lv: &str, tag: &str) -> String {
    rig.on_server(&format!("blockdev --flushbufs /dev/vg-a/{lv}; blkid -p -s {tag} -o value /dev/vg-a/{lv}"))
}

#[test]
fn the_host_formats_a_zvol_before_its_pv_and_the_client_grows_it_and_a_clone_gets_its_own_uuid() {
    let rig = rig();
    let before = rig.inventory();
    let certificates = Certificates::make(&PLANE.file("truenas")).unwrap();
    let nas = TrueNas::start(&certificates).unwrap();
    rig.server.forward(nas.port()).unwrap();
    let keys = json!({ "username": "wharfinger", "token": nas.state().api_key.clone() });
    API.create(SECRETS, &json!({ "metadata": { "name": SECRET }, "stringData": keys })).unwrap();
    // An earlier test may have started it.
    if rig.server.sh("pgrep -x iscsid").is_err() {
        start_initiator(&rig.server, "server");
    }
    let host = Beside::start(&rig, &backends(&nas, &certificates));
    let world = world_of("truenas", json!({ "serve": "iscsi" }));

    rig.on_server("lvcreate -qy -L 32M -n nas-source vg-a");
    let source = claim_served_from(&rig, &nas, "nas-source", || sized(&world, "source", "32Mi", json!({})));
    assert_eq!(filesystem_tag(&rig, "nas-source", "TYPE"), "ext4");
    let path = rig.mount(&source);
    let written = rig.on_client(&format!("{}; {}", fill(&path), digest(&path)));

    rig.on_server("lvextend -q -L 64M vg-a/nas-source");
    source.resize("64Mi");
    source.wait_for_capacity("64Mi");
    assert!(rig.size_of(&path) > 32);

    rig.on_client(&format!("sync -f {path}"));
    rig.on_server(
        "lvcreate -qy -L 96M -n nas-clone vg-a
         dd if=/dev/vg-a/nas-source of=/dev/vg-a/nas-clone bs=4M iflag=direct oflag=direct status=none",
    );
    let make_clone = || world.clone_of(&source, "clone", snapshot_rig::sized("96Mi"));
    let clone = claim_served_from(&rig, &nas, "nas-clone", make_clone);
    assert_ne!(filesystem_tag(&rig, "nas-clone", "UUID"), filesystem_tag(&rig, "nas-source", "UUID"));
    let copy = rig.mount(&clone);
    assert_eq!(rig.on_client(&digest(&copy)), written);
    assert!(rig.size_of(&copy) > 64);
    assert_eq!(nas.state().mappings.len(), 2);
    assert_eq!(marks_of("truenas").len(), 2);

    // The clone goes first, since on TrueNAS its source cannot.
    for (claim, lv) in [(&clone, "nas-clone"), (&source, "nas-source")] {
        rig.unmount(claim);
        let target = iqn(claim);
        claim.reclaim();
        rig.on_server(&format!("{}; lvremove -qy vg-a/{lv}", remove_target(&target)));
    }
    eventually("no mark is left", || marks_of("truenas").is_empty());
    drop(host);
    API.delete(SECRETS, SECRET).unwrap();
    assert_eq!(rig.inventory(), before);
    let state = nas.state();
    assert_eq!(state.datasets.keys().collect::<Vec<_>>(), ["tank", "tank/k8s"]);
    assert_eq!([state.snapshots.len(), state.mappings.len(), state.targets.len(), state.extents.len()], [0; 4]);
}
