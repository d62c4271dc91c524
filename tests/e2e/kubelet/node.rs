//! The node, and the chart on it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{Guest, eventually, repository, run, wait_for};

use super::images;
use super::images::BUSYBOX;
use crate::loops::rawfile_backend;
use crate::world::*;

pub const HOST_PODS: &str = "/api/v1/namespaces/wharfinger/pods";

pub struct Node {
    pub guest: Guest,
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", run(&mut PLANE.kubectl(&["get", "-A", "pods,pvc,events"])).unwrap_or_default());
            let logs = "journalctl -qb -n 15 -u kubelet; journalctl -qb -n 25 -u 'wharfinger*'; systemctl --failed
                        tail -n 15 /var/log/pods/*/*/*.log || true";
            eprintln!("{}", self.guest.sh(logs).unwrap_or_default());
        }
    }
}

fn kubelet() -> PathBuf {
    run(Command::new("sh").args(["-c", "command -v kubelet"])).unwrap().trim().into()
}

impl Node {
    /// With the volume group `vg-kube`, on two disks, an empty /dev/vde, and `files` in /opt.
    pub fn start(files: &[PathBuf]) -> Self {
        let files = [files, &[kubelet()]].concat();
        let mut node = Self { guest: Guest::node(&PLANE, &files, &images::all(), &[1024, 1024, 320]).unwrap() };
        node.guest.boot().unwrap();
        node.sh("vgcreate -q vg-kube /dev/vdc /dev/vdd; mkdir -p /srv/shared /srv/raw");
        eventually("the node is ready", || is_ready(&API.get("/api/v1/nodes", "server").unwrap()));
        node
    }

    /// The nodes `server` and `other`, each with a `vg-kube`. Their pods reach each other.
    pub fn start_two() -> [Self; 2] {
        let guests = Guest::nodes(&PLANE, &[kubelet()], &images::all(), &[256]).unwrap();
        let mut nodes: [Self; 2] = guests.map(|guest| Self { guest });
        let disks = ["/dev/vdc", "$(truncate -s 256M /var/disk; losetup -f --show /var/disk)"];
        for (index, name) in [(1, "other"), (0, "server")] {
            let (node, own, peer) = (&mut nodes[index], index + 1, 2 - index);
            node.guest.boot_without_api().unwrap();
            node.sh(&format!(
                r#"systemctl stop kubelet; hostname {name}; echo 127.0.0.1 {name} >>/etc/hosts
                sed -i 's/192.0.2.1/192.0.2.{own}/' /etc/systemd/network/eth1.network /etc/systemd/system/kubelet.service
                printf '[Route]\nDestination=10.88.{peer}.0/24\nGateway=192.0.2.{peer}\n' >>/etc/systemd/network/eth1.network
                sed -i 's|10.88.0.0/24|10.88.{own}.0/24|; s|192.0.2.1/32|10.88.{peer}.0/24|' /etc/cni/net.d/pods.conflist
                systemctl daemon-reload; systemctl restart systemd-networkd containerd; systemctl start kubelet
                vgcreate -q vg-kube {}"#,
                disks[index]
            ));
            node.guest.connect_api().unwrap();
        }
        for name in ["server", "other"] {
            eventually("the node is ready", || is_ready(&API.get("/api/v1/nodes", name).unwrap()));
        }
        nodes
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.guest.sh(script).unwrap()
    }

    /// Waits until the script succeeds.
    #[track_caller]
    pub fn eventually(&self, what: &str, script: &str) {
        eventually(what, || self.guest.sh(script).is_ok());
    }

    /// Of its containers' present runs. `pod` is its name, or its UID.
    pub fn log_of(&self, pod: &str) -> String {
        let latest = format!("for logs in /var/log/pods/*_{pod}*/*; do cat $(ls -v $logs/*.log | tail -1); done");
        self.guest.sh(&latest).unwrap_or_default()
    }

    /// Runs a pod that has these claims read-only below /mnt, and returns what its script prints. A claim whose name
    /// ends in `-block` is a device.
    pub fn read_in_pod(&self, world: &World, claims: &[&str], script: &str) -> String {
        let places = |is_block: bool, key: &str| -> Value {
            let own = claims.iter().filter(|name| name.ends_with("-block") == is_block);
            own.map(|name| json!({ "name": name, key: format!("/mnt/{name}") })).collect()
        };
        let volume = |name| json!({ "name": name, "persistentVolumeClaim": { "claimName": name, "readOnly": true } });
        let spec = json!({
            "restartPolicy": "Never",
            "containers": [{
                "name": "reader",
                "image": BUSYBOX,
                "command": ["sh", "-ec", script],
                "volumeMounts": places(false, "mountPath"),
                "volumeDevices": places(true, "devicePath"),
            }],
            "volumes": claims.iter().map(volume).collect::<Value>(),
        });
        let pods = format!("/api/v1/namespaces/{}/pods", world.name);
        API.create(&pods, &json!({ "metadata": { "name": "reader" }, "spec": spec })).unwrap();
        let phase = || API.get(&pods, "reader").unwrap()["status"]["phase"].take();
        eventually("the reader has ended", || ["Succeeded", "Failed"].map(Value::from).contains(&phase()));
        let log = self.log_of("reader");
        assert_eq!(phase(), "Succeeded", "{log}");
        kubectl(&format!("delete pod -n {} reader", world.name));
        Vec::from_iter(log.lines().filter_map(|line| Some(line.split_once(" stdout F ")?.1))).join("\n")
    }

    /// As `kubectl exec` would.
    pub fn in_host_pod(&self, line: &str) -> String {
        let pod = API.get(HOST_PODS, &host_pod("")).unwrap();
        let container = text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
        self.sh(&format!("ctr -n k8s.io tasks exec --exec-id $RANDOM {container} wharfinger {line}"))
    }

    /// `kubelet_volume_stats_<what>_bytes`
    pub fn kubelet_stat(&self, what: &str, claim: &str) -> Option<f64> {
        let read =
            format!("busybox wget -qO- http://127.0.0.1:10255/metrics | grep ^kubelet_volume_stats_{what}_bytes");
        let samples = self.guest.sh(&read).ok()?;
        samples.lines().find(|line| line.contains(&format!("claim=\"{claim}\"")))?.rsplit(' ').next()?.parse().ok()
    }

    pub fn host_metrics(&self) -> String {
        let address = text(&API.get(HOST_PODS, &host_pod("")).unwrap()["status"]["podIP"]);
        self.sh(&format!("busybox wget -qO- http://{address}:9808/metrics"))
    }

    /// Waits until nothing is left of any volume.
    #[track_caller]
    pub fn wait_until_clean(&self) {
        let traces = "lvs; losetup; cat /proc/mounts /etc/fstab /var/lib/nfs/etab
                      ls -R /sys/kernel/config/target /srv /run/wharfinger /var/lib/wharfinger* || true";
        eventually("nothing is left", || !self.sh(traces).contains("pvc-"));
    }
}

pub fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Waits for a ready pod of the DaemonSet that is not `old`, and returns its name.
pub fn host_pod(old: &str) -> String {
    let is_it = |pod: &Value| {
        let metadata = &pod["metadata"];
        metadata["labels"]["app.kubernetes.io/component"] == "wharfinger" && metadata["name"] != old && is_ready(pod)
    };
    let found = wait_for("the host's pod is ready", || API.list(HOST_PODS, "").unwrap().into_iter().find(is_it));
    text(&found.unwrap()["metadata"]["name"])
}

pub fn kubectl(line: &str) {
    run(PLANE.kubectl(&line.split(' ').collect::<Vec<_>>()).current_dir(repository())).unwrap();
}

/// For a backend and a class of each kind of volume that a node can serve.
pub fn values() -> Value {
    let (lvm, nfs) = (json!({ "volumeGroups": ["vg-kube"] }), json!({ "clients": ["192.0.2.0/24"] }));
    let limits = json!({ "timeout": "5m" });
    let ext4 = json!({ "parameters": { "fsType": "ext4" } });
    json!({
        "backends": {
            "shared": { "grants": { "dirs": { "root": "/srv/shared" }, "nfs": nfs } },
            "nfs": { "limits": limits, "grants": { "lvm": lvm, "filesystem": {}, "nfs": nfs } },
            "lvm-iscsi": { "limits": limits, "grants": { "lvm": lvm, "filesystem": {}, "iscsi": {} } },
            "lvm-local": { "limits": limits, "grants": { "lvm": lvm, "filesystem": {} } },
            "rawfile": merged(rawfile_backend(), json!({ "limits": limits })),
        },
        "storageClasses": { "shared": {}, "nfs": ext4, "lvm-iscsi": {}, "lvm-local": {}, "rawfile": {} },
    })
}

/// Runs `helm install` or `helm upgrade`.
pub fn helm(verb: &str, values: &Value) {
    fs::write(PLANE.file("values.json"), values.to_string()).unwrap();
    run(PLANE.helm(verb).arg("--create-namespace").arg("--values").arg(PLANE.file("values.json"))).unwrap();
}

/// With the chart installed. `values` go over those of [`values`].
pub fn node_with_chart(values: Value) -> Node {
    let node = Node::start(&[wharfinger_tests::built("plugins/rawfile.wasm")]);
    helm("install", &merged(merged(self::values(), json!({ "extraPlugins": { "hostPath": "/opt" } })), values));
    node
}
