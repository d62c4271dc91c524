//! Parameter values that every claim would fail on are refused with no claim.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{built, eventually, repository, run};

use super::{check, wharfinger};
use crate::conformance::plugin_test;
use crate::csi::rig;
use crate::world::*;

const DIRS: &str = "dirs: { root: /x }";

fn check_defaults(plugin: &str, defaults: &str, grants: &str) -> Result<String, String> {
    check(&format!("  {plugin}:\n    defaults: {defaults}\n    grants: {{ {grants} }}"))
}

fn validate(class: &str) -> Result<Value, String> {
    let mut command = Command::new(built("wharfinger"));
    command.args(["class", "validate", class, "--output=json"]).env("KUBECONFIG", PLANE.admin_kubeconfig());
    run(&mut command).map(|said| serde_json::from_str(&said).unwrap()).map_err(|error| error.to_string())
}

/// Makes a class, and validates it at once.
fn validate_new(world: &World, name: &str, parameters: Value) -> Result<String, String> {
    let name = format!("{}-{name}", world.name);
    world.class(json!({ "metadata": { "name": name }, "parameters": parameters }));
    validate(&name).map(|said| said.to_string())
}

#[track_caller]
fn wait_until_values_pass(class: &str) {
    eventually("the values are checked", || validate(class).is_ok_and(|said| said["valuesChecked"] == true));
}

#[test]
fn config_check_refuses_a_bad_value_of_each_plugin_with_its_line() {
    let nas = "dirs: { root: /x }, nfs: { server: nas, path: /x }";
    let ceph = "dirs: { root: /x, quota: ceph }, publish: { nfs: { server: nas, path: '/{path}' } }";
    let disks = "lvm: { volumeGroups: [vg] }, filesystem: {}, nfs: { clients: [192.0.2.0/24] }";
    let csi = "csi: { socket: /x }";
    let cases = [
        ("local", DIRS, "mode", "0999", "use an octal mode"),
        ("local", DIRS, "uid", "www-data", "use a number"),
        ("local", DIRS, "pathPattern", "'${.PVC.name}'", "write ${pvc.name}"),
        ("shared", nas, "path", "'{{ .PVC.Namespace }}/media'", "write ${pvc.namespace}/media"),
        ("shared", nas, "pathPattern", "/${pv.name}", "make it relative"),
        ("cephfs", ceph, "gid", "users", "use a number"),
        ("nfs", disks, "mode", "u+rwx", "use an octal mode"),
        ("csi-forward", csi, "csi.storage.k8s.io/fs-type", "xfs", "its prefix is reserved"),
    ];
    for (plugin, grants, name, value, words) in cases {
        let error = check_defaults(plugin, &format!("\n      {name}: {value}"), grants).unwrap_err();
        let place = format!("config.yaml:5: backends.{plugin}.defaults.{name}: parameter {name} ");
        assert!(error.contains(&place) && error.contains(words), "{error}");
    }
    assert_fails(check_defaults("csi-forward", "{ fsType: xfs, csi.storage.k8s.io/fstype: xfs }", csi), "twice");
    check_defaults("csi-forward", "{ fsType: xfs, pool: '{{ any }}' }", csi).unwrap();
}

#[test]
fn config_check_refuses_just_the_values_that_a_volume_fails_on() {
    let (long, deep) = ("x".repeat(256), "x/".repeat(17));
    let cases: [(&str, &[&str], &[&str]); 3] = [
        ("mode", &["777", " 0o2770 "], &["17777", "", "-1"]),
        ("gid", &[], &["4294967295", "1.0"]),
        (
            "pathPattern",
            &["a b/${ pv.name }/", "$x.${pvc.name}"],
            &["", "a//b", "../a", "a/.b", "a\tb", "${pv.name", &long, &deep],
        ),
    ];
    for (name, good, bad) in cases {
        for value in good.iter().chain(bad) {
            let checked = check_defaults("local", &json!({ name: value }).to_string(), DIRS);
            let made = plugin_test("local", &["--param", &format!("{name}={value}")]);
            let is_good = good.contains(value);
            assert_eq!((checked.is_ok(), made.is_ok()), (is_good, is_good), "{checked:?} {made:?}");
        }
    }
}

#[test]
fn config_check_and_doctor_name_every_mistake_and_lacking_grant_at_once() {
    let error = check("  nfs:\n    defaults: { mod: 1, mode: 9, uid: me }\n  shared: {}").unwrap_err();
    for words in [
        "backends.nfs.defaults.mod: unknown",
        "backends.nfs.defaults.mode: ",
        "backends.nfs.defaults.uid: ",
        "backend nfs is not granted `lvm`, `filesystem`, `nfs`",
        "lvm: { volumeGroups: [vg-kube] }, and filesystem: {}, and nfs: { clients:",
        "config.yaml:5: backends.shared: backend shared is not granted `dirs`, `nfs`",
    ] {
        assert!(error.contains(words), "{error}");
    }

    assert!(error.find("config.yaml:3:") < error.find("config.yaml:4:"), "{error}");

    let mut world = World::new("nfs");
    world.configure(json!({ "defaults": { "mode": "0999" } }));
    let said = world.on_node("doctor", "").unwrap_err();
    assert!(said.contains("not granted `lvm`, `filesystem`, `nfs`") && said.contains("use an octal mode"), "{said}");
}

#[test]
fn class_validate_refuses_bad_values_of_a_class_that_was_just_made() {
    let mut world = World::new("local");
    world.configure(json!({ "aliases": { "folder": "pathPattern" } }));
    world.class(json!({ "parameters": { "mode": "0770" } }));
    let _host = world.host();
    eventually("the host describes its plugin", || {
        validate(&world.name).is_ok_and(|said| said["parametersChecked"] == true)
    });

    let error = validate_new(&world, "bad", json!({ "mode": "0999", "uid": "www-data", "gidd": "1" })).unwrap_err();
    assert!(
        ["use an octal mode", "use a number", "unknown parameter"].iter().all(|words| error.contains(words)),
        "{error}"
    );
    assert_fails(validate_new(&world, "alias", json!({ "folder": "${.PVC.name}" })), "write ${pvc.name}");
    API.delete(CLASSES, &format!("{}-bad", world.name)).unwrap();
    assert!(validate_new(&world, "bad", json!({ "mode": "0755" })).unwrap().contains(r#""valuesChecked":true"#));
}

#[test]
fn class_validate_asks_a_csi_plugin_too() {
    let (world, _driver, _host) = rig::running(json!({ "parameters": { "pool": "a", "sizeFrom": "the driver's" } }));
    wait_until_values_pass(&world.name);
    assert_fails(validate_new(&world, "typo", json!({ "csi.storage.k8s.io/fs": "xfs" })), "its prefix is reserved");
}

#[test]
fn a_host_with_a_bad_default_warns_and_serves_the_classes_that_override_it() {
    let mut world = World::new("local");
    world.configure(json!({ "defaults": { "mode": "0999" } }));
    world.class(json!({ "parameters": { "mode": "0770" } }));
    let host = world.host();
    world.claim("data").bound();
    wait_until_values_pass(&world.name);

    let place = format!("under backends.{}.defaults: parameter mode", world.name);
    assert_fails(validate_new(&world, "plain", json!({})), &place);
    wait_for_log(&host, &place);
    world.configure(json!({ "defaults": { "mode": "0777" } }));
    wait_until_values_pass(&format!("{}-plain", world.name));
}

#[test]
fn a_released_plugin_checks_no_values_and_the_commands_say_so() {
    let world = World::new("local");
    fs::copy(repository().join("tests/fixtures/release-0.1.0/plugins/local.wasm"), world.plugin_file()).unwrap();
    world.class(json!({ "parameters": { "mode": "0999" } }));
    let _host = world.host();
    world.claim("data").refused("use an octal mode");
    eventually("only the names are checked", || {
        validate(&world.name).is_ok_and(|said| said["parametersChecked"] == true && said["valuesChecked"] == false)
    });
    assert!(wharfinger(&["plugin", "inspect"], &world.plugin_file()).unwrap().contains("Checks parameter values: no"));

    world.install("local");
    eventually("the new plugin refuses it", || validate(&world.name).is_err_and(|said| said.contains("octal")));
    assert!(wharfinger(&["plugin", "inspect"], &world.plugin_file()).unwrap().contains("Checks parameter values: yes"));
}

#[test]
fn a_parameter_that_a_later_layer_may_give_is_not_missed() {
    check_defaults("wayward", "{ act: check-needs-with }", DIRS).unwrap();
    let (world, _host) = World::running("wayward", json!({ "act": "check-needs-with", "claimParameters": "with" }));
    wait_until_values_pass(&world.name);
    assert_fails(validate_new(&world, "closed", json!({ "act": "check-needs-with" })), "set the parameter with");
}

#[test]
fn a_check_that_misbehaves_is_reported_and_holds_up_no_claim() {
    let mut world = World::new("wayward");
    world.configure(json!({ "limits": { "timeout": "5s" } }));
    world.class(json!({ "parameters": { "act": "check-traps" } }));
    let _host = world.host();
    world.claim("data").bound();
    eventually("the trap is reported", || {
        validate(&world.name).is_err_and(|said| said.contains("failed in check-parameters"))
    });
    for (act, words) in [("check-loops", "ran past its deadline"), ("check-removes", "may use no capability")] {
        assert_fails(validate_new(&world, act, json!({ "act": act })), words);
    }
    let flood = check_defaults("wayward", "{ act: check-floods }", DIRS).unwrap_err();
    assert!(flood.matches("defaults.act: flood").count() == 16 && flood.len() < 16 << 10, "{flood}");
    assert_fails(plugin_test("wayward", &["--param=act=check-refuses"]), "refuses what provision takes");
    assert_fails(plugin_test("wayward", &["--param=act=huge-mode"]), "mode must be at most 7777");
}

#[test]
fn a_claim_whose_path_has_another_programs_placeholders_gets_our_spelling() {
    let (world, _host) = World::running("local", json!({ "pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}" }));
    world.claim("data").refused("write ${pvc.namespace}/${pvc.name}");
    assert!(is_clean(&world.root));
}

#[test]
fn a_mode_is_octal_however_the_config_or_the_class_spells_it() {
    let world = World::new("local");
    let spellings = [("0777", 0o777), ("750", 0o750), ("0o770", 0o770), ("'02770'", 0o2770)];
    let mut config = String::from("plugins: plugins\nbackends:\n");
    let mut classes = Vec::new();
    for (index, (spelling, mode)) in spellings.into_iter().enumerate() {
        let name = format!("{}-{index}", world.name);
        let grants = json!({ "dirs": { "root": world.root } });
        config += &format!(
            "  {name}:\n    plugin: backend.wasm\n    defaults:\n      mode: {spelling}\n    grants: {grants}\n"
        );
        world.class(json!({ "metadata": { "name": name }, "provisioner": format!("{name}.wharfinger.dev") }));
        let own = format!("{name}-own");
        let (provisioner, parameters) =
            (format!("{}-1.wharfinger.dev", world.name), json!({ "mode": spelling.trim_matches('\'') }));
        world.class(json!({ "metadata": { "name": own }, "provisioner": provisioner, "parameters": parameters }));
        classes.extend([(name, mode), (own, mode)]);
    }
    fs::write(world.config_file(), config).unwrap();
    let _host = world.host();
    for (class, mode) in classes {
        let claim = world.claim_with(&class, json!({ "spec": { "storageClassName": class } }));
        claim.bound();
        assert_eq!(fs::metadata(world.root.join(&claim.volume)).unwrap().mode() & 0o7777, mode, "{class}");
    }
}
