//! `lvm-local`. The tests mount and map its volumes on the server, as kubelet would.

use serde_json::{Value, json};
use wharfinger_tests::{Daemon, eventually};

use super::rig::*;
use crate::conformance::assert_keeps_every_rule;
use crate::recovery::Doomed;
use crate::world::*;

pub fn backend() -> Value {
    let grants = json!({ "lvm": { "volumeGroups": ["vg-a"] }, "filesystem": {} });
    json!({ "limits": { "timeout": "5m" }, "grants": grants })
}

pub fn backends() -> String {
    format!("backends: {}", json!({ "lvm-local": backend() }))
}

pub fn device(claim: &Claim) -> String {
    text(&claim.bound()["spec"]["local"]["path"])
}

/// Runs a script while the volume is mounted at /mnt/local, with its PV's options.
pub fn mounted(rig: &Rig, claim: &Claim, script: &str) -> String {
    let spec = &claim.bound()["spec"];
    let options: String =
        spec["mountOptions"].as_array().into_iter().flatten().map(|one| format!(" -o {}", text(one))).collect();
    let (kind, device) = (text(&spec["local"]["fsType"]), device(claim));
    rig.on_server(&format!(
        "mkdir -p /mnt/local; mount -t {kind}{options} {device} /mnt/local; trap 'umount /mnt/local' EXIT; {script}"
    ))
}

#[test]
fn a_filesystem_is_held_to_its_size_cloned_in_use_and_kept_while_it_is_mounted() {
    let rig = rig();
    let _host = Beside::start(&rig, &backends());
    let world = world_of("lvm-local", json!({ "fsType": "ext4" }));
    let claim = sized(&world, "data", "16Mi", json!({}));
    assert!(device(&claim).starts_with("/dev/disk/by-id/dm-uuid-LVM-"));
    assert!(claim.pv()["spec"]["nodeAffinity"].to_string().contains("server"));
    let before = rig.on_server(&format!(
        "mkdir -p /mnt/pod; mount {} /mnt/pod; if head -c 17M /dev/zero >/mnt/pod/big; then false; fi; rm /mnt/pod/big; {}; {}",
        device(&claim),
        fill("/mnt/pod"),
        digest("/mnt/pod")
    ));

    let clone = world.clone_of(&claim, "clone", json!({ "resources": { "requests": { "storage": "32Mi" } } }));
    assert_eq!(mounted(&rig, &clone, &digest("/mnt/local")), before);
    mounted(&rig, &clone, "head -c 17M /dev/zero >/mnt/local/big");

    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "still mounted at /mnt/pod");
    rig.on_server("umount /mnt/pod");
    rig.reclaim(&[&claim, &clone]);
}

#[test]
fn a_volume_is_made_and_deleted_with_few_lvm_calls() {
    let rig = rig();
    let host = Beside::start(&rig, &backends());
    let world = world_of("lvm-local", json!({ "fsType": "ext4" }));
    eventually("the plugin is loaded", || host.log().contains("the backend is ready"));
    let claim = sized(&world, "data", "16Mi", json!({}));
    claim.bound();
    rig.reclaim(&[&claim]);
    // A later look at the first volume would have begun by the time this is Bound.
    let next = sized(&world, "next", "16Mi", json!({}));
    next.bound();

    let log = host.log();
    let calls: Vec<&str> = log
        .lines()
        .filter(|line| line.contains(&format!("volume=\"{}\"", claim.volume)))
        .filter_map(|line| line.split_once("running lvm ")?.1.split(' ').next())
        .collect();
    eprintln!("One volume took {} lvm calls: {calls:?}", calls.len());
    let changes: Vec<&str> = calls.iter().copied().filter(|call| call.starts_with("lv")).collect();
    assert_eq!(changes, ["lvcreate", "lvchange", "lvchange", "lvchange", "lvchange", "lvremove"]);
    // Four reports, and one more each for a PV that the watch is late to show as made, and as gone.
    assert!(calls.len() - changes.len() <= 6);
    rig.reclaim(&[&next]);
}

#[test]
fn a_striped_block_volume_stays_striped_and_reads_as_zeros_when_it_grows() {
    let rig = rig();
    let _host = Beside::start(&rig, &backends());
    super::lvm::soil(&rig, "-L 64M --stripes 2", "vg-a");
    let world = world_of("lvm-local", json!({ "stripes": "2", "claimParameters": "stripes" }));
    let claim = block(&world, "data", "4Mi");
    assert_eq!(claim.bound()["spec"]["capacity"]["storage"], "8Mi");
    rig.on_server(&format!("printf mine | dd of={} conv=fsync status=none", device(&claim)));

    claim.resize("17Mi");
    claim.wait_for_capacity("24Mi");

    assert_eq!(rig.on_server(&format!("tr -d '\\0' <{} | cut -c-100 | sed -n 1,3p", device(&claim))), "mine");
    assert_eq!(rig.on_server(&format!("lvs --noheadings -o stripes vg-a/{} | sort -u", claim.volume)), "2");
    let [wide, wordy] =
        [("wide", "3"), ("wordy", "two")].map(|(name, count)| world.claim_setting(name, "stripes", count));
    wide.refused("too few disks for 3 stripes");
    wordy.refused("give a number of disks");
    rig.reclaim(&[&claim, &wide, &wordy]);
}

#[test]
fn a_group_of_our_name_in_a_block_volume_is_never_taken_for_ours() {
    let rig = rig();
    let _host = Beside::start(&rig, &backends());
    let world = world_of("lvm-local", json!({}));
    let tenant = block(&world, "tenant", "16Mi");
    let group =
        "truncate -s 16M /tmp/disk; disk=$(losetup -f --show /tmp/disk); vgcreate -q vg-a $disk >&2; losetup -d $disk";
    let head =
        rig.on_client(&format!("modprobe loop; {group}; head -c 64K /tmp/disk | gzip | base64 -w0; rm /tmp/disk"));
    let mapped = rig.on_server(&format!(
        "echo {head} | base64 -d | gunzip | dd of={0} conv=fsync status=none; modprobe loop
         mkdir -p /srv/volumeDevices; touch /srv/volumeDevices/pod; mount --bind {0} /srv/volumeDevices/pod
         losetup -f --show /srv/volumeDevices/pod",
        device(&tenant)
    ));
    assert_eq!(rig.on_server("vgs --noheadings -o vg_name | grep -c vg-a"), "2");

    let next = block(&world, "next", "4Mi");
    next.bound();
    next.reclaim();

    tenant.delete();
    wait_for_pv_warning(&tenant.volume, "VolumeFailedDelete", "still mapped for a pod");
    rig.on_server(&format!("losetup -d {mapped}; udevadm settle; umount /srv/volumeDevices/pod"));
    rig.reclaim(&[&tenant, &next]);
}

#[test]
fn lvm_local_keeps_every_rule() {
    let rig = rig();
    let before = rig.inventory();
    configure(&rig.server, "one", &json!({ "backends": { "lvm-local": backend() } }));
    let test = "/opt/wharfinger plugin test /opt/plugins/lvm-local.wasm --config /etc/one.yaml --param fsType=ext4";
    assert_keeps_every_rule(&rig.on_server(test));
    assert_eq!(rig.inventory(), before);
}

#[test]
fn a_machine_that_returns_under_another_name_gets_its_lvs_back_by_one_command() {
    let rig = rig();
    let config = json!({ "plugins": "/opt/plugins", "resync": "5s", "backends": { "lvm-local": backend() } });
    let stop = |node: &str, mut host: Daemon| {
        rig.on_server(&format!("kill $(cat /run/{node}.pid)"));
        host.exit_status().unwrap();
    };
    let old = start_host(&rig.server, "old", 9810, &config);
    let world = world_of("lvm-local", json!({}));
    let [kept, doomed] = ["kept", "doomed"].map(|name| block(&world, name, "4Mi"));
    let path = device(&kept);
    for claim in [&kept, &doomed] {
        eventually("it is published", || !claim.events("ProvisioningSucceeded").is_empty());
    }
    stop("old", old);
    doomed.release();
    rig.on_server(&format!(
        "printf precious | dd of={path} conv=fsync; udevadm settle; lvchange -an vg-a/{}",
        kept.volume
    ));

    let new = start_host(&rig.server, "new", 9810, &config);

    wait_for_pv_warning(&doomed.volume, "VolumeRelocated", "kubectl delete node old");
    let recover = "KUBECONFIG=/opt/kubeconfig /opt/wharfinger recover --yes --config /etc/new.yaml --node new";
    let plan = rig.on_server(&format!("{recover} 2>&1"));
    assert!(plan.contains("skip it: node old may come back"), "{plan}");
    API.delete("/api/v1/nodes", "old").unwrap();
    assert!(rig.on_server(recover).contains("Mended the PVs of 2 volumes"));
    assert!(kept.bound()["spec"]["nodeAffinity"].to_string().contains("\"new\""));
    eventually("its LV is active", || rig.server.sh(&format!("head -c 8 {path}")).is_ok_and(|data| data == "precious"));
    rig.reclaim(&[&kept, &doomed]);
    stop("new", new);
    API.delete("/api/v1/nodes", "new").unwrap();
}

#[test]
fn a_new_cluster_recovers_a_volume() {
    let rig = rig();
    let world = world_of("lvm-local", json!({ "fsType": "ext4" }));
    let old = Doomed::start(&world);
    add_server(&old.api);
    let host = Beside::start_in(&rig, &backends(), &rig.server.reach(&old.plane).unwrap());
    old.copy_class(&world.name);
    let volume = old.claim("data", &world.name, "16Mi");
    old.bound("data");
    drop(host);
    drop(old);
    let before = rig.on_server(&format!(
        "mkdir -p /mnt/old; mount /dev/vg-a/{volume} /mnt/old; {}; {}; umount /mnt/old; lvchange -an vg-a/{volume}",
        fill("/mnt/old"),
        digest("/mnt/old")
    ));

    let _host = Beside::start(&rig, &backends());
    let claim = sized(&world, "data", "16Mi", json!({}));
    claim.refused("run `wharfinger recover`");
    assert_eq!(rig.operate("beside", "recover --yes", "").unwrap(), "Recovered 1 volumes.");

    let claim = claim.bound_to(&volume);
    eventually("its LV is active", || rig.server.sh(&format!("test -b {}", device(&claim))).is_ok());
    assert_eq!(mounted(&rig, &claim, &digest("/mnt/local")), before);
    claim.set_policy("Delete");
    rig.reclaim(&[&claim]);
}
