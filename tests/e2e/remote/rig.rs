//! A world whose backend keeps its volumes on a test server.

use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::appliance::Appliance;
use wharfinger_tests::truenas::TrueNas;
use wharfinger_tests::{Certificates, Host, built, eventually};

use crate::world::*;

pub const SECRETS: &str = "/api/v1/namespaces/wharfinger/secrets";

pub fn certificates(world: &World) -> Certificates {
    Certificates::make(&world.folder.join("tls")).unwrap()
}

pub fn change_api(world: &mut World, change: Value) {
    world.configure(json!({ "grants": { "api": change } }));
}

/// The plugin is `lxd`, which needs only what any appliance has, or `wayward`.
pub fn on_appliance(plugin: &str, class: Value) -> (World, Appliance) {
    let mut world = World::new(plugin);
    let certificates = certificates(&world);
    let appliance = Appliance::start(&certificates, false).unwrap();
    // As an editor would save it.
    fs::write(world.folder.join("token"), format!("{}\r\n", Appliance::TOKEN)).unwrap();
    let share = json!({ "name": "{volume}", "bytes": "{bytes}", "owner": "{label}" });
    let api = json!({
        "url": appliance.url(),
        "ca": certificates.ca_file(),
        "auth": "bearer",
        "credential": { "file": "token" },
        "message": "/error",
        "settle": "1s",
        "store": { "get": "/v1/pools/main", "id": "/uuid" },
        "probe": {
            "get": "/v1/shares",
            "query": { "name": "{volume}" },
            "list": { "items": "/shares", "where": { "/name": "{volume}" } },
            "capture": { "id": "/id", "path": "/path" },
            "label": "/owner",
            "size": "/bytes",
        },
        "run": {
            "create": { "effect": "create", "post": "/v1/shares", "body": share },
            "grow": { "effect": "grow", "patch": "/v1/shares/{id}", "body": { "bytes": "{bytes}" } },
            "destroy": { "effect": "destroy", "delete": "/v1/shares/{id}" },
            "listSnapshots": { "effect": "read", "get": "/v1/pools/main" },
        },
    });
    let publish = json!({ "nfs": { "server": format!("{}.example.com", world.name), "path": "{path}" } });
    let grants = json!({ "dirs": null, "api": api, "publish": publish });
    world.configure(json!({ "limits": { "timeout": "10s" }, "grants": grants }));
    world.class(class);
    (world, appliance)
}

/// With the shipped file of templates, and the key in a Secret of the world's name.
pub fn on_truenas(class: Value) -> (World, TrueNas) {
    let mut world = World::new("truenas");
    let certificates = certificates(&world);
    let nas = TrueNas::start(&certificates).unwrap();
    fs::copy(built("plugins/truenas.yaml"), world.folder.join("plugins/truenas.yaml")).unwrap();
    let values = json!({ "username": "wharfinger", "token": nas.state().api_key });
    API.create(SECRETS, &json!({ "metadata": { "name": world.name }, "stringData": values })).unwrap();
    let variables = json!({ "pool": "tank", "dataset": "k8s", "networks": ["192.0.2.0/24"] });
    let api = json!({
        "url": nas.url(),
        "fingerprint": certificates.fingerprint(),
        "credential": { "secret": world.name },
        "settle": "1s",
        "templates": { "file": "truenas.yaml", "variables": variables },
    });
    let publish = json!({
        "nfs": { "server": format!("{}.example.com", world.name), "path": "{mountpoint}" },
        "iscsi": { "targetPortal": "192.0.2.5", "iqn": "iqn.2005-10.org.freenas.ctl:{volume}" },
    });
    let grants = json!({ "dirs": null, "api": api, "publish": publish });
    world.configure(json!({ "limits": { "timeout": "10s" }, "grants": grants }));
    world.class(class);
    (world, nas)
}

pub fn dataset(claim: &Claim) -> String {
    format!("tank/k8s/{}", claim.volume)
}

/// Those of the world's backend.
pub fn marks(world: &World) -> Vec<Value> {
    marks_of(&world.name)
}

pub fn marks_of(backend: &str) -> Vec<Value> {
    let leases = API.list(LEASES, "").unwrap();
    let texts = leases.iter().filter_map(|lease| lease["metadata"]["annotations"]["wharfinger.dev/mark"].as_str());
    let all = texts.map(|json| serde_json::from_str::<Value>(json).unwrap());
    all.filter(|mark| mark["backend"] == backend).collect()
}

/// Null if there is none.
pub fn mark(world: &World, claim: &Claim) -> Value {
    marks(world).into_iter().find(|mark| mark["volume"] == claim.volume).unwrap_or_default()
}

pub fn lease_name(mark: &Value) -> String {
    format!("wharfinger-mark-{:.12}-{}", text(&mark["store"]), text(&mark["volume"]))
}

#[track_caller]
pub fn wait_until_unmarked(world: &World) {
    eventually("no mark is left", || marks(world).is_empty());
}

/// All but the pool and the volumes' parent.
pub fn left_on(nas: &TrueNas) -> Vec<String> {
    let state = nas.state();
    let parts = [&state.shares, &state.targets, &state.extents, &state.mappings];
    let datasets = state.datasets.keys().filter(|name| name.starts_with("tank/k8s/"));
    datasets
        .chain(state.snapshots.keys())
        .cloned()
        .chain(parts.iter().flat_map(|all| all.values().map(Value::to_string)))
        .collect()
}

pub fn tracing_host(world: &World) -> Host {
    Host::start(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &["--log-level=trace"]).unwrap()
}

/// Looks in the host's log, its probes, the namespace's events, and the marks.
#[track_caller]
pub fn assert_shows_none_of(words: &[&str], world: &World, host: &Host) {
    let events = API.list(&format!("/api/v1/namespaces/{}/events", world.name), "").unwrap();
    let all =
        [host.daemon.log(), host.http("/readyz").unwrap(), json!(events).to_string(), json!(marks(world)).to_string()];
    for line in all.iter().flat_map(|text| text.lines()) {
        assert!(!words.iter().any(|word| line.contains(word)), "{line}");
    }
}
