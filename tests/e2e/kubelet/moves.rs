//! A StatefulSet whose volume moves between two nodes.

use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{built, eventually, run, wait_for};

use super::images::BUSYBOX;
use super::node::*;
use crate::moves::rig::node_of;
use crate::world::*;

/// Each start says what the last one wrote as it ended.
const SCRIPT: &str = r#"echo "found [$(cat /mnt/starts)]"; trap 'echo -n "$(cat /mnt/starts)." | dd of=/mnt/starts conv=fsync; exit' TERM
    while true; do sleep 1; done"#;

fn wait_for_ready_hosts(backend: &str) {
    let mut status = Command::new(built("wharfinger"));
    status.args(["status", "-o", "json"]).env("KUBECONFIG", PLANE.admin_kubeconfig());
    let is_up = |row: &&Value| row["backend"] == backend && row["health"] == "serving";
    eventually("both hosts serve", || {
        items(run(&mut status).map_err(|error| error.to_string())).iter().filter(is_up).count() == 2
    });
}

/// Returns once its pod runs on the node `server`.
fn start(world: &World, name: &str, class: &str) -> Claim {
    let spec = json!({ "storageClassName": class, "resources": { "requests": { "storage": "32Mi" } } });
    let metadata = json!({ "annotations": { "wharfinger.dev/node": "server" } });
    let claim = world.claim_with(&format!("data-{name}-0"), json!({ "metadata": metadata, "spec": spec }));
    claim.bound();
    let (labels, mounts) = (json!({ "app": name }), json!([{ "name": "data", "mountPath": "/mnt" }]));
    let container = json!({ "name": name, "image": BUSYBOX, "command": ["sh", "-c", SCRIPT], "volumeMounts": mounts });
    let spec = json!({
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } },
        "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": merged(spec, json!({ "accessModes": ["ReadWriteOnce"] })) }],
    });
    let sets = format!("/apis/apps/v1/namespaces/{}/statefulsets", world.name);
    API.create(&sets, &json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
    claim
}

#[track_caller]
fn assert_runs(world: &World, set: &str, (node, name): (&Node, &str), found: &str) {
    let pod = || API.get(&format!("/api/v1/namespaces/{}/pods", world.name), &format!("{set}-0")).unwrap();
    let is_there = |pod: &Value| pod["spec"]["nodeName"] == name && is_ready(pod);
    let uid = text(
        &wait_for(&format!("its pod runs on {name}"), || Some(pod()).filter(is_there)).unwrap()["metadata"]["uid"],
    );
    let said =
        wait_for("it has looked", || Some(node.log_of(&uid).split_once(" F found ")?.1.lines().next()?.to_string()));
    assert_eq!(said.unwrap(), format!("[{found}]"));
}

#[test]
fn a_statefulsets_pod_comes_up_on_the_other_node_with_its_data() {
    let [server, other] = Node::start_two();
    let (server, other, world) = ((&server, "server"), (&other, "other"), World::new("local"));

    // As the chart is by default: not privileged, so the stream goes from pod to pod.
    let immediate = json!({ "volumeBindingMode": "Immediate" });
    let values = json!({ "moves": { "enabled": true }, "storageClasses": { "local": immediate } });
    helm("install", &values);
    wait_for_ready_hosts("local");
    let files = start(&world, "files", "local");
    assert_runs(&world, "files", server, "");
    world.cli("claim move data-files-0 --to other --evict --delete-source --yes --wait").unwrap();
    assert_runs(&world, "files", other, ".");

    // Privileged, and with a csi PV on a device.
    let backend = merged(self::values()["backends"]["lvm-local"].take(), json!({ "csiDriver": true }));
    let class = json!({ "parameters": { "fsType": "ext4" } });
    helm(
        "upgrade",
        &merged(values, json!({ "backends": { "lvm-local": backend }, "storageClasses": { "lvm-local": class } })),
    );
    wait_for_ready_hosts("lvm-local");
    let disk = start(&world, "disk", "lvm-local");
    assert_runs(&world, "disk", server, "");
    let drained = world.cli("node drain server --evict --delete-source --yes").unwrap();
    assert!(drained.contains("Moved 1 volumes"), "{drained}");
    assert_runs(&world, "disk", other, ".");

    assert_eq!([node_of(&files), node_of(&disk)], ["other", "other"]);
    server.0.wait_until_clean();
}
