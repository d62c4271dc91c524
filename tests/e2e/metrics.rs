//! Metrics, and the audit lines.

use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually, run};

use crate::world::*;

#[test]
fn operations_denials_traps_and_room_are_counted() {
    let (world, host) = World::running("wayward", json!({ "claimParameters": "act" }));
    let value = |name: &str, labels: &[&str]| sample(&host.http("/metrics").unwrap(), name, labels).unwrap();
    let claim = world.claim("data");
    claim.bound();
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    claim.reclaim();
    eventually("it is idle", || value("queue_depth", &[&world.name]) == 0.0);
    for operation in ["provision", "expand", "delete"] {
        let counts = ["operations_total", "operation_duration_seconds_count", "operation_failures_total"];
        assert_eq!(counts.map(|name| value(name, &[&world.name, operation])), [1.0, 1.0, 0.0], "{operation}");
    }
    assert_eq!(
        (value("plugin_traps_total", &[]), value("plugin_denials_total", &[]), value("backend_ready", &[])),
        (0.0, 0.0, 1.0)
    );
    let root = world.root.to_str().unwrap();
    assert!((1.0..=value("pool_size_bytes", &[root])).contains(&value("pool_free_bytes", &[root])));

    world.claim_setting("trap", "act", "trap").refused("failed in provision");
    world.claim_setting("denied", "act", "use-nfs").refused("is not granted");
    assert!(value("plugin_traps_total", &["backend"]) > 0.0 && value("plugin_denials_total", &["backend"]) > 0.0);
    assert!(value("operation_failures_total", &["provision"]) > 0.0 && value("queue_depth", &[]) > 0.0);
}

#[test]
fn each_host_call_that_changes_something_or_is_denied_has_an_audit_line() {
    let world = World::new("wayward");
    world.class(json!({ "parameters": { "claimParameters": "act" } }));
    let host = Host::start(&PLANE.host_kubeconfig(), &world.config_file(), "node", &["--log-format=json"]).unwrap();
    let (good, bad) = (world.claim("good"), world.claim_setting("bad", "act", "remove-in-provision"));
    good.bound();
    good.reclaim();
    bad.refused("only in delete");
    world.claim_setting("chatty", "act", "flood-notes").refused("more than 256 host calls");

    let digest = run(Command::new("sha256sum").arg(world.plugin_file())).unwrap();
    let log = host.daemon.log();
    let lines: Vec<Value> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let audit = |claim: &Claim| -> Vec<String> {
        let its = lines.iter().filter(|line| line["message"] == "audit" && line["volume"] == claim.volume);
        let checked = its.inspect(|line| {
            assert_eq!((&line["plugin"], &line["digest"]), (&json!("backend.wasm"), &json!(digest[..64])))
        });
        checked.map(|line| format!("{} {}", text(&line["call"]), text(&line["outcome"]))).collect()
    };
    assert_eq!(audit(&good), ["dirs.create ok", "dirs.limit ok", "dirs.remove ok"]);
    assert_eq!(audit(&bad)[2], "dirs.remove denied");
}
