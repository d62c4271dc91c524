mod printing;
mod values;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{Host, built, repository, run};

use crate::world::*;

/// Runs with no cluster. The error holds stderr.
fn wharfinger(arguments: &[&str], file: &Path) -> Result<String, String> {
    let mut command = Command::new(built("wharfinger"));
    run(command.env("KUBECONFIG", "/nonexistent").args(arguments).arg(file)).map_err(|error| error.to_string())
}

fn check(entry: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config.yaml");
    fs::write(&file, format!("plugins: {}\nbackends:\n{entry}", built("plugins").display())).unwrap();
    wharfinger(&["config", "check"], &file)
}

#[test]
fn config_check_passes_the_example() {
    let report = wharfinger(&["config", "check"], &repository().join("deploy/examples/config.yaml")).unwrap();
    assert!(
        report.contains("shared: serves shared.wharfinger.dev") && report.contains("default mode: 2777"),
        "{report}"
    );
}

#[test]
fn config_check_names_file_line_and_key() {
    let cases = [
        (
            "  local:\n    grant: {}",
            "config.yaml:4: backends.local.grant: unknown key \"grant\": did you mean \"grants\"?",
        ),
        ("  local:\n    defaults:\n      onDelet: archive", "config.yaml:5: backends.local.defaults.onDelet: unknown"),
        ("  local:\n    defaults:\n      onDelete: shred", "use one of delete, archive"),
        (
            "  shared:\n    grants: { dirs: { root: /x } }",
            "config.yaml:3: backends.shared: backend shared is not granted",
        ),
        (&format!("  local:\n    sha256: {}", "a".repeat(64)), "but the config pins"),
        (&format!("  local:\n#{}", "x".repeat(256 << 10)), "larger than the limit of 256Ki"),
    ];
    for (entry, words) in cases {
        let error = check(entry).unwrap_err();
        assert!(error.contains(words) && error.contains("exit status: 1"), "{error}");
    }
    assert!(wharfinger(&["config", "check"], Path::new("/dev/zero")).unwrap_err().contains("not a regular file"));
}

#[test]
fn the_entry_that_inspect_prints_passes_config_check() {
    let (directory, logical) = ("One of delete, archive. Default: delete", "One of xfs, ext4. Default: xfs");
    for (name, choices) in [
        ("local", directory),
        ("shared", directory),
        ("nfs", logical),
        ("lvm-iscsi", logical),
        ("cephfs", directory),
        ("csi-forward", "One of true, false."),
        ("zfs", "One of local, nfs, iscsi. Default: local"),
        ("truenas", "One of nfs, iscsi. Default: nfs"),
    ] {
        let report = wharfinger(&["plugin", "inspect"], &built(&format!("plugins/{name}.wasm"))).unwrap();
        let (about, entry) = report.split_once("\nbackends:\n").unwrap();
        assert!(about.contains("Expansion: yes") && about.contains(choices), "{about}");
        assert!(check(entry).unwrap().contains(&format!("plugin: {name} ")));
    }
}

#[test]
fn run_says_what_stops_it_from_starting() {
    let example = repository().join("deploy/examples/config.yaml");
    let cases = [
        ("node-1", Path::new("/nonexistent.yaml"), "cannot read /nonexistent.yaml"),
        ("Node 1", &example, "is not a node name"),
        ("node-1", &example, "set KUBECONFIG"),
    ];
    for (node, config, words) in cases {
        let error = wharfinger(&["run", "--node", node, "--config"], config).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn the_host_is_alive_at_once_and_ready_only_when_it_has_listed_everything() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    proxy.refuse("GET /api/v1/persistentvolumes?", 500, usize::MAX);
    let claim = world.claim("data");
    let host = world.host_via(&proxy.kubeconfig);
    wait_for_log(&host, "cannot watch persistentvolumes");
    assert!(host.http("/healthz").unwrap().contains("200 OK"));
    assert!(host.http("/readyz").unwrap().contains("503"));
    assert!(host.http("/other").unwrap().contains("404"));
    assert_eq!(world.mark(&claim), Value::Null);

    proxy.stop_refusing();
    host.wait_until_it_reports("200 OK").unwrap();
    claim.bound();
}

#[test]
fn json_logs_are_one_object_a_line_and_name_the_volume() {
    let world = World::new("local");
    world.class(json!({}));
    let host = Host::start(&PLANE.host_kubeconfig(), &world.config_file(), "node", &["--log-format=JSON"]).unwrap();
    let claim = world.claim_with_data("data");
    wait_for_log(&host, "provisioned");
    let lines: Vec<Value> = host.daemon.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["message"] == "provisioned").unwrap();
    assert_eq!((&line["level"], &line["span"]["volume"]), (&json!("INFO"), &json!(claim.volume)));
}

#[test]
fn the_demo_runs_and_cleans_up_after_itself() {
    let folder = tempfile::tempdir().unwrap();
    let shown = run(Command::new(built("demo")).env("TMPDIR", folder.path())).unwrap();
    assert!(shown.contains("Bound") && shown.contains("2Gi") && shown.contains("(empty)"), "{shown}");
    assert_eq!(names(folder.path()), [""; 0]);
}
