//! The values that shape the chart's pods and classes.

use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::{Api, ControlPlane, Scratch, run, wait_for};

use super::{find, objects, parsed, render_values};
use crate::world::*;

/// With a Deployment `-nas` beside the DaemonSet.
fn stored(world: &World, values: Value) -> Vec<Value> {
    let nas = json!({
        "backends": { "nas": { "grants": { "dirs": { "root": "/nas" } } } },
        "volumes": [{ "name": "nas", "nfs": { "server": "nas.example.com", "path": "/export" } }],
        "volumeMounts": [{ "name": "nas", "mountPath": "/nas" }],
    });
    let mut values = values;
    values["deployments"]["nas"] = match values["deployments"]["nas"].take() {
        Value::Null => nas,
        own => merged(nas, own),
    };
    objects(world, &render_values(&world.name, values).unwrap())
}

fn pod_of(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

fn host_of<'a>(all: &'a [Value], kind: &str) -> &'a Value {
    &pod_of(find(all, kind, ""))["containers"][0]
}

fn each(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| text(&item[key])).collect()
}

fn with_lvm(values: Value) -> Value {
    merged(json!({ "backends": { "disks": { "grants": { "lvm": { "volumeGroups": "vg" } } } } }), values)
}

#[test]
fn every_pod_gets_the_common_values_and_only_the_daemonset_its_placement() {
    let term = json!({ "matchExpressions": [{ "key": "disks", "operator": "Exists" }] });
    let affinity = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } } });
    let values = json!({
        "podAnnotations": { "example.com/scrape": "true" },
        "podLabels": { "team": "010" },
        "podSecurityContext": { "supplementalGroups": [1000000] },
        "affinity": affinity,
        "updateStrategy": { "type": "OnDelete" },
        "extraEnv": [{ "name": "HTTPS_PROXY", "value": "http://proxy.example.com:3128" }],
        "extraVolumes": [{ "name": "ca", "secret": { "secretName": "ca", "defaultMode": 0o400 } }],
        "extraVolumeMounts": [{ "name": "ca", "mountPath": "/etc/ca" }],
    });
    let all = stored(&World::new("local"), values);
    let (daemons, nas) = (find(&all, "DaemonSet", "wharfinger"), find(&all, "Deployment", "-nas"));
    for workload in [daemons, nas] {
        let (metadata, pod) = (&workload["spec"]["template"]["metadata"], pod_of(workload));
        assert_eq!(metadata["annotations"], json!({ "example.com/scrape": "true" }));
        assert_eq!(metadata["labels"]["team"], "010");
        // A selector cannot be changed by an upgrade.
        assert_eq!(workload["spec"]["selector"]["matchLabels"]["team"], Value::Null);
        assert_eq!(pod["securityContext"], json!({ "supplementalGroups": [1000000] }));
        assert_eq!(each(&pod["containers"][0]["env"], "name"), ["NODE_NAME", "WHARFINGER_MEMORY_LIMIT", "HTTPS_PROXY"]);
        assert_eq!(each(&pod["containers"][0]["volumeMounts"], "mountPath")[3..], ["/etc/ca"]);
        assert_eq!(pod["volumes"][3]["secret"], json!({ "secretName": "ca", "defaultMode": 0o400 }));
    }
    assert_eq!((&pod_of(daemons)["affinity"], &pod_of(nas)["affinity"]), (&affinity, &Value::Null));
    assert_eq!(daemons["spec"]["updateStrategy"]["type"], "OnDelete");
    assert_eq!(nas["spec"]["strategy"]["type"], "RollingUpdate");
}

#[test]
fn a_deployments_own_values_replace_the_common_ones() {
    let apart =
        json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": { "team": "nas" } } });
    let affinity = json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [apart] } });
    let own = json!({
        "podLabels": { "team": "nas" },
        "extraEnv": [],
        "podSecurityContext": { "runAsUser": 1000, "runAsNonRoot": true },
        "affinity": affinity,
        "updateStrategy": { "type": "Recreate" },
    });
    let values =
        json!({ "podLabels": { "team": "all" }, "extraEnv": [{ "name": "A" }], "deployments": { "nas": own } });
    let all = stored(&World::new("local"), values);
    let (daemons, nas) = (find(&all, "DaemonSet", "wharfinger"), find(&all, "Deployment", "-nas"));
    assert_eq!([daemons, nas].map(|one| text(&one["spec"]["template"]["metadata"]["labels"]["team"])), ["all", "nas"]);
    assert_eq!((&nas["spec"]["strategy"]["type"], &pod_of(nas)["affinity"]), (&json!("Recreate"), &affinity));
    assert_eq!(each(&host_of(&all, "Deployment")["env"], "name"), ["NODE_NAME", "WHARFINGER_MEMORY_LIMIT"]);
    // The container's user would hide the pod's.
    assert_eq!(host_of(&all, "Deployment")["securityContext"]["runAsUser"], Value::Null);
    assert_eq!(host_of(&all, "DaemonSet")["securityContext"]["runAsUser"], 0);
}

#[test]
fn a_security_context_changes_only_what_it_names() {
    let world = World::new("local");
    let context = |values: Value| host_of(&stored(&world, values), "DaemonSet")["securityContext"].clone();
    let default = context(json!({}));
    let adding = |list: &str| json!({ "capabilities": { "add": list.split(' ').collect::<Vec<_>>() } });
    let for_clones = adding("CHOWN DAC_OVERRIDE FOWNER FSETID SETFCAP MKNOD SYS_ADMIN");
    let same = |given: Value| (given.clone(), given);
    let cases = [
        same(json!({ "seLinuxOptions": { "type": "spc_t" } })),
        same(json!({ "readOnlyRootFilesystem": false, "seccompProfile": null })),
        same(for_clones.clone()),
        (adding("SETFCAP MKNOD SYS_ADMIN"), for_clones),
        (json!({ "capabilities": { "drop": ["ALL", "FSETID"] } }), adding("CHOWN DAC_OVERRIDE FOWNER")),
        (
            json!({ "privileged": true }),
            json!({ "privileged": true, "allowPrivilegeEscalation": null, "seccompProfile": null, "capabilities": null }),
        ),
    ];
    for (given, change) in cases {
        assert_eq!(context(json!({ "securityContext": given })), merged(default.clone(), change), "{given}");
    }
}

#[test]
fn values_that_would_stop_a_host_are_refused() {
    let cases = [
        (with_lvm(json!({ "securityContext": { "privileged": false } })), "must run privileged and as root"),
        (with_lvm(json!({ "podSecurityContext": { "runAsUser": 1000 } })), "must run privileged and as root"),
        (json!({ "podSecurityContext": { "runAsNonRoot": true } }), "kubelet would not start it"),
        (json!({ "podLabels": { "app.kubernetes.io/component": "a" } }), "the chart sets the label"),
        (json!({ "podAnnotations": { "port": 9808 } }), "want string"),
        (json!({ "extraEnv": [{ "name": "A", "value": 1 }] }), "want string"),
    ];
    for (values, words) in cases {
        assert_fails(render_values("any", values), words);
    }
}

#[test]
fn an_operators_variable_or_mount_takes_the_place_of_the_charts() {
    let values = json!({
        "extraEnv": [{ "name": "WHARFINGER_MEMORY_LIMIT", "value": "1Gi" }],
        "extraVolumes": [{ "name": "own", "hostPath": { "path": "/mnt/big" } }],
        "extraVolumeMounts": [
            { "name": "own", "mountPath": "/var/cache/wharfinger/", "subPath": "cache" },
            { "name": "own", "mountPath": "/var/lib/wharfinger/volumes", "subPath": "volumes" },
        ],
    });
    let all = stored(&World::new("local"), values);
    let host = host_of(&all, "DaemonSet");
    assert_eq!(each(&host["env"], "name"), ["NODE_NAME", "WHARFINGER_MEMORY_LIMIT"]);
    assert_eq!(host["env"][1]["value"], "1Gi");
    assert_eq!(each(&host["volumeMounts"], "name"), ["config", "own", "own"]);
}

#[test]
fn no_mount_asks_for_propagation_where_the_nodes_root_is_not_shared() {
    let world = World::new("local");
    for values in [json!({}), with_lvm(json!({}))] {
        assert!(json!(stored(&world, values.clone())).to_string().contains("HostToContainer"));
        let all = stored(&world, merged(values, json!({ "mountPropagation": "None" })));
        assert!(!json!(all).to_string().contains("HostToContainer"));
    }
}

#[test]
fn only_a_privileged_host_leaves_a_boot_service() {
    let world = World::new("local");
    let flags = |values: Value| {
        let all = stored(&world, values);
        ["DaemonSet", "Deployment"].map(|kind| host_of(&all, kind)["args"][4].as_str().map(String::from))
    };
    assert_eq!(flags(with_lvm(json!({ "bootService": true }))), [Some("--boot-service=wharfinger".into()), None]);
    assert_eq!(flags(with_lvm(json!({}))), [None, None]);
    assert_eq!(flags(json!({ "bootService": true })), [None, None]);
}

#[test]
fn a_class_has_its_annotations_and_labels_beside_the_charts() {
    let class = json!({ "default": true, "annotations": { "note": "0777" }, "labels": { "tier": "fast" } });
    let all = stored(&World::new("local"), json!({ "storageClasses": { "local": class } }));
    let metadata = &find(&all, "StorageClass", "local")["metadata"];
    assert_eq!(
        metadata["annotations"],
        json!({ "note": "0777", "storageclass.kubernetes.io/is-default-class": "true" })
    );
    assert_eq!(["tier", "app.kubernetes.io/name"].map(|key| text(&metadata["labels"][key])), ["fast", "wharfinger"]);
}

#[test]
fn a_cluster_that_rations_system_priorities_admits_the_pod() {
    let scope = json!({
        "scopeName": "PriorityClass",
        "operator": "In",
        "values": ["system-node-critical", "system-cluster-critical"],
    });
    let rationing = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{ "name": "ResourceQuota", "configuration": {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "ResourceQuotaConfiguration",
            "limitedResources": [{ "resource": "pods", "matchScopes": [scope] }],
        } }],
    });
    let scratch = Scratch::new().unwrap();
    let file = scratch.path().join("admission.json");
    fs::write(&file, rationing.to_string()).unwrap();
    let plane = ControlPlane::start_with(&format!("--admission-control-config-file={}", file.display())).unwrap();
    let api = Api::new(&plane.admin_kubeconfig()).unwrap();

    let create_pod = |namespace: &str| {
        let daemons = api.get(&format!("/apis/apps/v1/namespaces/{namespace}/daemonsets"), "wharfinger").unwrap();
        let pod = merged(daemons["spec"]["template"].clone(), json!({ "metadata": { "name": "host" } }));
        api.create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod)
    };
    let install = |namespace: &str, flags: &[&str]| {
        run(plane.helm("install").args(["--create-namespace", "--namespace", namespace]).args(flags)).unwrap();
    };
    install("default-values", &[]);
    wait_for("the pod is admitted", || create_pod("default-values").ok()).unwrap();
    install("no-quota", &["--set=priorityQuota=false,storageClasses.local=null"]);
    let refusal = format!("{:#}", create_pod("no-quota").unwrap_err());
    assert!(refusal.contains("insufficient quota to match these scopes"), "{refusal}");

    for class in ["", "storage"] {
        let all = parsed(&render_values("any", json!({ "priorityClassName": class })).unwrap());
        assert!(!each(&json!(all), "kind").contains(&"ResourceQuota".into()));
    }
}

#[test]
fn only_the_daemonset_gets_the_rights_and_the_port_for_moves_and_only_on_request() {
    let world = World::new("local");
    let holders = |all: &[Value], words: &str| -> Vec<String> {
        all.iter().filter(|object| object.to_string().contains(words)).map(|object| text(&object["kind"])).collect()
    };
    let off = stored(&world, json!({}));
    for words in ["pods/eviction", "9809", "moves"] {
        assert_eq!(holders(&off, words), [""; 0], "{words}");
    }

    let moves = json!({ "moves": { "enabled": true, "port": 4321 } });
    let on = stored(&world, moves.clone());
    assert_eq!(holders(&on, "pods/eviction"), ["ClusterRole"]);
    assert_eq!(holders(&on, "port: 4321"), ["ConfigMap"]);
    assert_eq!(holders(&on, "\"containerPort\":4321"), ["DaemonSet"]);
    assert_eq!(holders(&on, "WHARFINGER_MOVE_ADDRESS"), ["DaemonSet"]);
    // A privileged host is in its node's network.
    assert_eq!(holders(&stored(&world, with_lvm(moves)), "WHARFINGER_MOVE_ADDRESS"), [""; 0]);
}
