//! The crash sweep on real disks. An emulated lvm is slow, so it strikes only at host calls, at their steps, and where
//! the PV is created.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::rig::*;
use crate::snapshots::rig::Snapshots;
use crate::snapshots::sweep_snapshots;
use crate::sweep::effects::{self, Effects};
use crate::sweep::{Stage, Strike, sweep};
use crate::world::*;

const PARTS_OF_A_TARGET: [&str; 6] = [
    "make-the-backstore",
    "map-the-LUN",
    "guard-the-target",
    "open-the-portal",
    "remove-the-portal-group",
    "remove-the-target",
];

struct Disks {
    rig: Turn,
    backend: &'static str,
    world: World,
    is_driver: bool,
    /// A struck volume keeps its slot until the host is killed, so there must be more slots than strikes.
    concurrency: usize,
}

impl Disks {
    fn device(claim: &Claim) -> String {
        format!("/dev/vg-a/{}", claim.volume)
    }

    /// A device's goes into the boot sector, which ext4 leaves alone.
    fn marker(&self, claim: &Claim) -> String {
        if self.backend == "nfs" {
            format!("/var/lib/wharfinger/mounts/{}/marker", claim.volume)
        } else {
            Self::device(claim)
        }
    }

    /// A line `whole <iqn>` for each target that has all its parts.
    fn whole_targets(&self) -> String {
        self.rig.on_server(&format!(
            "cd {TARGETS}; set +e
             for iqn in *wharfinger:*; do
                 group=$iqn/tpgt_1; portals=($group/np/*)
                 [ -e $group/lun/lun_0/disk ] && [ -e ${{portals[0]}} ] &&
                     read -r is_guarded <$group/attrib/authentication && read -r is_enabled <$group/enable &&
                     [ $is_guarded$is_enabled = 11 ] && echo whole $iqn
             done; true"
        ))
    }

    /// Runs a command for each claim, all in one script.
    fn for_each(&self, claims: &[&Claim], command: impl Fn(&Claim) -> String) -> String {
        let commands: Vec<String> = claims.iter().map(|claim| command(claim)).collect();
        if commands.is_empty() { String::new() } else { self.rig.on_server(&commands.join("\n")) }
    }
}

impl Stage for Disks {
    fn world(&self) -> &World {
        &self.world
    }

    fn start(&mut self, faults: &str) {
        let mut config = config();
        config["backends"]["lvm-local"] = super::local::backend();
        let own = json!({ "csiDriver": self.is_driver, "limits": { "concurrency": self.concurrency } });
        let entry = merged(config["backends"][self.backend].take(), own);
        config["kubeletRoot"] = json!("none");
        config["backends"] = json!({ self.backend: entry });
        // Each resync runs lvm, and the sweep waits for resyncs only in a host that has no faults.
        config["resync"] = json!(if faults.is_empty() { "5s" } else { "30s" });
        self.rig.host = Some(start_host_with_faults(&self.rig.server, "server", 9808, &config, faults));
    }

    fn kill(&mut self) {
        self.rig.kill_host();
    }

    fn log(&self) -> String {
        self.rig.log()
    }

    fn stored(&self) -> BTreeMap<String, bool> {
        let mut inventory = self.rig.inventory();
        if self.backend == "block" {
            inventory += &format!("\n{}", self.whole_targets());
        }
        let starts = inventory.match_indices("pvc-").chain(inventory.match_indices("snap-"));
        let names: BTreeSet<&str> =
            starts.filter_map(|(at, prefix)| inventory.get(at..at + prefix.len() + 36)).collect();
        let parts: &[&str] = match self.backend {
            "nfs" => &["vg-a/{}", "mounts/{}\t192", "mounts/{} ext4 rw"],
            "block" => &["vg-a/{}", "whole iqn.2026-01.dev.wharfinger:{}", "chap-{}"],
            _ => &["vg-a/{}"],
        };
        let is_whole = |name: &str| parts.iter().all(|part| inventory.contains(&part.replace("{}", name)));
        // The dashes of a device's name are doubled.
        names.into_iter().filter(|name| !name.contains("--")).map(|name| (name.into(), is_whole(name))).collect()
    }

    fn put_markers(&self, claims: &[&Claim]) {
        self.for_each(claims, |claim| {
            format!("printf {} | dd of={} conv=fsync,notrunc status=none", claim.volume, self.marker(claim))
        });
    }

    fn markers(&self, claims: &[&Claim]) -> Vec<String> {
        let read = |claim: &Claim| {
            // The dot keeps the line of a volume that has no marker.
            format!("head -c {} {} | tr -dc a-z0-9- || true; echo .", claim.volume.len(), self.marker(claim))
        };
        self.for_each(claims, read).lines().map(|line| line.trim_end_matches('.').into()).collect()
    }

    fn sizes(&self, claims: &[&Claim]) -> Vec<u64> {
        let sizes = self.for_each(claims, |claim| format!("blockdev --getsize64 {}", Self::device(claim)));
        sizes.lines().map(|size| size.parse().unwrap()).collect()
    }

    /// A host call has a dot in its name. Only after `create-the-PV` does a new volume get data.
    fn is_swept(&self, effect: &str) -> bool {
        effect.contains('.') || PARTS_OF_A_TARGET.contains(&effect) || effect == "create-the-PV"
    }

    /// To stop before a host call leaves what to stop after the last one does, so only
    /// WHARFINGER_TEST_EVERY_POINT tries those.
    fn strikes(&self) -> Vec<Strike> {
        if std::env::var_os("WHARFINGER_TEST_EVERY_POINT").is_some() {
            return Strike::ALL.to_vec();
        }
        vec![
            Strike { how: "after", is_deleted: false },
            Strike { how: "after", is_deleted: true },
            Strike { how: "lost", is_deleted: true },
        ]
    }
}

fn sweep_disks(backend: &'static str, effects: &Effects) {
    let mut rig = rig();
    rig.kill_host();
    let world = world_of(backend, json!({ "fsType": "ext4" }));
    let mut disks = Disks { rig, backend, world, is_driver: false, concurrency: 64 };
    sweep(&mut disks, effects);
    disks.kill();
    disks.rig.start_host();
}

#[test]
fn lvm_iscsi_loses_and_leaks_nothing_at_any_host_call() {
    sweep_disks("block", &effects::LVM_ISCSI);
}

#[test]
fn nfs_loses_and_leaks_nothing_at_any_host_call() {
    sweep_disks("nfs", &effects::NFS);
}

#[test]
fn lvm_local_loses_and_leaks_nothing_at_any_host_call() {
    sweep_disks("lvm-local", &effects::LVM_LOCAL);
}

/// A restore goes the way of a clone, so of its effects only the copy is struck.
fn sweep_lv_snapshots(parameters: serde_json::Value, expected: &str) {
    let mut rig = rig();
    rig.kill_host();
    rig.on_server("lvcreate -qy --type thin-pool -L 600M -n swept vg-a");
    let world = world_of("lvm-local", merged(json!({ "fsType": "ext4" }), parameters));
    let snapshots = Snapshots::with_class(&world, "lvm-local.wharfinger.dev");
    // One namespace's copies get only 3 slots in 16, and 16 copies are stopped at once.
    let mut disks = Disks { rig, backend: "lvm-local", world, is_driver: true, concurrency: 256 };
    let effects = ["make-the-LV", "cut", "copy-a-piece", "remove-the-spare", "mark-Deleting", "remove-the-LV"];
    let swept = sweep_snapshots(&mut disks, &snapshots, &|effect| effects.contains(&effect));
    assert!(swept.contains(expected), "{swept:?}");
    assert!(!disks.rig.inventory().contains("-spare"));
    disks.kill();
    disks.rig.on_server("lvremove -qy vg-a/swept");
    disks.rig.start_host();
}

#[test]
fn thick_snapshots_lose_and_leak_nothing_at_any_step() {
    sweep_lv_snapshots(json!({}), "cut");
}

#[test]
fn thin_snapshots_lose_and_leak_nothing_at_any_step() {
    sweep_lv_snapshots(json!({ "thinPool": "swept" }), "make-the-LV");
}
