//! The chart's alerts and dashboard, against the metrics that hosts give.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{Scratch, debian_program, repository, run};

use crate::chart::{find, objects, parsed, render_values};
use crate::world::*;

fn promtool_test(folder: &Path, cases: impl ToString) {
    let promtool = debian_program("prometheus", "promtool").unwrap();
    fs::write(folder.join("cases.yaml"), cases.to_string()).unwrap();
    if let Err(error) = run(Command::new(promtool).args(["test", "rules", "cases.yaml"]).current_dir(folder)) {
        panic!("{error}");
    }
}

/// As the Prometheus Operator would write them to a rule file.
fn rules() -> Value {
    let all = parsed(&render_values("any", json!({ "monitoring": { "alerts": true } })).unwrap());
    find(&all, "PrometheusRule", "wharfinger")["spec"].clone()
}

fn dashboard() -> Value {
    serde_json::from_slice(&fs::read(repository().join("deploy/chart/monitoring/dashboard.json")).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// With Grafana's variables filled in, as for All.
fn dashboard_queries() -> Vec<String> {
    let fill = |query: String| query.replace("$__rate_interval", "5m").replace("$backend", ".*").replace("$node", ".*");
    let dashboard = dashboard();
    let targets = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"]));
    targets.map(|target| fill(text(&target["expr"]))).collect()
}

#[test]
fn every_alert_fires_when_it_should_and_only_then() {
    let (rules, scratch) = (rules(), Scratch::new().unwrap());
    let cases = fs::read_to_string(repository().join("tests/monitoring/alerts.yaml")).unwrap();
    for rule in list(&rules["groups"]).iter().flat_map(|group| list(&group["rules"])) {
        assert!(cases.contains(&format!("- alertname: {}\n", text(&rule["alert"]))), "no case fires {rule}");
    }
    fs::write(scratch.path().join("rules.json"), rules.to_string()).unwrap();
    promtool_test(scratch.path(), cases);
}

#[test]
fn every_query_of_the_dashboard_finds_data() {
    let (world, host) = World::running("local", json!({}));
    world.round_trip();
    let scrape = host.http("/metrics").unwrap();
    let given =
        scrape.lines().filter(|line| line.starts_with("wharfinger_")).map(|line| line.rsplit_once(' ').unwrap().0);
    // Only a host with real disks gives these.
    let of_disks = [
        r#"wharfinger_pool_metadata_used_bytes{backend="b", pool="vg/thin"}"#,
        r#"wharfinger_pool_metadata_size_bytes{backend="b", pool="vg/thin"}"#,
        r#"wharfinger_volume_used_bytes{backend="b", volume="a", claim="a", claim_namespace="a", measure="filesystem"}"#,
        r#"wharfinger_volume_size_bytes{backend="b", volume="a", claim="a", claim_namespace="a", measure="filesystem"}"#,
        r#"wharfinger_volume_used_bytes{backend="b", volume="b", claim="b", claim_namespace="a", measure="allocated"}"#,
    ];
    let series: Vec<Value> = given.chain(of_disks).map(|name| json!({ "series": name, "values": "1+1x5" })).collect();
    let finds_data = |query: &String| {
        let one = json!([{ "labels": "{}", "value": 1 }]);
        json!({ "expr": format!("count({query}) > bool 0"), "eval_time": "5m", "exp_samples": one })
    };
    let queries: Vec<Value> = dashboard_queries().iter().map(finds_data).collect();
    assert!(queries.len() > 10);
    let case = json!({ "interval": "1m", "input_series": series, "promql_expr_test": queries });
    promtool_test(&world.folder, json!({ "tests": [case] }));
}

#[test]
fn every_metric_that_is_named_is_one_that_a_host_registers() {
    let (world, host) = World::running("local", json!({}));
    world.round_trip();
    let scrape = host.http("/metrics").unwrap();
    let all = json!([rules(), dashboard()]).to_string().replace("\\n", " ");
    let words = all.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let named: BTreeSet<&str> = words.filter(|word| word.starts_with("wharfinger_")).collect();
    assert!(named.len() > 10, "{named:?}");
    let is_given =
        |name: &str| scrape.contains(&format!("\n{name}{{")) || scrape.contains(&format!("\n# TYPE {name} gauge\n"));
    let unknown: Vec<&str> = named.into_iter().filter(|name| !is_given(name)).collect();
    assert!(unknown.is_empty(), "no host gives {unknown:?}");
}

#[test]
fn grafanas_sidecar_gets_the_dashboard_only_on_request() {
    let world = World::new("local");
    assert!(!render_values(&world.name, "{}").unwrap().contains("dashboard"));
    let asked = json!({ "enabled": true, "annotations": { "grafana_folder": "Storage" } });
    let all = objects(&world, &render_values(&world.name, json!({ "monitoring": { "dashboard": asked } })).unwrap());
    let map = find(&all, "ConfigMap", "dashboard");
    assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
    assert_eq!(map["metadata"]["annotations"], asked["annotations"]);
    assert_eq!(serde_json::from_str::<Value>(&text(&map["data"]["wharfinger.json"])).unwrap(), dashboard());

    let asked =
        json!({ "enabled": true, "namespace": "grafana", "labels": { "grafana_dashboard": null, "own": "yes" } });
    let all = parsed(&render_values(&world.name, json!({ "monitoring": { "dashboard": asked } })).unwrap());
    let metadata = &find(&all, "ConfigMap", "dashboard")["metadata"];
    assert_eq!((&metadata["namespace"], &metadata["labels"]["own"]), (&json!("grafana"), &json!("yes")));
    assert_eq!(metadata["labels"]["grafana_dashboard"], Value::Null);
}
