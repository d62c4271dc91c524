//! The crash sweep on real disks. An emulated lvm is slow, so it strikes only at host calls.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::rig::*;
use crate::sweep::{Stage, sweep};
use crate::world::*;

struct Disks {
    rig: Turn,
    backend: &'static str,
    world: World,
}

impl Disks {
    fn device(claim: &Claim) -> String {
        format!("/dev/vg-a/{}", claim.volume)
    }

    /// An iSCSI volume's goes into the boot sector, which ext4 leaves alone.
    fn marker(&self, claim: &Claim) -> String {
        if self.backend == "nfs" {
            format!("/var/lib/wharfinger/mounts/{}/marker", claim.volume)
        } else {
            Self::device(claim)
        }
    }
}

impl Stage for Disks {
    fn world(&self) -> &World {
        &self.world
    }

    fn start(&mut self, faults: &str) {
        let mut config = config();
        let entry = merged(config["backends"][self.backend].take(), json!({ "limits": { "concurrency": 64 } }));
        (config["backends"], config["resync"]) = (json!({ self.backend: entry }), json!("3s"));
        self.rig.host = Some(start_host_with_faults(&self.rig.server, "server", 9808, &config, faults));
    }

    fn kill(&mut self) {
        self.rig.kill_host();
    }

    fn log(&self) -> String {
        self.rig.log()
    }

    fn stored(&self) -> BTreeMap<String, bool> {
        let inventory = self.rig.inventory();
        let names: BTreeSet<&str> =
            inventory.match_indices("pvc-").filter_map(|(at, _)| inventory.get(at..at + 40)).collect();
        let parts: &[&str] = if self.backend == "nfs" {
            &["vg-a/{}", "mounts/{}\t192", "mounts/{} ext4 rw"]
        } else {
            &["vg-a/{}", "wharfinger:{}", "chap-{}"]
        };
        let is_whole = |name: &str| parts.iter().all(|part| inventory.contains(&part.replace("{}", name)));
        // The dashes of a device's name are doubled.
        names.into_iter().filter(|name| !name.contains("--")).map(|name| (name.into(), is_whole(name))).collect()
    }

    fn put_markers(&self, claims: &[Claim]) {
        let write = |claim| {
            format!("printf {} | dd of={} conv=fsync,notrunc status=none\n", Self::device(claim), self.marker(claim))
        };
        self.rig.on_server(&claims.iter().map(write).collect::<String>());
    }

    fn holds(&self, claims: &[&Claim], mebibytes: u64) -> bool {
        claims.iter().all(|claim| {
            let (device, marker) = (Self::device(claim), self.marker(claim));
            self.rig.on_server(&format!("head -c {} {marker}; blockdev --getsize64 {device}", device.len()))
                == format!("{device}{}", mebibytes << 20)
        })
    }

    fn samples(&self) -> usize {
        1
    }

    fn is_swept(&self, effect: &str) -> bool {
        effect.contains('.')
    }

    /// To stop before a host call leaves what to stop after the last one does, so only
    /// WHARFINGER_TEST_EVERY_POINT tries those.
    fn strikes(&self) -> Vec<(&'static str, bool)> {
        let all = std::env::var_os("WHARFINGER_TEST_EVERY_POINT")
            .map(|_| [("before", false), ("before", true), ("lost", false)]);
        [("after", false), ("after", true), ("lost", true)].into_iter().chain(all.into_iter().flatten()).collect()
    }
}

#[test]
fn the_lvm_backends_lose_and_leak_nothing_at_any_host_call() {
    let mut rig = rig();
    rig.kill_host();
    for backend in ["block", "nfs"] {
        let mut disks = Disks { rig, backend, world: world_of(backend, json!({ "fsType": "ext4" })) };
        assert!(sweep(&mut disks) >= 16);
        disks.kill();
        rig = disks.rig;
    }
    rig.start_host();
}
