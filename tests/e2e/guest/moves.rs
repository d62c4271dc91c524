//! LVs that go from the server to the client, which gets a volume group of its own.

use serde_json::{Value, json};
use wharfinger_tests::{Daemon, Guest, eventually};

use super::local::device;
use super::rig::*;
use crate::moves::rig::{node_of, order, wait_for_note, wait_for_phase};
use crate::snapshots::rig::Snapshots;
use crate::world::*;

const OTHER: &str = "other";

/// A host in each guest, with one backend that the server's usual host lacks.
struct Hosts<'a> {
    rig: &'a Rig,
    _old: Beside<'a>,
    new: Daemon,
}

impl<'a> Hosts<'a> {
    fn start(rig: &'a Rig, name: &str, entry: Value) -> Self {
        let grants = json!({ "lvm": { "volumeGroups": ["vg-a"] }, "filesystem": {} });
        let backends = json!({ name: merged(json!({ "limits": { "timeout": "5m" }, "grants": grants }), entry) });
        let pool = "lvs vg-a/moving >/dev/null 2>&1 || lvcreate -qy --type thin-pool -L 200M -n moving vg-a";
        rig.on_server(pool);
        rig.on_client(&format!(
            "vgs vg-a >/dev/null 2>&1 || {{
               modprobe loop; truncate -s 400M /var/disk; disk=$(losetup -f --show /var/disk)
               tr '\\0' x </dev/zero | head -c 64M >$disk || true; vgcreate -qy vg-a $disk
             }}; {pool}"
        ));
        let old = Beside::start(rig, &format!("moves: true\nkubeletRoot: none\nbackends: {backends}"));
        let status = json!({ "addresses": [{ "type": "InternalIP", "address": "192.0.2.2" }] });
        API.create("/api/v1/nodes", &json!({ "metadata": { "name": OTHER }, "status": status })).unwrap();
        let config = json!({ "plugins": "/opt/plugins", "moves": true, "kubeletRoot": "none", "backends": backends });
        let new = start_host(&rig.client, OTHER, 9810, &config);
        wait_for_hosts_of(&format!("{name}.wharfinger.dev"), 2);
        Self { rig, _old: old, new }
    }

    #[track_caller]
    fn reclaim(&self, claims: &[&Claim]) {
        self.rig.reclaim(claims);
        let left = self.rig.on_client(&format!("lvs; cat /proc/mounts /etc/fstab; ls {TARGETS} || true"));
        assert!(claims.iter().all(|claim| !left.contains(&claim.volume)), "{left}");
    }
}

impl Drop for Hosts<'_> {
    fn drop(&mut self) {
        self.new.show_log_on_panic();
        let _ = (self.rig.client.sh(&format!("kill $(cat /run/{OTHER}.pid)")), self.new.exit_status());
        let _ = API.delete("/api/v1/nodes", OTHER);
    }
}

fn on_server(world: &World, name: &str, size: &str, mode: &str) -> Claim {
    let spec = json!({ "volumeMode": mode, "resources": { "requests": { "storage": size } } });
    world.claim_with(name, json!({ "metadata": { "annotations": { "wharfinger.dev/node": "server" } }, "spec": spec }))
}

fn checksum(guest: &Guest, claim: &Claim) -> String {
    guest.sh(&format!("dd if=/dev/vg-a/{} bs=1M iflag=direct status=none | md5sum", claim.volume)).unwrap()
}

fn files_in(guest: &Guest, claim: &Claim, script: &str) -> String {
    let mount = format!("mkdir -p /mnt/look; mount /dev/vg-a/{} /mnt/look; trap 'umount /mnt/look' EXIT", claim.volume);
    guest.sh(&format!("{mount}; {}; {script}", digest("/mnt/look"))).unwrap()
}

#[test]
fn a_thick_and_a_thin_lv_move_with_equal_checksums_and_the_thin_one_stays_sparse() {
    let rig = rig();
    let hosts = Hosts::start(&rig, "lvm-local", json!({}));
    let [thick_world, thin_world] = [json!({ "fsType": "ext4" }), json!({ "thinPool": "moving" })]
        .map(|parameters| world_of("lvm-local", parameters));
    let thick = on_server(&thick_world, "thick", "16Mi", "Filesystem");
    let thin = on_server(&thin_world, "thin", "64Mi", "Block");
    rig.on_server(&format!(
        "mkdir -p /mnt/pod; mount {} /mnt/pod; {}; dd if=/dev/urandom of={} bs=1M seek=30 count=1 conv=fsync status=none",
        device(&thick),
        fill("/mnt/pod"),
        device(&thin)
    ));

    order(&thick_world, &thick, OTHER, "").unwrap();
    order(&thin_world, &thin, OTHER, "").unwrap();

    // No pod has it, but it is mounted, and is written to after its first pass.
    wait_for_note(&thick, "still mounted");
    let before =
        rig.on_server(&format!("head -c 1M /dev/urandom >/mnt/pod/data; {}; umount /mnt/pod", digest("/mnt/pod")));
    for claim in [&thick, &thin] {
        wait_for_phase(claim, "done");
        assert_eq!(node_of(claim), OTHER);
        assert_eq!(checksum(&rig.client, claim), checksum(&rig.server, claim));
        assert_eq!(
            rig.on_client(&format!("readlink -f {} /dev/vg-a/{} | uniq | wc -l", device(claim), claim.volume)),
            "1"
        );
    }
    assert_eq!(files_in(&rig.client, &thick, "true"), before);
    for claim in [&thick, &thin] {
        assert_eq!(rig.on_server(&format!("blockdev --getro /dev/vg-a/{}", claim.volume)), "1");
    }
    let used = rig.on_client(&format!("lvs --noheadings -o data_percent vg-a/{}", thin.volume));
    assert!((1.0..2.0).contains(&used.parse::<f64>().unwrap()), "{used}");

    for claim in [&thick, &thin] {
        rig.operate("beside", &format!("orphans purge {} --yes", claim.volume), "").unwrap();
    }
    hosts.reclaim(&[&thick, &thin]);
}

#[test]
fn an_iscsi_volume_moves_once_its_initiator_has_logged_out_and_a_node_with_no_room_refuses() {
    let rig = rig();
    rig.on_client("modprobe -a target_core_iblock iscsi_target_mod");
    let hosts = Hosts::start(&rig, "lvm-iscsi", json!({ "grants": { "iscsi": {} } }));
    let world = world_of("lvm-iscsi", json!({ "fsType": "ext4" }));
    let [claim, large] =
        [("db", "16Mi"), ("large", "500Mi")].map(|(name, size)| on_server(&world, name, size, "Filesystem"));
    let (path, old_target) = (rig.mount(&claim), iqn(&claim));
    large.bound();
    assert_fails(order(&world, &large, OTHER, "--wait"), "has no room for 500Mi");

    order(&world, &claim, OTHER, "--delete-source").unwrap();
    wait_for_note(&claim, "still logged in");
    let before = rig.on_client(&format!("{}; {}; umount {path}", fill(&path), digest(&path)));
    logout(&rig.client, &old_target);

    wait_for_phase(&claim, "done");
    assert_eq!(claim.bound()["spec"]["iscsi"]["targetPortal"], "192.0.2.2:3260");
    assert!(!rig.on_server(&format!("lvs; ls {TARGETS}")).contains(&claim.volume));
    assert_eq!(rig.on_client(&digest(&rig.mount(&claim))), before);
    rig.unmount(&claim);
    hosts.reclaim(&[&claim, &large]);
}

fn serve_nfs_on_client(rig: &Rig) {
    rig.on_client(&format!(
        "mountpoint -q /proc/fs/nfsd && exit
         modprobe nfsd; mkdir -p /run/rpc_pipefs; mount -t nfsd nfsd /proc/fs/nfsd; mount -t rpc_pipefs pipefs /run/rpc_pipefs
         rpcbind; rpc.mountd -N3; nfsdcld; {START_NFSD}"
    ));
}

#[test]
fn a_directory_waits_for_an_nfs_client_that_has_a_file_open() {
    let rig = rig();
    serve_nfs_on_client(&rig);
    rig.on_server("mkdir -p /srv/xfs/moving");
    rig.on_client(
        "mkdir -p /srv/xfs; mountpoint -q /srv/xfs || mount -t tmpfs none /srv/xfs; mkdir -p /srv/xfs/moving",
    );
    let (dirs, nfs) = (json!({ "root": "/srv/xfs/moving" }), json!({ "clients": ["192.0.2.0/24"] }));
    let grants = json!({ "lvm": null, "filesystem": null, "dirs": dirs, "nfs": nfs });
    let hosts = Hosts::start(&rig, "folders", json!({ "plugin": "shared.wasm", "grants": grants }));
    let world = world_of("folders", json!({}));
    let claim = on_server(&world, "db", "16Mi", "Filesystem");
    let path = rig.mount(&claim);
    // As a pod does that was deleted by force.
    rig.on_client(&format!(
        "mkdir {path}/logs; mkfifo /run/late; cat /run/late >{path}/logs/data 2>/dev/null </dev/null &
         until [ -e {path}/logs/data ]; do sleep 0.1; done"
    ));

    order(&world, &claim, OTHER, "--delete-source").unwrap();
    wait_for_note(&claim, "an NFS client has a file in it open");
    rig.on_client(&format!("echo late >/run/late; rm /run/late; until umount {path}; do sleep 0.1; done"));

    wait_for_phase(&claim, "done");
    assert_eq!(rig.on_client(&format!("cat /srv/xfs/moving/{}/logs/data", claim.volume)), "late");
    hosts.reclaim(&[&claim]);
}

#[test]
fn an_nfs_volume_is_exported_by_its_new_node_alone() {
    let rig = rig();
    serve_nfs_on_client(&rig);
    let entry = json!({ "plugin": "nfs.wasm", "grants": { "nfs": { "clients": ["192.0.2.0/24"] } } });
    let hosts = Hosts::start(&rig, "exported", entry);
    let world = world_of("exported", json!({ "fsType": "ext4" }));
    let claim = on_server(&world, "db", "16Mi", "Filesystem");
    let path = rig.mount(&claim);
    let before = rig.on_client(&format!("{}; {}; umount {path}", fill(&path), digest(&path)));

    order(&world, &claim, OTHER, "--wait").unwrap();

    assert_eq!(claim.bound()["spec"]["nfs"]["server"], "192.0.2.2");
    assert!(!rig.on_server("cat /var/lib/nfs/etab /proc/mounts /etc/fstab").contains(&claim.volume));
    assert_eq!(rig.on_client(&digest(&rig.mount(&claim))), before);
    rig.unmount(&claim);
    rig.operate("beside", &format!("orphans purge {} --yes", claim.volume), "").unwrap();
    hosts.reclaim(&[&claim]);
}

#[test]
fn lvs_in_use_are_cloned_and_their_snapshots_restored_on_another_node() {
    let rig = rig();
    let hosts = Hosts::start(&rig, "lvm-local", json!({ "csiDriver": true }));
    for parameters in [json!({ "fsType": "ext4" }), json!({ "fsType": "ext4", "thinPool": "moving" })] {
        let world = world_of("lvm-local", parameters);
        let snapshots = Snapshots::with_class(&world, "lvm-local.wharfinger.dev");
        let source = on_server(&world, "source", "16Mi", "Filesystem");
        source.bound();
        let (lv, pod) = (format!("/dev/vg-a/{}", source.volume), "/mnt/pod");
        let then = rig.on_server(&format!("mkdir -p {pod}; mount {lv} {pod}; {}; sync; {}", fill(pod), digest(pod)));
        let snapshot = snapshots.take(&source, "then");
        snapshot.ready();
        let now = rig.on_server(&format!("head -c 1M /dev/urandom >{pod}/data; sync; {}", digest(pod)));

        let copy_of = |name: &str, source: Value| {
            let spec = json!({ "dataSource": source, "resources": { "requests": { "storage": "32Mi" } } });
            world.claim_with(name, json!({ "metadata": { "annotations": { SELECTED: OTHER } }, "spec": spec }))
        };
        let clone = copy_of("clone", json!({ "kind": "PersistentVolumeClaim", "name": "source" }));
        let restored = copy_of(
            "restored",
            json!({ "apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "then" }),
        );

        let uuid = |guest: &Guest, claim: &Claim| {
            guest.sh(&format!("blkid -po value -s UUID /dev/vg-a/{}", claim.volume)).unwrap()
        };
        for (copy, expected) in [(&clone, &now), (&restored, &then)] {
            assert_eq!(node_of(copy), OTHER);
            assert_eq!(files_in(&rig.client, copy, "head -c 17M /dev/zero >/mnt/look/more"), *expected);
            assert_ne!(uuid(&rig.client, copy), uuid(&rig.server, &source));
            eventually("what was lent is gone", || !rig.on_server("lvs").contains(&copy.volume));
        }
        rig.on_server(&format!("umount {pod}"));

        // Its snapshot stays behind, with the old copy.
        order(&world, &source, OTHER, "--wait").unwrap();
        assert_eq!(rig.on_server(&format!("blockdev --getro {lv}")), "1");
        snapshot.delete();
        eventually("the old copy is purged", || {
            rig.operate("beside", &format!("orphans purge {} --yes", source.volume), "").is_ok()
        });
        hosts.reclaim(&[&source, &clone, &restored]);
    }
}
