//! `status`, `claim status`, `volumes` and `doctor`

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::{built, eventually, run, wait_for};

use crate::health::wait_for_status;
use crate::world::*;

/// Waits until the first reason has these words, and returns all that was said.
#[track_caller]
fn leads_with(world: &World, claim: &str, words: &str) -> String {
    let look = || {
        let said = world.cli(&format!("claim status {claim}")).unwrap();
        said.lines().nth(1).is_some_and(|first| first.contains(words)).then_some(said)
    };
    wait_for(&format!("the first reason says {words:?}"), look).unwrap()
}

fn lazy_world() -> World {
    let world = World::new("local");
    world.class(json!({ "volumeBindingMode": "WaitForFirstConsumer" }));
    world
}

#[test]
fn both_lead_with_a_directory_that_is_gone_until_it_is_back() {
    let (world, _host) = World::running("local", json!({}));
    let [lost, _sound] = ["lost", "sound"].map(|name| world.claim_with_data(name));
    let (directory, away) = (world.root.join(&lost.volume), world.folder.join("away"));
    eventually("its success is reported", || !lost.events("ProvisioningSucceeded").is_empty());

    fs::rename(&directory, &away).unwrap();

    let said = leads_with(&world, "lost", &format!("unhealthy: the directory {} is gone", directory.display()));
    assert!(said.contains("is Bound, and in trouble") && !said.contains("ProvisioningSucceeded"), "{said}");
    wait_for_status(&world, &world.name, &format!("1 unhealthy volume: see `kubectl describe pv {}`", lost.volume));
    assert!(!world.cli("claim status sound").unwrap().contains("trouble"));

    fs::rename(&away, &directory).unwrap();

    wait_for_status(&world, &world.name, "serving");
    assert!(!world.cli("claim status lost").unwrap().contains("trouble"));
}

#[test]
fn a_stopped_host_whose_node_holds_volumes_is_shown_as_down() {
    let (world, mut host) = World::running("local", json!({}));
    for name in ["first", "second"] {
        world.claim(name).bound();
    }
    let (mut idle, _) = world.host_with_own_root(&format!("{}-idle", world.name));
    world.wait_for_hosts(2);
    let ours = |line: &str| -> Vec<Value> {
        items(world.cli(line)).into_iter().filter(|row| row["backend"] == world.name).collect()
    };
    // The world's namespace has no host, but its hosts are not down.
    assert_eq!(ours("status -o json"), [Value::Null; 0]);

    for host in [&mut host, &mut idle] {
        host.daemon.signal(Signal::TERM).unwrap();
        host.daemon.exit_status().unwrap();
    }

    wait_for_status(&world, &world.name, "down: no host was found for its 2 volumes");
    assert_eq!(ours("status -o json").len(), 1);
    leads_with(&world, "first", &format!("on node {} is down", world.name));
    let _back = world.host();
    wait_for_status(&world, &world.name, "serving");
}

#[test]
fn a_provisioner_that_no_host_serves_comes_before_the_wait_for_a_pod() {
    let world = lazy_world();
    world.claim("data");
    leads_with(&world, "data", "which no Wharfinger host serves: start one");

    let _host = world.host();

    assert!(!leads_with(&world, "data", "no pod that uses it").contains("trouble"));
}

#[test]
fn another_provisioners_claim_is_not_blamed_on_a_missing_host() {
    let world = lazy_world();
    let driver = json!({ "metadata": { "name": world.provisioner() }, "spec": {} });
    API.create("/apis/storage.k8s.io/v1/csidrivers", &driver).unwrap();
    world.claim("data");
    assert!(!leads_with(&world, "data", "no pod that uses it").contains("trouble"));
}

#[test]
fn a_pod_that_skips_the_scheduler_or_fits_no_node_is_named() {
    let world = lazy_world();
    let _host = world.host();
    let (pinned, picky) = (world.claim("pinned"), world.claim("picky"));
    let spec = json!({
        "nodeName": world.name,
        "containers": [{ "name": "app", "image": "never-pulled" }],
        "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "pinned" } }],
    });
    let pods = format!("/api/v1/namespaces/{}/pods", world.name);
    API.create(&pods, &json!({ "metadata": { "name": "db" }, "spec": spec })).unwrap();
    let _ = add_pod(&picky, json!({ "no": "such-node" }));

    leads_with(&world, "picky", "pod picky has no node: 0/");
    let said = leads_with(&world, "pinned", "Pod db sets nodeName");

    assert!(said.contains(&format!("annotate the claim with {SELECTED}={}", world.name)), "{said}");
    pinned.patch(json!({ "metadata": { "annotations": { SELECTED: world.name } } }));
    pinned.bound();
}

#[test]
fn a_claim_that_names_the_pv_of_another_is_told_so() {
    let (world, _host) = World::running("local", json!({}));
    let owner = world.claim_with_data("owner");
    world.claim_with("second", json!({ "spec": { "volumeName": owner.volume } }));
    let said = leads_with(&world, "second", &format!("held for another claim, {}/owner", world.name));
    assert!(!said.contains("deleted with the claim"), "{said}");
}

#[test]
fn volumes_are_listed_by_node() {
    let (world, _host) = World::running("local", json!({}));
    let other = format!("{}-other", world.name);
    let _other_host = world.host_with_own_root(&other);
    world.wait_for_hosts(2);
    for node in [&world.name, &other] {
        world.claim_setting(node, "node", node).bound();
    }
    let claims_on = |node: &str| -> Vec<String> {
        items(world.cli(&format!("volumes -o json --node {node}"))).iter().map(|row| text(&row["claim"])).collect()
    };
    for node in [&world.name, &other] {
        assert_eq!(claims_on(node), [format!("{}/{node}", world.name)]);
    }
    assert_eq!(claims_on("absent"), [""; 0]);
}

#[test]
fn doctor_takes_the_host_name_unless_it_is_given_a_node() {
    let mut world = World::new("local");
    let name = run(Command::new("uname").arg("-n")).unwrap().trim().to_lowercase();
    world.configure(json!({ "nodes": [name] }));
    let wharfinger = |verb: &str, node: Option<&str>| {
        let mut command = Command::new(built("wharfinger"));
        command.args([verb, "--config"]).arg(world.config_file()).env("KUBECONFIG", "/nonexistent");
        run(command.env_remove("NODE_NAME").envs(node.map(|node| ("NODE_NAME", node))))
            .map_err(|error| error.to_string())
    };

    assert!(wharfinger("doctor", None).unwrap().contains("ok       the root"));
    assert!(wharfinger("doctor", Some("elsewhere")).unwrap().contains("not for this node, elsewhere"));
    assert_fails(wharfinger("recover", None), "--node <NAME>");
}
