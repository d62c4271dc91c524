//! What `csiDriver`, `snapshotClasses` and `snapshotSchedules` render.

use serde_json::{Value, json};

use super::{find, objects, parsed, render, render_values};
use crate::world::*;

fn values() -> Value {
    let lvm = json!({ "volumeGroups": "vg" });
    let nas = json!({ "csiDriver": "yes", "grants": { "dirs": { "root": "/nas" }, "nfs": { "server": "nas", "path": "/" } } });
    json!({
        "backends": {
            "local": { "csiDriver": true },
            "block": { "csiDriver": true, "provisioner": "block.example.com", "grants": { "lvm": lvm, "iscsi": {} } },
            "plain": { "csiDriver": "off", "grants": { "lvm": lvm } },
        },
        "deployments": { "nas": { "backends": { "shared": nas } } },
    })
}

fn named(all: &[Value], kind: &str) -> Vec<String> {
    all.iter().filter(|object| object["kind"] == kind).map(|object| text(&object["metadata"]["name"])).collect()
}

#[test]
fn each_driver_is_declared_and_every_node_mounts_for_a_deployment_too() {
    let world = World::new("local");
    let all = objects(&world, &render_values(&world.name, values()).unwrap());
    assert_eq!(named(&all, "CSIDriver"), ["block.example.com", "local.wharfinger.dev", "shared.wharfinger.dev"]);
    let is_attached = |name| find(&all, "CSIDriver", name)["spec"]["attachRequired"].clone();
    assert_eq!(["block.example.com", "local.wharfinger.dev"].map(is_attached), [true, false]);
    let config =
        |name| serde_saphyr::from_str::<Value>(&text(&find(&all, "ConfigMap", name)["data"]["config.yaml"])).unwrap();
    assert_eq!(config("wharfinger")["remoteDrivers"], json!(["shared.wharfinger.dev"]));
    assert_eq!((&config("-nas")["kubeletRoot"], &config("wharfinger")["kubeletRoot"]), (&json!("none"), &Value::Null));
    assert!(!find(&all, "Deployment", "-nas").to_string().contains(r#""privileged":true"#));

    let mut values = values();
    values["backends"] = json!({ "local": null });
    values["storageClasses"] = json!({ "local": null });
    let all = objects(&world, &render_values(&world.name, values).unwrap());
    let pod = &find(&all, "DaemonSet", "wharfinger")["spec"]["template"]["spec"];
    assert_eq!((&pod["hostPID"], pod["containers"].as_array().unwrap().len()), (&json!(true), 1));
    assert!(!find(&all, "ClusterRole", ":wharfinger").to_string().contains("volumeattachments"));
}

#[test]
fn a_driver_gets_a_default_snapshot_class_where_the_cluster_has_the_crd() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let classes = json!({ "copies": { "backend": "local", "allowLiveCopy": true, "deletionPolicy": "Retain" } });
    std::fs::write(&file, merged(values(), json!({ "snapshotClasses": classes })).to_string()).unwrap();
    let rendered =
        |more: &[&str]| parsed(&render("any", &[&["--values", file.path().to_str().unwrap()], more].concat()).unwrap());
    assert_eq!(named(&rendered(&[]), "VolumeSnapshotClass"), ["copies"]);
    let all = rendered(&["--api-versions=snapshot.storage.k8s.io/v1"]);
    assert_eq!(named(&all, "VolumeSnapshotClass"), ["block.example.com", "copies", "shared.wharfinger.dev"]);
    let copies = find(&all, "VolumeSnapshotClass", "copies");
    assert_eq!(
        [&copies["driver"], &copies["deletionPolicy"], &copies["parameters"]["allowLiveCopy"]],
        ["local.wharfinger.dev", "Retain", "true"]
    );
    assert!(copies["metadata"]["annotations"].to_string().contains(r#"is-default-class":"true""#));
}

#[test]
fn a_schedule_has_rights_in_its_own_namespace_alone() {
    let world = World::new("local");
    let nightly = json!({ "cron": "0 3 * * *", "namespace": world.name, "selector": "app in (a, b)", "keep": 7, "class": "fast" });
    let all =
        objects(&world, &render_values(&world.name, json!({ "snapshotSchedules": { "nightly": nightly } })).unwrap());
    let pod = &find(&all, "CronJob", "-nightly")["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    let namespace = format!("--namespace={}", world.name);
    let args =
        ["snapshot", "take", "--selector=app in (a, b)", &namespace, "--series=nightly", "--keep=7", "--class=fast"];
    assert_eq!(pod["containers"][0]["args"], json!(args));
    assert_eq!(find(&all, "RoleBinding", "-nightly")["subjects"][0]["name"], pod["serviceAccountName"]);
    assert!(named(&all, "ClusterRoleBinding").iter().all(|name| !name.contains("nightly")));
}

#[test]
fn what_cannot_be_a_driver_or_a_schedule_is_refused() {
    let schedule = json!({ "cron": "@daily", "namespace": "a", "keep": 1 });
    let cases = [
        (
            json!({ "backends": { "local": { "csiDriver": true, "provisioner": "example.com/a" } } }),
            "a CSI driver's name",
        ),
        (
            json!({ "backends": { "b": { "csiDriver": true, "grants": { "csi": { "socket": "/s" } } } } }),
            "another driver mounts",
        ),
        (
            json!({ "deployments": { "a": { "backends": { "b": { "csiDriver": true, "grants": { "dirs": { "root": "/b" } } } } } } }),
            "move it to `backends`",
        ),
        (json!({ "snapshotClasses": { "local": {} } }), "no backend local with `csiDriver: true`"),
        (json!({ "snapshotSchedules": { "a": schedule } }), "claim"),
    ];
    for (values, words) in cases {
        assert_fails(render_values("any", values), words);
    }
}
