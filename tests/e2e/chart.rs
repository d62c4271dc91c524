//! What the chart renders. `kubelet` installs it.

mod drivers;
mod numbers;
mod pods;
mod released;
mod remote;
mod schema;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{Host, built, repository, run};

use crate::world::*;

fn render(namespace: &str, flags: &[&str]) -> Result<String, String> {
    let mut helm = PLANE.helm("template");
    run(helm.args(["--namespace", namespace]).args(flags).current_dir(repository())).map_err(|error| error.to_string())
}

/// `values` is the text of a values file.
pub fn render_values(namespace: &str, values: impl ToString) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    render(namespace, &["--values", file.path().to_str().unwrap()])
}

/// As they are written, so their kinds need not be installed.
pub fn parsed(manifest: &str) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, manifest).unwrap();
    let json = run(PLANE.kubectl(&["patch", "--local", "--type=merge", "--patch={}", "-ojson", "-f"]).arg(file.path()));
    serde_json::Deserializer::from_str(&json.unwrap()).into_iter().map(Result::unwrap).collect()
}

/// As the API server would store them.
pub fn objects(world: &World, manifest: &str) -> Vec<Value> {
    let file = world.folder.join("manifest.yaml");
    fs::write(&file, manifest).unwrap();
    let stored = run(PLANE
        .kubectl(&["create", "--dry-run=server", "--validate=strict", "-ojson", "-n", &world.name, "-f"])
        .arg(file))
    .unwrap();
    serde_json::Deserializer::from_str(&stored).into_iter().map(Result::unwrap).collect()
}

pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind && text(&object["metadata"]["name"]).ends_with(name)).unwrap()
}

#[test]
fn the_default_values_need_no_privilege_and_no_secret_and_their_rights_suffice() {
    let world = World::new("local");
    let all = objects(&world, &render(&world.name, &[]).unwrap());
    let pod = &find(&all, "DaemonSet", "wharfinger")["spec"]["template"]["spec"];
    assert_eq!((pod["containers"].as_array().unwrap().len(), &pod["hostPID"]), (1, &Value::Null));
    assert_eq!(pod["containers"][0]["securityContext"]["allowPrivilegeEscalation"], false);
    assert!(!json!(all).to_string().contains("secrets"));
    let mounts = pod["containers"][0]["volumeMounts"].as_array().unwrap();
    assert!(mounts.contains(&json!({ "name": "compiled-plugins", "mountPath": "/var/cache/wharfinger" })));
    assert_eq!(pod["containers"][0]["env"][1]["name"], "WHARFINGER_MEMORY_LIMIT");

    fs::write(world.folder.join("rbac.yaml"), render(&world.name, &["--show-only=templates/rbac.yaml"]).unwrap())
        .unwrap();
    run(PLANE.kubectl(&["apply", "-f"]).arg(world.folder.join("rbac.yaml"))).unwrap();
    let kubeconfig = world.folder.join("kubeconfig");
    PLANE.kubeconfig_for(&world.name, "wharfinger", &kubeconfig).unwrap();
    let host = Host::start(&kubeconfig, &world.config_file(), &world.name, &[]).unwrap();
    world.round_trip();
    assert!(!host.daemon.log().contains("forbidden"));
}

#[test]
fn each_host_of_the_example_gets_a_valid_config_and_only_what_its_grants_need() {
    let world = World::new("local");
    let flags = [
        "--values=deploy/examples/values.yaml",
        "--set=monitoring.podMonitor=false,monitoring.alerts=false,extraPlugins.configMap=more",
    ];
    let all = objects(&world, &render(&world.name, &flags).unwrap());
    let traits = |kind: &str, name: &str| {
        let config = text(&find(&all, "ConfigMap", name)["data"]["config.yaml"]);
        fs::write(
            world.config_file(),
            config.replace("/usr/lib/wharfinger/plugins", built("plugins").to_str().unwrap()),
        )
        .unwrap();
        let report = run(Command::new(built("wharfinger")).args(["config", "check"]).arg(world.config_file())).unwrap();
        assert!(!report.contains("unchecked"), "{report}");
        let has_secrets = |kind| find(&all, kind, name).to_string().contains("secrets");
        let is_privileged = kind != "none" && find(&all, kind, name).to_string().contains(r#""privileged":true"#);
        (is_privileged, config.contains("growAttached: true"), has_secrets("Role"), has_secrets("ClusterRole"))
    };
    assert_eq!(traits("DaemonSet", "wharfinger"), (true, true, true, false));
    assert_eq!(traits("Deployment", "-nas"), (false, false, false, false));
    assert_eq!(traits("Deployment", "-ceph"), (false, false, false, false));
    assert_eq!(traits("Deployment", "-truenas"), (false, false, true, false));
    assert_eq!(traits("none", "-vendor"), (false, false, false, true));
    assert_eq!(find(&all, "ClusterRoleBinding", "-vendor")["subjects"][0]["name"], "vendor-controller");
    assert_eq!(find(&all, "StorageClass", "shared")["parameters"], json!({ "mode": "2770", "gid": "1000000" }));
    assert_eq!(find(&all, "StorageClass", "block")["provisioner"], "lvm-iscsi.wharfinger.dev");
    let monitoring = render(&world.name, &[flags[0], "--set=monitoring.labels.team=storage"]).unwrap();
    assert_eq!(monitoring.matches("\n    team: storage\n").count(), 2);
}

#[test]
fn local_lvm_needs_privilege_but_no_secret_and_no_growth_of_attached_volumes() {
    let world = World::new("local");
    let flags = [
        "--values=deploy/examples/values.yaml",
        "--set=backends.lvm-iscsi=null,storageClasses.block=null,monitoring.podMonitor=false,monitoring.alerts=false",
    ];
    let all = objects(&world, &render(&world.name, &flags).unwrap());
    let config = text(&find(&all, "ConfigMap", "wharfinger")["data"]["config.yaml"]);
    assert!(config.contains("lvm-local:") && !config.contains("growAttached"), "{config}");
    assert_eq!(find(&all, "DaemonSet", "wharfinger")["spec"]["template"]["spec"]["hostPID"], true);
    assert!(!find(&all, "Role", "wharfinger").to_string().contains("secrets"));
    let class = find(&all, "StorageClass", "lvm-local");
    assert_eq!(class["provisioner"], "lvm-local.wharfinger.dev");
    assert_eq!(
        (&class["volumeBindingMode"], &class["allowVolumeExpansion"]),
        (&json!("WaitForFirstConsumer"), &json!(true))
    );
}

#[test]
fn a_host_learns_what_memory_it_has_whatever_its_resources() {
    let world = World::new("local");
    for value in ["resources=null", "resources={}", "resources.limits=null", "resources.limits.memory=null"] {
        let all = objects(&world, &render(&world.name, &["--set-json", value]).unwrap());
        let host = &find(&all, "DaemonSet", "wharfinger")["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(host["env"][1]["valueFrom"]["resourceFieldRef"]["resource"], "limits.memory", "{value}");
    }
}

#[test]
fn a_root_may_lie_where_the_cache_would() {
    let world = World::new("local");
    let manifest = render(&world.name, &["--set=backends.local.grants.dirs.root=/var/cache/wharfinger"]).unwrap();
    let all = objects(&world, &manifest);
    assert!(!find(&all, "DaemonSet", "wharfinger").to_string().contains("compiled-plugins"));
}

#[test]
fn wrong_values_are_refused_and_the_examples_are_accepted() {
    let cases = [
        ("backend.local={}", "backend"),
        ("backends.local.grant={}", "grant"),
        ("storageClasses.fast={}", "there is no backend fast"),
        ("backends.local=null", "set the class to null"),
        (r#"deployments.a={"backends":{"b":{"grants":{"lvm":{"volumeGroups":"vg"}}}}}"#, "move it to the top-level"),
    ];
    for (value, words) in cases {
        assert_fails(render("any", &["--set-json", value]), words);
    }
    assert_eq!(render("any", &["--set=backends.local=null,storageClasses.local=null"]).unwrap().trim(), "");

    let world = World::new("local");
    let plugins = ["local", "shared", "nfs", "lvm-local", "lvm-iscsi", "cephfs", "csi-forward", "zfs", "truenas"];
    for name in plugins.into_iter().chain(["csi-controller", "pod"]) {
        let example = fs::read_to_string(repository().join(format!("deploy/examples/{name}.yaml"))).unwrap();
        assert!(!objects(&world, &example).is_empty());
    }
}

#[test]
fn the_config_for_labdisk_is_valid_as_it_is_and_as_the_charts_values() {
    let (world, provisioner) = (World::new("local"), "example.org/lab-disk");
    let data = json!({ "provisioner": provisioner, "lvm_group": "vg", "shared_nfs_root": "/srv/shared-nfs", "shared_nfs_nodes": "[ a, b ]" });
    API.create(
        &format!("/api/v1/namespaces/{}/configmaps", world.name),
        &json!({ "metadata": { "name": "old" }, "data": data }),
    )
    .unwrap();
    world.class(json!({ "provisioner": provisioner, "parameters": { "type": "iscsi", "lvm_group": "Big_Disks" } }));
    let print = format!("migrate labdisk --print-config --configmap {}/old", world.name);
    assert_fails(world.cli(&print), "--nfs-clients");
    assert_fails(world.cli(&format!("{print}er")), "there is no ConfigMap");
    let config = world.cli(&format!("{print} --nfs-clients 192.0.2.0/24")).unwrap();
    assert_eq!(config.matches("keepData: true").count(), 4);

    fs::write(world.folder.join("values.yaml"), &config).unwrap();
    let all = objects(
        &world,
        &render(&world.name, &["--values", world.folder.join("values.yaml").to_str().unwrap()]).unwrap(),
    );
    for config in [config, text(&find(&all, "ConfigMap", "wharfinger")["data"]["config.yaml"])] {
        fs::write(world.config_file(), config).unwrap();
        let report = run(Command::new(built("wharfinger")).args(["config", "check"]).arg(world.config_file())).unwrap();
        assert!(
            report.contains("labdisk-iscsi-big-disks: serves example.org/lab-disk lvm_group=big_disks and type=iscsi"),
            "{report}"
        );
    }
}
