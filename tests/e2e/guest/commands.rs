//! The examples on real tools, and `plugin test` on real disks.

use serde_json::json;
use wharfinger_tests::{eventually, repository};

use super::restore::remove_target;
use super::rig::*;
use crate::conformance::{assert_keeps_every_rule, assert_keeps_those_of_snapshots_too, assert_tries_all_but};
use crate::snapshots::rig::{self as snapshot_rig, Snapshots};
use crate::world::merged;

#[test]
fn btrfs_as_the_manual_grants_it_holds_a_writer_to_its_quota_and_is_restored() {
    let rig = rig();
    rig.on_server(
        "lvcreate -qy -L 256M -n butter vg-a; mkfs.btrfs -q /dev/vg-a/butter
         mkdir -p /srv/pool; mount /dev/vg-a/butter /srv/pool; btrfs quota enable /srv/pool",
    );
    let manual = std::fs::read_to_string(repository().join("docs/command-templates.md")).unwrap();
    let backends = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let _host = Beside::start(&rig, backends);
    let world = world_of("btrfs", json!({ "serve": "nfs", "compression": "zstd" }));
    let claim = sized(&world, "data", "16Mi", json!({}));
    let (path, subvolume) = (rig.mount(&claim), format!("/srv/pool/{}", claim.volume));
    assert_eq!(rig.on_server(&format!("btrfs property get {subvolume} compression")), "compression=zstd");
    // After refused writes from its cache, Linux's client may never close the file, and nfsd then holds the pool.
    let write = format!("dd if=/dev/urandom of={path}/file bs=1M count=24 oflag=direct conv=fsync");
    assert!(format!("{:#}", rig.client.sh(&write).unwrap_err()).contains("quota exceeded"));
    claim.resize("64Mi");
    claim.wait_for_capacity("64Mi");
    rig.on_client(&write);

    rig.on_server(&format!("exportfs -u 192.0.2.0/24:{subvolume}"));
    eventually("the export is back", || rig.on_server("cat /var/lib/nfs/etab").contains(&subvolume));
    rig.unmount(&claim);

    let clone = world.clone_of(&claim, "clone", json!({ "resources": { "requests": { "storage": "64Mi" } } }));
    clone.bound();
    rig.on_server(&format!(
        "cmp {subvolume}/file /srv/pool/{0}/file; rm /srv/pool/{0}/file; ls {subvolume}/file",
        clone.volume
    ));
    rig.reclaim(&[&claim, &clone]);
    assert_eq!(rig.on_server("ls /srv/pool; umount /srv/pool"), "");
}

#[test]
fn a_device_that_commands_make_is_served_grown_and_activated_again() {
    let rig = rig();
    let lv = "vg-a/by-{volume}";
    let commands = json!({
        "device": "/dev/vg-a/by-{volume}",
        "roundTo": "4Mi",
        "store": ["vgs", "--noheadings", "-o", "vg_uuid", "vg-a"],
        "probe": { "argv": ["lvs", lv], "absent": "Failed to find logical volume" },
        "activate": ["lvchange", "-ay", lv],
        "run": {
            "create": { "effect": "create", "argv": ["lvcreate", "-y", "-L", "{bytes}b", "-n", "by-{volume}", "vg-a"] },
            "health": { "effect": "read", "argv": ["echo", "ONLINE"] },
            "grow": { "effect": "grow", "argv": ["lvextend", "-L", "{bytes}b", lv] },
            "destroy": { "effect": "destroy", "argv": ["lvremove", "-y", lv] },
        },
    });
    let grants = json!({ "commands": commands, "filesystem": {}, "iscsi": {} });
    let backends = format!(
        "backends: {}",
        json!({ "zvol": { "plugin": "zfs.wasm", "limits": { "timeout": "5m" }, "grants": grants } })
    );
    let host = Beside::start(&rig, &backends);
    let claim = sized(&world_of("zvol", json!({ "serve": "iscsi" })), "data", "30Mi", json!({}));
    let path = rig.mount(&claim);
    assert_eq!(claim.pv()["spec"]["capacity"]["storage"], "32Mi");
    rig.on_client(&format!("echo precious >{path}/file"));
    claim.resize("96Mi");
    claim.wait_for_capacity("96Mi");
    assert!(rig.size_of(&path) > 64);
    rig.unmount(&claim);

    // As after a reboot.
    drop(host);
    rig.on_server(&format!("{}; lvchange -an vg-a/by-{}", remove_target(&iqn(&claim)), claim.volume));
    let _host = Beside::start(&rig, &backends);
    eventually("the target is back", || {
        rig.server.sh(&format!("grep 1 {TARGETS}/{}/tpgt_1/enable", iqn(&claim))).is_ok()
    });
    assert_eq!(rig.on_client(&format!("cat {}/file", rig.mount(&claim))), "precious");
    rig.unmount(&claim);
    rig.reclaim(&[&claim]);
}

#[test]
fn the_lvm_plugins_keep_every_rule() {
    let rig = rig();
    let before = rig.inventory();
    for (plugin, backend) in [("lvm-iscsi", "block"), ("nfs", "nfs")] {
        let test = format!(
            "/opt/wharfinger plugin test /opt/plugins/{plugin}.wasm --config /etc/server.yaml --backend {backend} --param fsType=ext4"
        );
        assert_keeps_every_rule(&rig.on_server(&test));
    }
    assert_eq!(rig.inventory(), before);
}

#[test]
fn btrfs_as_the_manual_grants_it_takes_and_restores_snapshots() {
    let rig = rig();
    rig.on_server(
        "lvcreate -qy -L 256M -n shots vg-a; mkfs.btrfs -q /dev/vg-a/shots
         mkdir -p /srv/pool; mount /dev/vg-a/shots /srv/pool; btrfs quota enable /srv/pool",
    );
    let manual = std::fs::read_to_string(repository().join("docs/command-templates.md")).unwrap();
    let mut blocks = manual.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let parse = |block: Option<&str>| serde_saphyr::from_str::<serde_json::Value>(block.unwrap()).unwrap();
    let config = merged(parse(blocks.next()), parse(blocks.find(|block| block.contains("destroySnapshot"))));
    let world = world_of("btrfs", json!({}));
    let snapshots = Snapshots::with_class(&world, "btrfs.wharfinger.dev");
    let host = Beside::start(&rig, &format!("kubeletRoot: none\nbackends: {}", config["backends"]));
    let source = sized(&world, "source", "16Mi", json!({}));
    source.bound();
    rig.on_server(&format!("echo precious >/srv/pool/{}/data", source.volume));
    let snapshot = snapshots.take(&source, "first");
    snapshot.ready();
    source.reclaim();
    let restored = snapshot.restore(&world, "restored", snapshot_rig::sized("32Mi"));
    restored.bound();
    snapshot.delete();
    assert_eq!(rig.on_server(&format!("cd /srv/pool/{}; touch new; cat data", restored.volume)), "precious");
    rig.reclaim(&[&restored]);
    drop(host);
    let report = rig.on_server("/opt/wharfinger plugin test /opt/plugins/btrfs.wasm --config /etc/beside.yaml");
    assert_keeps_those_of_snapshots_too(&report);
    assert_tries_all_but(&report, &[]);
    assert_eq!(rig.on_server("ls /srv/pool; umount /srv/pool; lvremove -qy vg-a/shots >/dev/null"), "");
}
