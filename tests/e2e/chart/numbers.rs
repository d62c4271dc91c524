//! Values that Helm's YAML parser changes before the chart sees them.

use serde_json::json;

use super::{find, objects, parsed, render, render_values};
use crate::world::*;

fn with_parameter(line: &str) -> String {
    format!("storageClasses: {{ local: {{ parameters: {{ {line} }} }} }}")
}

#[test]
fn a_mode_that_helm_reads_as_octal_is_refused_with_its_spelling_in_quotes() {
    for mode in ["0777", "0770", "0755", "0700", "0644", "0500", "070", "01777", "02770", "02775", "02550", "07777"] {
        let error = render_values("any", with_parameter(&format!("mode: {mode}"))).unwrap_err();
        assert!(error.contains("storageClasses.local.parameters.mode"), "{error}");
        assert!(error.contains(&format!("in quotes as you typed it: \"{mode}\"")), "{error}");
    }
}

#[test]
fn a_mangled_number_is_refused_wherever_it_stands() {
    let nas = "grants: { dirs: { root: /nas } }";
    let template = |template: &str| {
        format!(
            "backends: {{ b: {{ grants: {{ commands: {{ directory: '/p/{{volume}}', store: [id],
               probe: {{ argv: [stat, '{{path}}'], absent: none }}, run: {{ a: {{ effect: create, {template} }} }} }} }} }} }}"
        )
    };
    let cases = [
        ("backends: { local: { defaults: { mode: 0o770 } } }".into(), "backends.local.defaults.mode"),
        ("backends: { local: { when: { mode: 0770 } } }".into(), "backends.local.when.mode"),
        (
            format!("deployments: {{ a: {{ backends: {{ b: {{ defaults: {{ mode: 0770 }}, {nas} }} }} }} }}"),
            "deployments.a.backends.b.defaults.mode",
        ),
        (
            format!(
                "sidecars: {{ a: {{ serviceAccount: a, backends: {{ b: {{ defaults: {{ mode: 0770 }}, {nas} }} }} }} }}"
            ),
            "sidecars.a.backends.b.defaults.mode",
        ),
        (
            format!("backends: {{ local: {{ aliases: {{ acl: mode }} }} }}\n{}", with_parameter("acl: 0770")),
            "parameters.acl",
        ),
        (with_parameter("mountPermissions: 0777"), "parameters.mountPermissions"),
        (with_parameter("dir_mode: 0777"), "parameters.dir_mode"),
        (with_parameter("umask: 022"), "parameters.umask"),
        (template("argv: [/bin/chmod, 0770, '{path}']"), "run.a.argv[1]"),
        (template("argv: [mkdir, -m, 0770, '{path}']"), "run.a.argv[2]"),
        (template("argv: [chmod, '{mode}', '{path}'], values: { mode: ['0700', 0770] }"), "values.mode[1]"),
        (with_parameter("poolID: 9007199254740993"), "parameters.poolID: Helm rounds"),
        (with_parameter("ids: [12345678901234567890]"), "parameters.ids[0]: Helm rounds"),
        (
            "backends: { local: { defaults: { serial: 123456e789 , id: 123456e78 } } }".into(),
            "defaults.id: Helm rounds",
        ),
    ];
    for (values, words) in cases {
        assert_fails(render_values("any", values), words);
    }
}

#[test]
fn a_number_that_keeps_its_meaning_arrives_as_it_was_typed() {
    let cases = [
        ("mode", "'0770'"),
        ("mode", "777"),
        ("mode", "755"),
        ("mode", "700"),
        ("mode", "555"),
        ("mode", "1777"),
        ("mode", "2770"),
        ("raidMode", "10"),
        ("uid", "100"),
        ("gid", "4294967294"),
        ("poolID", "9007199254740991"),
        ("version", "4.1"),
    ];
    for (key, typed) in cases {
        let class = with_parameter(&format!("{key}: {typed}, removed: null"));
        let values = format!("{class}\nbackends: {{ local: {{ defaults: {{ {key}: {typed} }} }} }}");
        let all = parsed(&render_values("any", values).unwrap());
        assert_eq!(find(&all, "StorageClass", "local")["parameters"], json!({ key: typed.trim_matches('\'') }));
        let config = text(&find(&all, "ConfigMap", "wharfinger")["data"]["config.yaml"]);
        assert!(config.contains(&format!(" {key}: {}\n", typed.replace('\'', "\""))), "{config}");
    }
    let all = parsed(&render("any", &["--set=storageClasses.local.parameters.mode=0777"]).unwrap());
    assert_eq!(find(&all, "StorageClass", "local")["parameters"]["mode"], "0777");
}

#[test]
fn a_name_that_looks_like_a_number_or_a_flag_stays_a_name() {
    let world = World { name: "010".into(), ..World::new("local") };
    API.create("/api/v1/namespaces", &json!({ "metadata": { "name": world.name } })).unwrap();
    let values = json!({ "storageClasses": { "0777": { "backend": "local" }, "no": { "provisioner": "1e3" } } });
    let all = objects(&world, &render_values(&world.name, values).unwrap());
    assert_eq!(find(&all, "StorageClass", "0777")["provisioner"], "local.wharfinger.dev");
    assert_eq!(find(&all, "StorageClass", "no")["provisioner"], "1e3");
    assert_eq!(find(&all, "ClusterRoleBinding", "010:wharfinger")["subjects"][0]["namespace"], "010");
}
