//! Writing a backend for an appliance by the manual, and what the tools tell of it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::appliance::Appliance;
use wharfinger_tests::{Scratch, built, repository, run};

use super::rig::*;
use crate::conformance::assert_keeps_every_rule;
use crate::world::*;

fn blocks(page: &str, language: &str) -> Vec<String> {
    let page = fs::read_to_string(repository().join("docs").join(page)).unwrap();
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

fn wharfinger(words: &str, path: &Path) -> Result<String, String> {
    run(Command::new(built("wharfinger")).args(words.split(' ')).arg(path)).map_err(|error| error.to_string())
}

fn check(config: &str) -> Result<String, String> {
    let folder = Scratch::new().unwrap();
    fs::write(folder.path().join("c.yaml"), format!("plugins: {}\n{config}", built("plugins").display())).unwrap();
    wharfinger("config check", &folder.path().join("c.yaml"))
}

#[test]
fn the_manuals_backend_is_built_outside_the_checkout_and_its_pv_has_the_appliances_path() {
    let (mut world, scratch) = (World::new("local"), Scratch::new().unwrap());
    let project = scratch.path().join("shares");
    let [source] = &blocks("appliance-tutorial.md", "rust")[..] else { panic!("the page has one plugin") };
    let [templates, config] = &blocks("appliance-tutorial.md", "yaml")[..] else { panic!("the page has two files") };
    assert!(source.lines().count() + templates.lines().count() <= 150);
    wharfinger("plugin new", &project).unwrap();
    fs::write(project.join("src/lib.rs"), source).unwrap();
    fs::create_dir(project.join("templates")).unwrap();
    fs::write(project.join("templates/shares.yaml"), templates).unwrap();
    // With our versions and our target folder, so that little is compiled.
    fs::copy(repository().join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    // Else cargo takes its SDK for that of another test's project.
    let sdk = project.join("wharfinger/plugins/sdk/Cargo.toml");
    let version = env!("CARGO_PKG_VERSION");
    fs::write(&sdk, fs::read_to_string(&sdk).unwrap().replace(version, &format!("{version}-shares"))).unwrap();
    let mut build = Command::new(built("wharfinger"));
    build.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    run(build.args(["plugin", "build"]).arg(&project).arg("--out").arg(world.folder.join("plugins"))).unwrap();

    let certificates = certificates(&world);
    let appliance = Appliance::start(&certificates, false).unwrap();
    fs::copy(certificates.ca_file(), world.folder.join("nas-ca.pem")).unwrap();
    fs::write(world.folder.join("nas-token"), format!("{}\n", Appliance::TOKEN)).unwrap();
    let config: Value = serde_saphyr::from_str(&config.replace("https://nas.example.com", &appliance.url())).unwrap();
    world.config["backends"][&world.name] = config["backends"]["shares"].clone();
    world.configure(json!({ "plugin": "shares.wasm" }));
    let test = format!("plugin test --config {}", world.config_file().display());
    assert_keeps_every_rule(&wharfinger(&test, &world.folder.join("plugins/shares.wasm")).unwrap());
    assert!(appliance.state().shares.is_empty());

    world.class(json!({}));
    let _host = world.host();
    let claim = world.claim("data");
    let source = claim.bound()["spec"]["nfs"].clone();
    let chosen = appliance.state().share_named(&claim.volume).unwrap()["path"].clone();
    assert_eq!(source, json!({ "server": "nas.example.com", "path": chosen }));
    claim.reclaim();
    assert!(appliance.state().shares.is_empty());
}

#[test]
fn what_inspect_prints_is_a_valid_config_and_tells_what_would_be_allowed() {
    let cases = [
        (
            "truenas",
            "Imports: types, log, publish, api\n",
            "destroy (destroy): pool.dataset.delete [\"tank/k8s/{volume}\"]",
        ),
        ("zfs", "iscsi, commands\n", "destroy (destroy): zfs destroy tank/k8s/{volume}"),
        ("lxd", "publish, api\n", "DELETE /1.0/storage-pools/k8s/volumes/custom/{volume}\n"),
        ("btrfs", "nfs, commands\n", "limit (grow): btrfs qgroup limit {bytes} {path}"),
        ("rawfile", "filesystem, commands\n", "activate: losetup"),
    ];
    for (plugin, imports, allowed) in cases {
        let printed = wharfinger("plugin inspect", &built(&format!("plugins/{plugin}.wasm"))).unwrap();
        assert!(
            [imports, allowed, "Read the templates before you trust them"].iter().all(|words| printed.contains(words)),
            "{printed}"
        );
        let report = check(&printed).unwrap();
        assert!(report.contains("sha256") && !report.contains("does not declare"), "{report}");
    }
    for page in ["truenas.md", "zfs.md"] {
        assert!(check(&blocks(page, "yaml")[0]).unwrap().contains("sha256"));
    }
}

#[test]
fn config_check_holds_a_grant_against_the_templates_that_its_plugin_declares() {
    let (mut world, _) = on_appliance("lxd", json!({}));
    change_api(&mut world, json!({ "run": { "wipe": { "effect": "destroy", "delete": "/v1/shares/{id}" } } }));
    let report = wharfinger("config check", &world.config_file()).unwrap();
    assert!(report.contains("does not declare the template wipe"), "{report}");
    let create = json!({ "body": { "tier": "{tier}" }, "values": { "tier": "word" } });
    change_api(&mut world, json!({ "run": { "destroy": null, "grow": { "effect": "create" }, "create": create } }));
    let fixes = ["let `create` take no values", "give `grow` the effect grow", "add `destroy` under `run`"];
    for fix in fixes {
        assert_fails(wharfinger("config check", &world.config_file()), fix);
    }
    let _host = world.host();
    world.claim("data").refused("lacks templates that its plugin needs");
}
