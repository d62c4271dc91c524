//! `wharfinger plugin test`. The plugins that need Ceph or a guest are tried there.

use std::process::Command;

use serde_json::json;
use wharfinger_tests::{built, run};

use crate::csi::rig;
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

#[track_caller]
pub fn assert_keeps_every_rule(report: &str) {
    assert_keeps(12, report);
}

#[track_caller]
pub fn assert_keeps_those_of_snapshots_too(report: &str) {
    assert_keeps(16, report);
}

#[track_caller]
fn assert_keeps(rules: usize, report: &str) {
    assert_eq!(report.lines().map(|line| line.starts_with("ok ")).collect::<Vec<_>>(), vec![true; rules], "{report}");
}

#[test]
fn the_directory_plugins_pass_in_a_temporary_folder() {
    for (plugin, flags) in [
        ("local", "mode=0770"),
        ("local", "onDelete=archive"),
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
        ("trust-notes", "provision, cut short"),
        ("expand-short", "expand gives at least"),
        ("delete-nothing", "delete leaves nothing"),
        ("need-notes", "delete leaves nothing, and needs no notes"),
        ("open-to-delete", "delete, repeated"),
    ];
    for (act, rule) in cases {
        let report = plugin_test("wayward", &["--param", &format!("act={act}")]).unwrap_err();
        let broken: Vec<&str> = report.lines().filter(|line| line.starts_with("BROKEN")).collect();
        assert!(broken.len() == 1 && broken[0].contains(rule), "{act}: {report}");
    }
    assert_keeps_every_rule(&plugin_test("wayward", &[]).unwrap());
}
