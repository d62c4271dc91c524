//! `wharfinger plugin test`. The plugins that need Ceph or a guest are tried there.

use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{Daemon, Scratch, built, repository, run};

use crate::csi::rig;
use crate::templates::pooled;
use crate::world::*;

pub fn plugin_test(plugin: &str, flags: &[&str]) -> Result<String, String> {
    let mut command = Command::new(built("wharfinger"));
    command
        .args(["plugin", "test"])
        .arg(built(&format!("plugins/{plugin}.wasm")))
        .args(flags)
        .env("KUBECONFIG", "/nonexistent");
    run(&mut command).map_err(|error| error.to_string())
}

/// These rules do not apply to every plugin and grant.
const CONDITIONAL: [&str; 4] = ["is pending", "really has its size", "after a reboot", "a clone has"];

#[track_caller]
pub fn assert_keeps_every_rule(report: &str) {
    assert_keeps(17, report);
}

#[track_caller]
pub fn assert_keeps_those_of_snapshots_too(report: &str) {
    assert_keeps(21, report);
}

#[track_caller]
fn assert_keeps(rules: usize, report: &str) {
    let is_excused = |line: &str| {
        line.starts_with("not tried") && line.ends_with(')') && CONDITIONAL.iter().any(|rule| line.contains(rule))
    };
    let kept: Vec<bool> = report.lines().map(|line| line.starts_with("ok ") || is_excused(line)).collect();
    assert_eq!(kept, vec![true; rules], "{report}");
}

#[track_caller]
pub fn assert_tries_all_but(report: &str, untried: &[&str]) {
    let found: Vec<&str> = report.lines().filter(|line| line.starts_with("not tried")).collect();
    assert!(
        found.len() == untried.len() && found.iter().zip(untried).all(|(line, rule)| line.contains(rule)),
        "{report}"
    );
}

#[track_caller]
pub fn assert_breaks_only(result: Result<String, String>, rule: &str, cause: &str) {
    let report = result.unwrap_err();
    let broken: Vec<&str> = report.lines().filter(|line| line.starts_with("BROKEN")).collect();
    assert!(broken.len() == 1 && broken[0].contains(rule) && report.contains(cause), "{rule}: {report}");
}

#[test]
fn the_directory_plugins_pass_in_a_temporary_folder() {
    for (plugin, flags) in [
        ("local", "mode=0770"),
        ("local", "onDelete=archive"),
        ("local", "pathPattern=${pvc.namespace}"),
        ("shared", "pathPattern=a/${pvc.name}"),
        ("shared", "path=media"),
    ] {
        assert_keeps_every_rule(&plugin_test(plugin, &["--param", flags]).unwrap());
    }
    assert_fails(plugin_test("lvm-iscsi", &[]), "name a config with --config");
    assert_fails(plugin_test("local", &["--param", "mod=1"]), "did you mean \"mode\"");
}

#[test]
fn csi_forward_passes_on_a_driver_and_leaves_it_empty() {
    let (world, driver) = rig::forwarding(json!({}));
    assert_keeps_every_rule(&plugin_test("csi-forward", &["--config", world.config_file().to_str().unwrap()]).unwrap());
    assert!(driver.count("CreateVolume") > 4 && driver.state().volumes.is_empty());
}

#[test]
fn a_test_beside_a_host_leaves_the_hosts_volumes_alone() {
    let (world, _host) = World::running("local", json!({}));
    let claim = world.claim_with_data("data");
    let flags = ["--param=onDelete=archive", "--config", world.config_file().to_str().unwrap()].map(String::from);
    assert_keeps_every_rule(&plugin_test("local", &flags.each_ref().map(String::as_str)).unwrap());
    let mut beside = Command::new(built("wharfinger"));
    run(beside
        .args(["plugin", "test", "backend.wasm", "--config=../config.yaml"])
        .current_dir(world.folder.join("plugins")))
    .unwrap();
    assert!(world.has_data(&claim) && names(&world.root.join(".wharfinger/archive")).is_empty());
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn each_planted_fault_breaks_the_rule_that_it_should() {
    let cases = [
        ("no-source", "provision makes storage"),
        ("too-small", "provision makes storage"),
        ("remove-in-provision", "provision makes storage"),
        ("wander", "provision, repeated"),
        ("expand-short", "expand gives at least"),
        ("delete-nothing", "delete leaves nothing"),
        ("need-notes", "delete leaves nothing, and needs no notes"),
        ("open-to-delete", "delete, repeated"),
        ("fail-in-new-words", "a host call that is pending"),
    ];
    for (act, rule) in cases {
        assert_breaks_only(
            plugin_test("wayward", &["--param", &format!("act={act}")]),
            rule,
            "Volume mode: Filesystem",
        );
    }
    // A pending call, as in a clone, is cut short too.
    let report = plugin_test("wayward", &["--param=act=trust-notes"]).unwrap_err();
    let broken: Vec<&str> = report.lines().filter_map(|line| line.strip_prefix("BROKEN     ")?.get(..12)).collect();
    assert_eq!(broken, ["provision, c", "a host call ", "a clone has "], "{report}");
    let report = plugin_test("wayward", &[]).unwrap();
    assert_keeps_every_rule(&report);
    assert_tries_all_but(&report, &["really has its size"]);
}

fn wayward_as_json(flags: &[&str]) -> Value {
    let mut command = Command::new(built("wharfinger"));
    let output =
        command.args(["plugin", "test", "-o", "json"]).arg(built("plugins/wayward.wasm")).args(flags).output().unwrap();
    assert!(!output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_trap_is_shown_with_its_panic_its_backtrace_its_log_and_its_host_calls() {
    let report = plugin_test("wayward", &["--param=act=system-clock"]).unwrap_err();
    for words in [
        "Volume mode: Filesystem. Kind of error: retry.",
        "host call  dirs.create pvc-",
        "log        warning: the year is past 2020: true",
        "time not implemented on this platform (a plugin has no system clock: use wharfinger_sdk::clock::now)",
        "in         <std::time::SystemTime>::now",
        "Trying: provision makes storage",
    ] {
        assert!(report.contains(words), "{words}: {report}");
    }
    let facts = wayward_as_json(&["--param=act=trap"]);
    let (rule, failure) = (&facts["rules"][1], &facts["rules"][1]["failures"][0]);
    assert_eq!(json!([facts["passed"], rule["rule"], rule["verdict"]]), json!([false, "provisions", "broken"]));
    assert_eq!(json!([failure["kind"], failure["volumeMode"]]), json!(["retry", "Filesystem"]));
    let call = &failure["calls"][0];
    assert!(
        text(&call["panic"]).ends_with("as requested") && call["backtrace"].to_string().contains("provision"),
        "{call}"
    );
    let made = call["hostCalls"].as_array().unwrap().iter().map(|made| text(&made["call"])).collect::<Vec<_>>();
    assert!(
        made.contains(&"dirs.limit 16777216".into()) && made.contains(&"volume.parameter uid (not set)".into()),
        "{made:?}"
    );
}

#[test]
fn a_call_that_stays_pending_is_told_of_and_given_up_on() {
    let scratch = Scratch::new().unwrap();
    let mut command = Command::new(built("wharfinger"));
    command.args(["plugin", "test", "--param=act=stay-pending"]).arg(built("plugins/wayward.wasm"));
    command.env("TMPDIR", scratch.path());
    let mut test = Daemon::start(command, &scratch.path().join("log")).unwrap();
    test.wait_for("it tells why it waits", |test| test.log().find("provision is pending: not yet")).unwrap();

    let facts = wayward_as_json(&["--param=act=stay-pending", "--patience=50ms"]);
    assert!(text(&facts["rules"][1]["failures"][0]["message"]).contains("still pending after 50ms"));
}

#[test]
fn a_clone_template_that_fails_or_copies_nothing_and_a_limit_that_does_not_hold_are_found() {
    let (mut world, pool) = pooled("btrfs", json!({}), json!({}));
    let (config, origin) = (world.config_file().display().to_string(), pool.join("{origin}"));
    // A volume this large is not filled.
    let mut with_clone = |argv: Value| {
        let clone = json!({ "effect": "create", "argv": argv });
        world.configure(json!({ "grants": { "commands": { "run": { "clone": clone } } } }));
        plugin_test("btrfs", &["--config", &config, "--size=1Gi"])
    };
    assert_breaks_only(with_clone(json!(["false", origin, "{path}"])), "a clone has", "commands.run clone -> failed");
    let makes_empty = json!(["sh", "-c", "mkdir $2", "sh", origin, "{path}"]);
    assert_breaks_only(with_clone(makes_empty), "a clone has", "the clone lacks what its origin holds");
    assert_breaks_only(with_clone(json!(["cp", "-al", origin, "{path}"])), "a clone has", "changed its origin");
    assert_tries_all_but(&with_clone(json!(["cp", "-a", origin, "{path}"])).unwrap(), &["too large to fill"]);
    world.configure(
        json!({ "grants": { "commands": { "run": { "limit": { "argv": ["true", "{bytes}", "{path}"] } } } } }),
    );
    assert_breaks_only(plugin_test("btrfs", &["--config", &config]), "really has its size", "16Mi took 48");
    assert_eq!(names(&pool), ["id"]);
}

#[test]
fn a_new_version_is_tried_on_the_volumes_and_the_parameters_of_the_old() {
    let released = repository().join("tests/fixtures/release-0.1.0/plugins/local.wasm").display().to_string();
    let report = plugin_test("local", &["--from", &released, "--param=onDelete=archive"]).unwrap();
    assert_keeps(20, &report);
    let wayward = built("plugins/wayward.wasm").display().to_string();
    assert_breaks_only(plugin_test("local", &["--from", &wayward]), "every parameter", "the parameter act is gone");
    // It keeps every other rule, since it has made those volumes itself.
    let picky = ["--from", &released, "--param=pathPattern=picky/${pv.name}", "--param=with=new"];
    let report = plugin_test("wayward", &picky).unwrap_err();
    assert!(
        report.contains("BROKEN     it grows and deletes a volume") && report.contains("made by another"),
        "{report}"
    );
}
