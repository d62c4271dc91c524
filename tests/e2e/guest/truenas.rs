//! The backend `truenas` over iSCSI. The test server answers the API, and LIO serves an LV in place of each zvol.

use serde_json::{Value, json};
use wharfinger_tests::truenas::{Fault, TrueNas};
use wharfinger_tests::{Certificates, Guest, eventually};

use super::restore::remove_target;
use super::rig::*;
use crate::remote::rig::marks_of;
use crate::snapshots::rig as snapshot_rig;
use crate::world::*;

const IQN_PREFIX: &str = "iqn.2005-10.org.freenas.ctl:";
const SECRET: &str = "truenas";

/// Starts the test server, and gives its key to the cluster and its port to both guests.
fn start_nas(rig: &Rig, name: &str) -> (TrueNas, Value) {
    let certificates = Certificates::make(&PLANE.file(name)).unwrap();
    let nas = TrueNas::start(&certificates).unwrap();
    rig.server.forward(nas.port()).unwrap();
    rig.client.forward(nas.port()).unwrap();
    let keys = json!({ "username": "wharfinger", "token": nas.state().api_key.clone() });
    API.create(SECRETS, &json!({ "metadata": { "name": SECRET }, "stringData": keys })).unwrap();
    // An earlier test may have started it.
    if rig.server.sh("pgrep -x iscsid").is_err() {
        start_initiator(&rig.server, "server");
    }
    let variables = json!({ "pool": "tank", "dataset": "k8s", "networks": ["192.0.2.0/24"] });
    let api = json!({
        "url": nas.url(),
        "fingerprint": certificates.fingerprint(),
        "credential": { "secret": SECRET },
        "templates": { "file": "truenas.yaml", "variables": variables },
    });
    let publish = json!({ "iscsi": { "targetPortal": "192.0.2.1", "iqn": format!("{IQN_PREFIX}{{volume}}") } });
    let backend = json!({ "limits": { "timeout": "5m" }, "grants": { "api": api, "publish": publish } });
    (nas, json!({ "truenas": backend }))
}

/// Serves the LV as the claim's disk.
fn serve(rig: &Rig, claim: &Claim, lv: &str) {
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
}

fn is_logged_in(guest: &Guest, claim: &Claim) -> bool {
    let log_ins = guest.sh("cat /sys/class/iscsi_session/*/targetname || true; ls /etc/iscsi/nodes || true");
    log_ins.unwrap().contains(&claim.volume)
}

fn reclaim(rig: &Rig, claim: &Claim, lv: &str) {
    let target = iqn(claim);
    claim.reclaim();
    rig.on_server(&format!("{}; lvremove -qy vg-a/{lv}", remove_target(&target)));
}

/// Makes a claim, and serves the LV as its disk at the moment when TrueNAS would: when its extent is mapped.
fn claim_served_from(rig: &Rig, nas: &TrueNas, lv: &str, make_claim: impl FnOnce() -> Claim) -> Claim {
    nas.state().faults.push(("iscsi.targetextent.create".into(), Fault::Hold));
    let claim = make_claim();
    eventually("the host maps the extent", || nas.state().held == 1);
    serve(rig, &claim, lv);
    assert_eq!(claim.pv(), Value::Null);
    nas.release();

    assert_eq!(iqn(&claim), format!("{IQN_PREFIX}{}", claim.volume));
    assert!(!is_logged_in(&rig.server, &claim));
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
    let (nas, backends) = start_nas(&rig, "truenas");
    let host = Beside::start(&rig, &format!("backends: {backends}"));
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
        reclaim(&rig, claim, lv);
    }
    eventually("no mark is left", || marks_of("truenas").is_empty());
    drop(host);
    API.delete(SECRETS, SECRET).unwrap();
    assert_eq!(rig.inventory(), before);
    let state = nas.state();
    assert_eq!(state.datasets.keys().collect::<Vec<_>>(), ["tank", "tank/k8s"]);
    assert_eq!([state.snapshots.len(), state.mappings.len(), state.targets.len(), state.extents.len()], [0; 4]);
}

#[test]
fn after_a_takeover_a_volume_waits_for_the_node_that_formats_it_and_is_formatted_once() {
    let rig = rig();
    let before = rig.inventory();
    let (_nas, backends) = start_nas(&rig, "takeover");
    let config = json!({ "plugins": "/opt/plugins", "backoff": { "max": "3s" }, "backends": backends });
    let claim = sized(&world_of("truenas", json!({ "serve": "iscsi", "fsType": "xfs" })), "data", "320Mi", json!({}));
    rig.on_server("lvcreate -qy -L 320M -n nas-data vg-a");
    serve(&rig, &claim, "nas-data");
    let fault = format!("{}=write-the-filesystem#1:after", claim.volume);
    let mut first = start_host_with_faults(&rig.server, "first", 9810, &config, &fault);
    first.wait_for("it has formatted", |host| host.log().contains("struck").then_some(())).unwrap();
    rig.on_server("kill -9 $(cat /run/first.pid)");

    let _second = start_host(&rig.client, "second", 9810, &config);
    claim.refused("node first began to make the filesystem");
    assert!(is_logged_in(&rig.server, &claim));
    // As if etcd had been restored to this moment, after a pod had used the volume.
    let disk = format!("/dev/disk/by-path/*{}-lun-0", claim.volume);
    rig.on_server(&format!("modprobe xfs; mount {disk} /mnt; echo precious >/mnt/file; umount /mnt"));
    let _first = start_host(&rig.server, "first", 9810, &config);

    let path = rig.mount(&claim);
    assert!(!is_logged_in(&rig.server, &claim));
    assert_eq!(rig.on_client(&format!("findmnt -no FSTYPE {path}; cat {path}/file")), "xfs\nprecious");
    rig.unmount(&claim);
    reclaim(&rig, &claim, "nas-data");
    eventually("no mark is left", || marks_of("truenas").is_empty());
    rig.on_server("kill $(cat /run/first.pid)");
    rig.on_client("kill $(cat /run/second.pid)");
    API.delete(SECRETS, SECRET).unwrap();
    assert_eq!(rig.inventory(), before);
}
