//! What else may happen to a volume group: an operator's snapshot, a second node, an lvm that was killed.

use serde_json::json;
use wharfinger_tests::eventually;

use super::rig::*;
use crate::world::*;

#[test]
fn an_operators_snapshot_keeps_a_thick_volume_and_its_marks_are_not_archived() {
    let rig = rig();
    let claim = block(&world_of("block", json!({})), "data", "4Mi");
    let target = iqn(&claim);
    rig.on_server(&format!("lvcreate -qy --snapshot -L 4M -n nightly vg-a/{}", claim.volume));

    claim.delete();

    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "its snapshot vg-a/nightly would be destroyed");
    rig.on_server(&format!("ls {TARGETS}/{target}; lvs vg-a/nightly vg-a/{}", claim.volume));
    rig.on_server("lvremove -qy vg-a/nightly");
    rig.reclaim(&[&claim]);
    let archived = rig.on_server(&format!("grep -h '^description.*{}' /etc/lvm/archive/*", claim.volume));
    assert!(archived.contains("lvremove") && !archived.contains("lvchange"), "{archived}");
}

#[test]
fn an_lv_and_a_thin_pool_that_were_left_suspended_are_resumed_and_a_thin_snapshot_outlives_its_volume() {
    let mut rig = rig();
    rig.on_server("lvcreate -qy --thin -L 16M vg-a/pool");
    let world = world_of("block", json!({ "claimParameters": "thinPool" }));
    let thick = block(&world, "thick", "4Mi");
    let metadata = json!({ "annotations": { "wharfinger.dev/thinPool": "pool" } });
    let spec = json!({ "volumeMode": "Block", "resources": { "requests": { "storage": "4Mi" } } });
    let thin = world.claim_with("thin", json!({ "metadata": metadata, "spec": spec }));
    for claim in [&thick, &thin] {
        claim.bound();
    }
    rig.kill_host();
    rig.on_server(&format!("lvcreate -qy --snapshot -n nightly vg-a/{}", thin.volume));
    let devices = format!("/dev/vg-a/{} vg--a-pool-tpool", thick.volume);
    rig.on_server(&format!("dmsetup suspend {devices}"));

    rig.start_host();

    let states = format!("dmsetup info -c --noheadings -o suspended {devices} | xargs");
    eventually("both are resumed", || rig.on_server(&states) == "Active Active");
    rig.reclaim(&[&thick, &thin]);
    rig.on_server("lvs vg-a/nightly; lvremove -qy vg-a/pool");
}

#[test]
fn an_lv_that_another_node_marked_is_neither_activated_nor_served() {
    let mut rig = rig();
    let claim = sized(&world_of("nfs", json!({ "fsType": "ext4" })), "data", "16Mi", json!({}));
    let (path, lv) = (text(&claim.bound()["spec"]["nfs"]["path"]), format!("vg-a/{}", claim.volume));
    let tags = format!("lvs --noheadings -o lv_tags {lv}");
    eventually("it is published", || !claim.events("ProvisioningSucceeded").is_empty());
    rig.kill_host();
    // What is left is what a second node would see of it.
    let before = rig.on_server(&format!(
        "rm $(grep -l '^{path} ' /etc/exports.d/*); exportfs -u 192.0.2.0/24:{path} '[fd00::]/64':{path}
         umount {path}; rmdir {path}; sed -i '/{}/d' /etc/fstab; lvchange -an {lv}; {tags}",
        claim.volume
    ));
    let addresses = json!([{ "type": "InternalIP", "address": "192.0.2.1" }]);
    API.create("/api/v1/nodes", &json!({ "metadata": { "name": "twin" }, "status": { "addresses": addresses } }))
        .unwrap();
    let config = merged(config(), json!({ "backends": { "block": null, "strict": null, "shared": null } }));

    let mut twin = start_host(&rig.server, "twin", 9809, &config);

    twin.wait_for("it has swept the group", |twin| twin.log().contains("resynced").then_some(())).unwrap();
    let is_untouched = || {
        let traces = rig.on_server("cat /proc/mounts /etc/fstab /var/lib/nfs/etab; ls /dev/vg-a");
        !traces.contains(&claim.volume) && rig.on_server(&tags) == before
    };
    assert!(is_untouched());
    wait_for_warning("default", "involvedObject.kind=Node,involvedObject.name=twin", "node server marked");
    assert!(is_untouched());
    rig.on_server("kill $(cat /run/twin.pid)");
    twin.exit_status().unwrap();
    API.delete("/api/v1/nodes", "twin").unwrap();

    rig.start_host();
    eventually("its own host serves it", || rig.on_server("cat /var/lib/nfs/etab").contains(&path));
    rig.reclaim(&[&claim]);
}

#[test]
fn doctor_shows_a_damaged_mark_and_the_cause_that_lvm_puts_into_its_json() {
    let rig = rig();
    configure(
        &rig.server,
        "one",
        &json!({ "backends": { "one": { "grants": { "lvm": { "volumeGroups": "vg-b" } } } } }),
    );
    let doctor = "/opt/wharfinger doctor --config /etc/one.yaml --node server || true";
    let report = rig.on_server(&format!(
        "lvcreate -qy -L 4M -n spoilt --addtag wharfinger.dev/mark/00/e30 vg-b; {doctor}; lvremove -qy vg-b/spoilt"
    ));
    assert!(report.contains("the mark on LV vg-b/spoilt is damaged"), "{report}");
    // From 2.03.26 on, lvm reports its log in JSON by default.
    let report_if_unlockable = |group: &str| {
        rig.on_server(&format!(
            "mkdir -p /run/json/locks/V_{group}; cp -a /etc/lvm /run/json/lvm
             echo 'log {{ report_command_log = 1 }} global {{ locking_dir = \"/run/json/locks\" }}' >/run/json/lvm/lvmlocal.conf
             unshare -m sh -c 'mount --bind /run/json/lvm /etc/lvm; {doctor}'; rm -r /run/json"
        ))
    };
    let report = report_if_unlockable("vg-b");
    assert!(report.contains("Can't get lock for vg-b"), "{report}");
    let report = report_if_unlockable("vg-a");
    assert!(report.contains("ok       volume group vg-b"), "{report}");
}

#[test]
fn a_directory_that_a_copy_took_out_of_its_project_gets_its_quota_back() {
    let mut rig = rig();
    let world = world_of("shared", json!({}));
    let claim = sized(&world, "data", "8Mi", json!({}));
    let path = text(&claim.bound()["spec"]["nfs"]["path"]);
    rig.kill_host();
    let size = format!("df -BM --output=size,used {path} | tail -1 | xargs");
    rig.on_server(&format!(
        "head -c 2M /dev/urandom >{path}/data; cp -a {path} /srv/xfs/copy; rm -r {path}; mv /srv/xfs/copy {path}; sync"
    ));
    assert_ne!(rig.on_server(&size), "8M 2M");

    rig.start_host();

    eventually("the quota holds", || rig.on_server(&size) == "8M 2M");
    // XFS refuses some links between projects, and a copy keeps its table of links outside the clone's.
    rig.on_server(&format!("ln {path}/data {path}/second; ln {path}/data {path}/third"));
    let clone = world.clone_of(&claim, "clone", json!({ "resources": { "requests": { "storage": "8Mi" } } }));
    let copy = text(&clone.bound()["spec"]["nfs"]["path"]);
    assert_eq!(rig.on_server(&format!("stat -c %h {copy}/data")), "3");
    rig.reclaim(&[&claim, &clone]);
}
