//! Holds the chart's schema to the host's own reading of a config.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};
use wharfinger_storage::config::Config;
use wharfinger_storage::model::text::sha256;
use wharfinger_tests::repository;

use super::{find, parsed, render_values};
use crate::world::*;

const UNKNOWN_KEY: &str = "qqqq";
const WITH_FILE: &str = "with its file of templates, which the chart cannot read";

/// Words of the refusals that only the host gives. They are about what a value means, and not about its shape.
const LEFT_TO_THE_HOST: &[&str] = &[
    "must be from",
    "expected a ratio",
    "IP address",
    "regex parse error",
    "is not one word",
    "use only letters, digits and `/._-`",
    "every volume would get the same directory",
    "it would act on more than one volume",
    "it would act on more than one snapshot",
    "a template for each of the effects",
    "the template does not use it",
    WITH_FILE,
    "unknown placeholder \"volume\": none is accepted here",
    "store: unknown placeholder \"volume\"",
    "unknown placeholder \"volume\": use one of session",
    "a `file` holds only a token",
    "only a `create` may use",
    "it would ask about any job",
    "which nothing writes",
    "so the grant needs `jobs`",
    "for pages, use {page} in it",
];

/// Helm may have changed a bare number or flag, so the chart wants these in quotes.
const QUOTED: [&str; 2] = ["/plugin", "/provisioner"];

/// Backends that together have every key.
fn samples() -> Vec<Value> {
    [local_samples(), remote_samples(), samples_with_files(), pulled_samples()].concat()
}

fn pulled_samples() -> Vec<Value> {
    let key = include_str!("../../fixtures/artifact-v1/cosign.pub");
    vec![
        json!({
            "plugin": "oci://registry.example.com/a/b:1.0",
            "sha256": ["a".repeat(64)],
            "signedBy": [key],
            "registry": { "secret": "a", "ca": "/ca.pem", "refresh": "1h" },
        }),
        json!({
            "plugin": format!("oci://[::1]:5000/a@sha256:{}", "a".repeat(64)),
            "signedBy": key,
            "registry": { "file": "/config.json", "plainHTTP": true },
        }),
    ]
}

fn local_samples() -> Vec<Value> {
    let secret = json!({ "name": "a", "namespace": "b" });
    let (dirs, lvm) = (json!({ "root": "/srv" }), json!({ "volumeGroups": ["vg"] }));
    let commands = |place: Value| {
        let least = json!({ "store": ["id"], "probe": { "argv": ["stat", "{path}"], "absent": "none" }, "run": {} });
        json!({ "grants": { "commands": merged(least, place) } })
    };
    let create = json!({
        "effect": "create",
        "argv": ["make", "{path}", "{a}{b}{c}"],
        "values": { "a": "word", "b": ["x"], "c": { "pattern": "x" } },
    });
    vec![
        json!({
            "plugin": "a.wasm",
            "sha256": "a".repeat(64),
            "provisioner": "example.com/a",
            "when": { "a": "b" },
            "aliases": { "a": "b" },
            "scope": "node",
            "nodes": ["a"],
            "keepData": true,
            "defaults": { "a": "b" },
            "limits": { "timeout": "1m", "memory": "64Mi", "concurrency": 2 },
            "grants": {
                "dirs": { "root": "/srv", "quota": "none", "shares": true },
                "nfs": { "server": "nas", "path": "/export" },
            },
        }),
        json!({ "csiDriver": true, "grants": {
            "lvm": merged(lvm, json!({ "maxSize": "1Ti", "overcommit": 2, "zero": false })),
            "filesystem": { "mountRoot": "/mnt" },
            "nfs": { "clients": ["192.0.2.0/24"], "server": "nas", "rootSquash": true },
            "iscsi": { "portal": "192.0.2.1", "initiators": ["iqn.a"], "chap": false },
        } }),
        json!({ "grants": { "csi": {
            "socket": "/csi/csi.sock",
            "volumeNamePrefix": "a",
            "volumeNameUIDLength": 8,
            "strictTopology": true,
            "immediateTopology": false,
        } } }),
        json!({ "grants": { "dirs": dirs, "publish": { "csi": {
            "driver": "a",
            "volumeHandle": "{volume}{path}",
            "volumeAttributes": { "a": "b" },
            "fsType": "a",
            "readOnly": true,
            "controllerPublishSecretRef": secret,
            "nodeStageSecretRef": secret,
            "nodePublishSecretRef": secret,
        } } } }),
        json!({ "grants": { "dirs": dirs, "publish": { "nfs": { "server": "a", "path": "/{path}", "readOnly": true } } } }),
        json!({ "grants": { "dirs": dirs, "publish": { "hostPath": { "path": "/a/{path}", "type": "Directory" } } } }),
        commands(
            json!({ "device": "/dev/{volume}", "state": "/state", "roundTo": "1Mi", "activate": ["a", "{path}"] }),
        ),
        commands(json!({
            "locate": ["find", "{volume}"],
            "snapshots": { "probe": { "argv": ["stat", "{snapshot}"], "absent": "none" }, "needVolume": true },
            "run": {
                "a": { "effect": "snapshot", "argv": ["a", "{origin}@{snapshot}"] },
                "b": { "effect": "restore", "argv": ["b", "{snapshot}{path}"], "values": {} },
                "c": { "effect": "destroySnapshot", "argv": ["c", "{snapshot}"], "values": {} },
            },
        })),
        commands(json!({ "directory": "/srv/{volume}", "run": { "a": create } })),
    ]
}

fn remote_samples() -> Vec<Value> {
    let over_http = json!({
        "url": "https://nas.example.com",
        "ca": "/ca.pem",
        "credential": { "secret": "nas" },
        "auth": "login",
        "login": {
            "post": "/login",
            "body": { "key": "{token}" },
            "succeeded": { "field": "/ok", "is": true },
            "expired": { "status": 403, "field": "/error", "contains": "expired" },
            "session": { "field": "/id", "headers": { "a": "{session}" }, "query": { "a": "{session}" } },
        },
        "headers": { "a": "b" },
        "succeeded": { "status": 200 },
        "message": "/error",
        "jobs": { "get": "/{job}", "state": "/a", "running": "a", "succeeded": "b", "failed": ["c"], "message": "/b", "absent": "none" },
        "roundTo": "1Mi",
        "settle": "1m",
        "store": { "get": "/pool", "id": ["/id"] },
        "probe": { "get": "/{volume}", "absent": "none", "capture": { "id": "/id" }, "label": "/a", "size": "/b" },
        "lookups": { "a": {
            "get": "/shares",
            "query": { "page": "{page}" },
            "list": { "items": "/all", "where": { "/name": "{volume}" }, "next": "/next" },
        } },
        "run": {
            "a": {
                "effect": "create",
                "put": "/{volume}",
                "body": ["{label}", "{originId}", "{a}"],
                "values": { "a": "number" },
                "job": "/job",
                "tolerate": "exists",
                "timeout": "1h",
                "pick": { "a": "/a" },
                "cleanup": { "delete": "/{volume}", "job": "/job", "tolerate": ["gone"] },
            },
            "b": { "effect": "withdraw", "steps": [{ "patch": "/{id}" }] },
        },
    });
    let over_websocket = json!({
        "url": "wss://nas.example.com/api",
        "fingerprint": "a".repeat(64),
        "credential": { "file": "/token" },
        "auth": "bearer",
        "store": { "call": "pool", "id": "/id" },
        "probe": { "call": "find", "params": ["{volume}"], "list": { "items": "", "where": { "/a": "{volume}" } } },
        "snapshots": { "probe": { "call": "find", "params": ["{snapshot}"], "absent": "none" } },
        "run": {
            "a": { "effect": "snapshot", "call": "a", "params": ["{snapshot}"] },
            "b": { "effect": "restore", "call": "b", "params": ["{volume}"] },
            "c": { "effect": "destroySnapshot", "call": "c", "params": ["{snapshot}"] },
        },
    });
    let by_commands = json!({
        "credential": { "folder": "/keys", "env": { "KEY": "token" }, "files": { "key": "token" } },
        "settle": "1m",
        "store": ["id", "{key}"],
        "probe": { "argv": ["stat", "{volume}"], "absent": { "status": 1 } },
        "lookups": { "a": { "argv": ["find", "{volume}"], "absent": "none", "capture": { "id": "/id" } } },
        "run": {
            "a": { "effect": "grow", "argv": ["a", "{id}"], "tolerate": "same", "showOutput": true, "timeout": "1m" },
            "b": {
                "effect": "create",
                "steps": [{ "argv": ["b", "{volume}"], "tolerate": "exists" }],
                "cleanup": { "argv": ["c", "{volume}"] },
                "pick": { "a": "/a" },
            },
        },
    });
    let nfs = json!({ "server": "nas", "path": "/{volume}" });
    let iscsi = json!({ "targetPortal": "192.0.2.5", "iqn": "iqn.a:{id}", "chapSecret": "chap" });
    let csi = json!({ "driver": "a", "volumeHandle": "{volume}", "volumeAttributes": { "a": "{id}${pv.name}" } });
    vec![
        json!({ "grants": { "api": over_http, "publish": { "nfs": nfs, "iscsi": iscsi } } }),
        json!({ "grants": { "api": over_websocket, "publish": { "nfs": nfs } } }),
        json!({ "grants": { "commands": by_commands, "publish": { "csi": csi } } }),
    ]
}

fn samples_with_files() -> Vec<Value> {
    let digest = sha256(fs::read(repository().join("plugins/zfs/templates/zfs-zvols.yaml")).unwrap());
    let zvols = json!({ "file": "zfs-zvols.yaml", "sha256": digest, "variables": { "pool": "a", "dataset": "b" } });
    let truenas = json!({ "file": "truenas.yaml", "variables": { "pool": "a", "dataset": "b", "networks": ["::/0"] } });
    vec![
        json!({ "grants": { "commands": { "templates": zvols }, "filesystem": {}, "iscsi": {} } }),
        json!({ "grants": {
            "api": { "url": "ws://127.0.0.1/api", "credential": { "folder": "/keys" }, "templates": truenas },
            "publish": { "nfs": { "server": "nas", "path": "{mountpoint}" } },
        } }),
    ]
}

/// Each is tried in each place: right and wrong, and in the spellings that the host forgives.
fn probes() -> Vec<Value> {
    let words = "|a b!|Yes| OFF |ture|Nested|XFS |zfs|Cluster|clster|Destroy|Number|16|2.5|30s|1h 30min|5 minutes|30x|1.5Gi|1GB\
                 |1e9| /mnt//a/|mnt/a|unix:///a|/a/{volume}|a, b,|NAS.example.com.|192.0.2.7:3261|[FD00::1]\
                 |192.0.2.7, fd00::/64|IQN.a,eui.b|*";
    let digest = format!("SHA256:{}", "A".repeat(64));
    let others =
        json!([null, true, 0, 7, 2.5, 1 << 30, digest, [], ["a"], [7], [null], [{}], {}, { UNKNOWN_KEY: "a" }]);
    words.split('|').map(Value::from).chain(others.as_array().unwrap().clone()).collect()
}

/// The JSON pointer of every value inside this one.
fn pointers(value: &Value) -> Vec<String> {
    let entries = value.as_object().into_iter().flatten().map(|(key, value)| (key.replace('/', "~1"), value));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, value)| (index.to_string(), value));
    let below = entries.chain(items).flat_map(|(key, value)| {
        let inner = pointers(value).into_iter().map(|pointer| format!("/{key}{pointer}"));
        inner.chain([format!("/{key}")]).collect::<Vec<_>>()
    });
    below.collect()
}

/// `None` if there is no map at `pointer`. A `value` of `None` removes the key.
fn with_key(whole: &Value, pointer: &str, key: &str, value: Option<Value>) -> Option<Value> {
    let mut whole = whole.clone();
    let map = whole.pointer_mut(pointer)?.as_object_mut()?;
    map.remove(&key.replace("~1", "/"));
    map.extend(value.map(|value| (key.into(), value)));
    Some(whole)
}

fn config_with(backend: &Value) -> Value {
    let folders = ["zfs", "truenas"].map(|plugin| repository().join("plugins").join(plugin).join("templates"));
    json!({ "plugins": folders, "backends": { "b": backend } })
}

fn read_by_host(config: impl ToString) -> Result<Config, String> {
    let file = Path::new("/etc/wharfinger/config.yaml");
    let config = Config::parse(config.to_string().as_bytes(), file).map_err(|problem| problem.in_file(file))?;
    let unread = config.backends.iter().find_map(|backend| backend.unread.clone());
    match unread {
        Some(problem) => Err(format!("{WITH_FILE}: {}", problem.in_file(file))),
        None => Ok(config),
    }
}

/// The pointer of each map of this config whose keys the host checks, with those that it lists for an unknown one.
fn known_to_host(config: &Value) -> Vec<(String, Vec<String>)> {
    read_by_host(config).unwrap();
    let before_list = format!("unknown key {UNKNOWN_KEY:?}: use one of ");
    let mut known = Vec::new();
    for pointer in pointers(config).into_iter().chain([String::new()]) {
        let refusal = with_key(config, &pointer, UNKNOWN_KEY, Some(json!("a"))).and_then(|odd| read_by_host(odd).err());
        if let Some((_, keys)) = refusal.as_ref().and_then(|refusal| refusal.split_once(&before_list)) {
            known.push((pointer, keys.split(", ").map(String::from).collect()));
        }
    }
    known
}

#[test]
fn the_host_and_the_schema_know_the_same_keys() {
    let settings = json!({
        "clusterID": "a",
        "kubeletRoot": "/kubelet",
        "remoteDrivers": ["a.example.com"],
        "resync": "1m",
        "backoff": { "initial": "1s", "max": "1m" },
        "runtime": { "cache": "/cache", "memory": 1 << 30, "compileTime": "1m" },
    });
    let all = parsed(&render_values("any", json!({ "config": settings })).unwrap());
    let rendered = read_by_host(text(&find(&all, "ConfigMap", "wharfinger")["data"]["config.yaml"])).unwrap();
    assert_eq!(rendered.runtime.memory, 1 << 30);

    let settings = merged(settings, json!({ "growAttached": true, "moves": true }));
    let (mut known, mut sampled) = (BTreeSet::new(), BTreeSet::new());
    for sample in samples() {
        let config = merged(config_with(&sample), settings.clone());
        for (pointer, keys) in known_to_host(&config) {
            for key in keys {
                // Commands and requests nest in too many ways to have every key in every place.
                let is_nested = ["/commands", "/api"].iter().any(|grant| pointer.contains(grant));
                let place = if is_nested { String::new() } else { pointer.clone() };
                if config.pointer(&format!("{pointer}/{key}")).is_some() {
                    sampled.insert(format!("{place}/{key}"));
                }
                known.insert(format!("{place}/{key}"));
            }
        }
    }
    let new: Vec<_> = known.difference(&sampled).collect();
    assert!(new.is_empty(), "add {new:?} to the samples here, and to deploy/chart/values.schema.json");

    let schema: Value =
        serde_json::from_slice(&fs::read(repository().join("deploy/chart/values.schema.json")).unwrap()).unwrap();
    let in_schema = pointers(&json!([schema["definitions"], schema["properties"]["config"]]));
    let in_schema: BTreeSet<&str> = in_schema
        .iter()
        .filter(|pointer| !pointer.starts_with("/0/env/"))
        .filter_map(|pointer| Some(pointer.rsplit_once("/properties/")?.1).filter(|key| !key.contains('/')))
        .collect();
    let mut in_host: BTreeSet<&str> = known.iter().filter_map(|pointer| pointer.rsplit('/').next()).collect();
    in_host.retain(|key| !["plugins", "growAttached", "moves", "backends"].contains(key));
    assert_eq!(in_schema, in_host);
}

/// Each sample with one change, by a name that says what changed.
fn changed_samples() -> BTreeMap<String, Value> {
    let mut cases = BTreeMap::new();
    for (index, sample) in samples().into_iter().enumerate() {
        for pointer in pointers(&sample) {
            for probe in probes() {
                let mut changed = sample.clone();
                let is_bare = probe.is_number() || probe.is_boolean();
                if !(is_bare && QUOTED.contains(&&*pointer)) {
                    *changed.pointer_mut(&pointer).unwrap() = probe.clone();
                    cases.insert(format!("sample {index} with {pointer} = {probe}"), changed);
                }
            }
            let (above, key) = pointer.rsplit_once('/').unwrap();
            let changes = [(key, None, "without"), (UNKNOWN_KEY, Some(json!("a")), "with")];
            for (key, value, how) in changes {
                cases.extend(
                    with_key(&sample, above, key, value)
                        .map(|case| (format!("sample {index} {how} {above}/{key}"), case)),
                );
            }
        }
    }
    cases
}

/// Every two of the samples' grants. What goes with a file of templates depends on the file.
fn paired_grants() -> BTreeMap<String, Value> {
    let mut grants: Vec<Value> = Vec::new();
    for sample in [local_samples(), remote_samples()].concat() {
        for (name, grant) in sample["grants"].as_object().unwrap() {
            // These two come in kinds, which go with different grants.
            if ["nfs", "commands"].contains(&&**name) || grants.iter().all(|known| known.get(name).is_none()) {
                grants.push(json!({ name: grant }));
            }
        }
    }
    let pairs =
        grants.iter().enumerate().flat_map(|(index, one)| grants[index..].iter().map(move |other| (one, other)));
    let backends = pairs.map(|(one, other)| json!({ "grants": merged(one.clone(), other.clone()) }));
    backends.map(|backend| (backend.to_string(), backend)).collect()
}

fn install(backends: &[&Value]) -> Result<String, String> {
    let named: Map<String, Value> =
        backends.iter().enumerate().map(|(index, backend)| (format!("b{index}"), (*backend).clone())).collect();
    render_values("any", json!({ "backends": named }))
}

/// Helm names every value that its schema refuses, so one call judges them all.
fn refused_by_schema(backends: &[&Value]) -> BTreeSet<usize> {
    let refusal = install(backends).unwrap_err();
    refusal.split("'/backends/b").skip(1).map(|rest| rest.split(['/', '\'']).next().unwrap().parse().unwrap()).collect()
}

#[test]
#[ignore = "takes minutes, so it is left to `make test-all`"]
fn the_chart_installs_what_the_host_reads_and_refuses_what_it_does_not() {
    let cases: Vec<(String, Value)> = changed_samples().into_iter().chain(paired_grants()).collect();
    let refused = refused_by_schema(&cases.iter().map(|(_, backend)| backend).collect::<Vec<_>>());
    let (mut sound, mut for_templates, mut differences) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (name, backend)) in cases.iter().enumerate() {
        match (read_by_host(config_with(backend)), refused.contains(&index)) {
            (Ok(_), false) => sound.push(backend),
            (Ok(_), true) => differences.push(format!("{name}: only the schema refuses it")),
            (Err(_), true) => {}
            (Err(problem), false) if LEFT_TO_THE_HOST.iter().any(|words| problem.contains(words)) => {}
            (Err(problem), false) => {
                for_templates.push((backend, format!("{name}: only the host refuses it: {problem}")))
            }
        }
    }
    // The templates stop at their first refusal, so each of these takes a call.
    let reasons: Vec<&str> = for_templates.iter().map(|(_, reason)| &**reason).collect();
    assert!(reasons.len() < 150, "the schema lets too much pass:\n{}\n{}", reasons.join("\n"), differences.join("\n"));
    let installed = for_templates.into_iter().filter(|(backend, _)| install(&[backend]).is_ok());
    differences.extend(installed.map(|(_, difference)| difference));
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(sound.len() > 500 && refused.len() > 500, "{} and {}", sound.len(), refused.len());
    install(&sound).unwrap();
}

#[test]
fn a_typo_is_named_with_its_place() {
    let typo = json!({ "backends": { "disks": { "grants": { "lvm": { "volumeGroups": "vg", "maxsize": "1Gi" } } } } });
    assert_fails(
        render_values("any", &typo),
        "'/backends/disks/grants/lvm': additional properties 'maxsize' not allowed",
    );
    for key in ["deployments", "sidecars"] {
        assert_fails(render_values("any", json!({ key: { "a": typo } })), "'maxsize' not allowed");
    }
}

#[test]
fn a_misspelled_placeholder_or_address_is_refused() {
    let mut tried = 0;
    for sample in samples() {
        for (right, wrong) in [("{path}", "{pth}"), ("{volume}", "{volme}"), ("192.0.2.", "192.0.2,")] {
            let sample = sample.to_string();
            for (start, _) in sample.match_indices(right) {
                let changed = format!("{}{wrong}{}", &sample[..start], &sample[start + right.len()..]);
                assert!(install(&[&serde_json::from_str(&changed).unwrap()]).is_err(), "{changed}");
                tried += 1;
            }
        }
    }
    assert!(tried > 10);
}

#[test]
fn what_the_host_forgives_gives_the_same_pod() {
    let daemons = |dirs: &str| {
        let values = format!("x-dirs: &dirs {{ {dirs} }}\nbackends: {{ b: {{ grants: {{ dirs: *dirs }} }} }}");
        find(&parsed(&render_values("any", values).unwrap()), "DaemonSet", "wharfinger").clone()
    };
    assert_eq!(daemons("root: ' /srv//a/ ', shares: Nested"), daemons("root: /srv/a"));
    assert_eq!(daemons("root: /srv/a, quota: ' XFS'"), daemons("root: /srv/a, quota: xfs"));
}
