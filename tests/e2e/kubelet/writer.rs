//! A pod that writes to each of its volumes, round after round, and syncs each write.

use serde_json::{Value, json};
use wharfinger_tests::{eventually, wait_for};

use super::images::BUSYBOX;
use super::node::{Node, kubectl};
use crate::world::*;

/// Round N puts the line N into sector N. At its start the pod says how many rounds all its volumes hold, or 0 if one
/// has a gap.
const SCRIPT: &str = r#"
set -e; trap exit TERM
targets() { for path in /mnt/*; do if [ -d $path ]; then echo $path/rounds; else echo $path; fi; done; }
held() { head -c 1048576 $1 2>/dev/null | tr -d '\0' | awk 'NR != $1 { held = 0; exit } { held = NR } END { print held + 0 }'; }
round=$(for target in $(targets); do held $target; done | awk 'NR == 1 || $1 < least { least = $1 } END { print least }')
echo found $round
while :; do
  round=$((round + 1))
  for target in $(targets); do
    echo $round | dd of=$target bs=512 seek=$round conv=sync,notrunc,fsync status=none
  done
  echo round $round
  sleep 2
done
"#;

pub struct Writer<'a> {
    world: &'a World,
    pub claims: Vec<Claim>,
}

/// Its class is its name, and it is a Block claim if that ends in `-block`.
pub fn claim_for(world: &World, name: &str) -> Claim {
    let (class, mode) = name.strip_suffix("-block").map_or((name, "Filesystem"), |class| (class, "Block"));
    let resources = json!({ "requests": { "storage": "32Mi" } });
    world.claim_with(name, json!({ "spec": { "storageClassName": class, "volumeMode": mode, "resources": resources } }))
}

impl<'a> Writer<'a> {
    /// With a new claim [for each name](claim_for).
    pub fn start(world: &'a World, names: &[&str]) -> Self {
        Self::on(world, names.iter().map(|name| claim_for(world, name)).collect())
    }

    pub fn on(world: &'a World, claims: Vec<Claim>) -> Self {
        let writer = Self { world, claims };
        writer.make_pod();
        writer.claims.iter().for_each(|claim| drop(claim.bound()));
        writer
    }

    fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.world.name)
    }

    pub fn pod(&self) -> Value {
        API.get(&self.pods(), "writer").unwrap()
    }

    pub fn make_pod(&self) {
        let names = || self.claims.iter().map(|claim| claim.name.as_str());
        let places = |is_block: bool, key: &str| -> Value {
            let own = names().filter(|name| name.ends_with("-block") == is_block);
            own.map(|name| json!({ "name": name, key: format!("/mnt/{name}") })).collect()
        };
        let volumes = names().map(|name| json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }));
        let spec = json!({
            // A device belongs to the node's group `disk`.
            "securityContext": { "runAsUser": 1000, "fsGroup": 1000, "supplementalGroups": [6] },
            "containers": [{
                "name": "writer",
                "image": BUSYBOX,
                "command": ["sh", "-c", SCRIPT],
                "volumeMounts": places(false, "mountPath"),
                "volumeDevices": places(true, "devicePath"),
            }],
            "volumes": volumes.collect::<Value>(),
        });
        let pod = json!({ "metadata": { "name": "writer" }, "spec": spec });
        // The namespace's service account comes a moment after it.
        wait_for("the pod is made", || API.create(&self.pods(), &pod).ok()).unwrap();
    }

    pub fn delete_pod(&self) {
        kubectl(&format!("delete pod -n {} writer", self.world.name));
    }

    pub fn claim(&self, name: &str) -> &Claim {
        self.claims.iter().find(|claim| claim.name == name).unwrap()
    }

    fn last(&self, node: &Node, word: &str) -> Option<u64> {
        // The log of an earlier pod of this name may still be there.
        node.log_of(self.pod()["metadata"]["uid"].as_str()?)
            .rsplit_once(&format!(" {word} "))?
            .1
            .lines()
            .next()?
            .parse()
            .ok()
    }

    /// Waits for two more rounds, and returns the last one that is synced to every volume.
    #[track_caller]
    pub fn writes_on(&self, node: &Node) -> u64 {
        let first = wait_for("the pod writes", || self.last(node, "round")).unwrap();
        wait_for("the pod writes on", || self.last(node, "round").filter(|round| *round >= first + 2)).unwrap()
    }

    /// For a pod that starts again, and whose old log is gone.
    #[track_caller]
    pub fn finds(&self, node: &Node, synced: u64) {
        let found = wait_for("the pod has read its volumes", || self.last(node, "found")).unwrap();
        assert!(found >= synced, "{synced} rounds were synced, and {found} are left");
    }

    pub fn exec(&self, node: &Node, line: &str) -> String {
        let id = || self.pod()["status"]["containerStatuses"][0]["containerID"].as_str().map(String::from);
        let container = wait_for("the pod has a container", id).unwrap().replace("containerd://", "");
        node.sh(&format!("ctr -n k8s.io tasks exec --exec-id $RANDOM {container} {line}"))
    }

    /// In MiB, as the pod sees the filesystem or the device.
    pub fn size_of(&self, node: &Node, name: &str) -> u64 {
        let run = |line: &str| self.exec(node, line);
        if name.ends_with("-block") {
            return run(&format!("blockdev --getsize64 /mnt/{name}")).parse::<u64>().unwrap() >> 20;
        }
        run(&format!("df -Pm /mnt/{name} | awk 'END {{ print $2 }}'")).parse().unwrap()
    }

    /// Grows these volumes to 400 MiB under the running pod.
    pub fn grow(&self, node: &Node, names: &[&str]) {
        assert!(names.iter().all(|name| self.size_of(node, name) <= 300));
        names.iter().for_each(|name| self.claim(name).resize("400Mi"));
        for name in names {
            self.claim(name).wait_for_capacity("400Mi");
            eventually(&format!("the pod sees the room in {name}"), || self.size_of(node, name) > 320);
        }
    }

    pub fn reclaim(self) {
        self.delete_pod();
        self.claims.iter().for_each(Claim::delete);
        self.claims.iter().for_each(Claim::wait_until_pv_is_gone);
    }
}
