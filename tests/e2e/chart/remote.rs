//! What the chart gives a host whose storage is elsewhere, or whose templates are in a file.

use serde_json::{Value, json};
use wharfinger_storage::config::parse_as_json;

use super::{find, objects, parsed, render_values};
use crate::world::*;

const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\nBBBB\n-----END CERTIFICATE-----\n";

fn over_nfs() -> Value {
    json!({ "nfs": { "server": "nas.example.com", "path": "{mountpoint}" } })
}

fn over_iscsi() -> Value {
    json!({ "iscsi": { "targetPortal": "192.0.2.5", "iqn": "iqn.a:{volume}", "chapSecret": "chap" } })
}

fn behind_api(publish: Value) -> Value {
    let api = json!({
        "url": "wss://nas.example.com/api/current",
        "ca": PEM,
        "credential": { "secret": " nas" },
        "templates": { "file": "truenas.yaml" },
    });
    json!({ "grants": { "api": api, "publish": publish } })
}

fn behind_commands() -> Value {
    json!({ "grants": { "commands": { "templates": { "file": "a.yaml" } }, "publish": over_nfs() } })
}

fn on_daemonset(backend: Value) -> Value {
    json!({ "backends": { "b": backend } })
}

fn in_deployment(backend: Value) -> Value {
    json!({ "deployments": { "nas": on_daemonset(backend) } })
}

fn rendered(values: Value) -> Vec<Value> {
    parsed(&render_values("any", values).unwrap())
}

fn is_privileged(workload: &Value) -> bool {
    workload["spec"]["template"]["spec"]["containers"][0]["securityContext"]["privileged"] == true
}

fn config_of(all: &[Value], host: &str) -> Value {
    parse_as_json(&text(&find(all, "ConfigMap", host)["data"]["config.yaml"])).unwrap()
}

/// Its Role's rules for one kind, without what they all share.
fn rights(all: &[Value], host: &str, resource: &str) -> Value {
    let rules = find(all, "Role", host)["rules"].as_array().unwrap();
    let matching = rules.iter().filter(|rule| rule["resources"] == json!([resource]));
    matching.map(|rule| merged(rule.clone(), json!({ "apiGroups": null, "resources": null }))).collect()
}

#[test]
fn a_remote_store_writes_no_config_and_reads_only_the_secrets_that_it_names() {
    let world = World::new("local");
    let all = objects(&world, &render_values(&world.name, in_deployment(behind_api(over_iscsi()))).unwrap());
    assert_eq!(rights(&all, "-nas", "configmaps"), json!([]));
    assert_eq!(rights(&all, "-nas", "secrets"), json!([{ "resourceNames": ["chap", "nas"], "verbs": ["get"] }]));
    assert!(!find(&all, "ClusterRole", "-nas").to_string().contains("secrets"));
    assert_eq!(rights(&all, "wharfinger", "configmaps"), json!([]));
    assert_eq!(rights(&all, "wharfinger", "secrets"), json!([]));

    let all = rendered(on_daemonset(behind_commands()));
    assert_eq!(rights(&all, "wharfinger", "configmaps"), json!([]));
    assert_eq!(rights(&all, "wharfinger", "secrets"), json!([]));
}

#[test]
fn local_commands_read_their_secret() {
    let credential = json!({ "secret": "key", "env": { "KEY": "token" } });
    let commands = json!({ "templates": { "file": "a.yaml" }, "credential": credential });
    let all = rendered(on_daemonset(json!({ "grants": { "commands": commands } })));
    assert_eq!(rights(&all, "wharfinger", "secrets"), json!([{ "resourceNames": ["key"], "verbs": ["get"] }]));
    assert_eq!(rights(&all, "wharfinger", "configmaps"), json!([]));
}

#[test]
fn the_daemonset_is_privileged_only_for_tools_and_disks() {
    let traits = |values: Value| {
        let all = rendered(values);
        (is_privileged(find(&all, "DaemonSet", "wharfinger")), config_of(&all, "wharfinger")["growAttached"] == true)
    };
    let never_growing = |values: Value| merged(values, json!({ "growAttached": false }));
    assert_eq!(traits(on_daemonset(behind_api(over_nfs()))), (false, false));
    assert_eq!(traits(on_daemonset(behind_commands())), (true, false));
    assert_eq!(traits(on_daemonset(behind_api(over_iscsi()))), (true, true));
    assert_eq!(traits(never_growing(on_daemonset(behind_api(over_iscsi())))), (true, false));
    assert_eq!(traits(in_deployment(behind_api(over_nfs()))), (false, false));
    assert_eq!(traits(in_deployment(behind_api(over_iscsi()))), (true, true));
    assert_eq!(traits(never_growing(in_deployment(behind_api(over_iscsi())))), (false, false));
}

#[test]
fn a_remote_driver_runs_unprivileged_in_a_deployment_and_attaches_only_disks() {
    for (publish, attaches) in [(over_nfs(), false), (merged(over_nfs(), over_iscsi()), true)] {
        let all = rendered(in_deployment(merged(behind_api(publish), json!({ "csiDriver": true }))));
        assert_eq!(find(&all, "CSIDriver", "b.wharfinger.dev")["spec"]["attachRequired"], attaches);
        assert!(!is_privileged(find(&all, "Deployment", "-nas")));
        assert_eq!(config_of(&all, "wharfinger")["remoteDrivers"], json!(["b.wharfinger.dev"]));
    }
}

#[test]
fn a_request_and_a_certificate_reach_the_host_as_they_were_typed() {
    let params = json!([{
        "texts": ["10", "0770", "1e3", "true", "off", "null", "", "=", "{bytes}"],
        "others": [10_u64 << 30, 1_000_000, 2.5, true, null, {}, []],
    }]);
    let run = json!({ "a": { "effect": "read", "call": "a", "params": params } });
    let backend = merged(behind_api(over_nfs()), json!({ "grants": { "api": { "run": run } } }));
    let config = config_of(&rendered(on_daemonset(backend)), "wharfinger");
    let api = &config["backends"]["b"]["grants"]["api"];
    assert_eq!(api["run"], run);
    assert_eq!(api["ca"], PEM);
}

#[test]
fn what_a_remote_store_cannot_be_is_refused() {
    let changed = |change: Value| on_daemonset(merged(behind_api(over_nfs()), change));
    let with_request = |request: Value| {
        changed(json!({ "grants": { "api": { "run": { "a": merged(request, json!({ "effect": "grow" })) } } } }))
    };
    let csi = json!({ "csi": { "driver": "a", "volumeHandle": "{volume}" } });
    let cases = [
        (in_deployment(behind_commands()), "runs a node's own tools"),
        (changed(json!({ "scope": "node" })), "lies on no node"),
        (changed(json!({ "csiDriver": true, "grants": { "publish": csi } })), "another driver mounts"),
        (changed(json!({ "grants": { "iscsi": {} } })), "only `publish` goes with `api`"),
        (changed(json!({ "grants": { "publish": null } })), "needs a `publish` grant"),
        (changed(json!({ "grants": { "api": { "ca": null } } })), "say whom to trust"),
        (changed(json!({ "grants": { "api": { "url": "ws://nas.example.com" } } })), "must be a loopback address"),
        (changed(json!({ "grants": { "api": { "setle": "1m" } } })), "'setle' not allowed"),
        (with_request(json!({ "get": "/{volume}" })), "does not fit the `url`"),
        (with_request(json!({ "call": "a", "params": [{ "volume": null }] })), "put it in quotes"),
    ];
    for (values, words) in cases {
        assert_fails(render_values("any", values), words);
    }
}

#[test]
fn a_host_that_pulls_may_read_its_pull_secret_and_keeps_its_plugins_on_the_node() {
    let local = json!({ "plugin": "oci://registry.example.com/local:1", "registry": { "secret": "pull" } });
    let cache_of = |values: Value| {
        let all = parsed(&render_values("ns", merged(json!({ "backends": { "local": local } }), values)).unwrap());
        assert!(find(&all, "Role", "wharfinger")["rules"].to_string().contains(r#""resourceNames":["pull"]"#));
        let volumes = find(&all, "DaemonSet", "wharfinger")["spec"]["template"]["spec"]["volumes"].clone();
        volumes.as_array().unwrap().iter().find(|volume| volume["name"] == "compiled-plugins").unwrap().clone()
    };
    assert_eq!(cache_of(json!({}))["hostPath"]["path"], "/var/cache/wharfinger/hosts/ns.wharfinger");
    assert_eq!(cache_of(json!({ "podSecurityContext": { "runAsUser": 1000 } }))["emptyDir"], json!({}));
    assert_fails(
        render_values("ns", json!({ "backends": { "local": { "registry": {} } } })),
        "missing property 'plugin'",
    );
}
