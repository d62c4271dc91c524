//! A plugin in JavaScript and one in C, from `plugin new` to a claim. `authoring` has Rust and Python.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use wharfinger_tests::{allow_waits_of, built, eventually, repository, run};

use crate::conformance::assert_keeps_every_rule;
use crate::world::*;

fn plugin(world: &World, args: &[&str]) -> Result<String, String> {
    let tools = run(&mut Command::new(repository().join("tests/languages/install"))).unwrap();
    let mut command = Command::new(built("wharfinger"));
    command.env("PATH", format!("{}:{}", tools.trim(), std::env::var("PATH").unwrap()));
    run(command.arg("plugin").args(args).current_dir(&world.folder)).map_err(|error| error.to_string())
}

/// The project is `backend`, in the world's folder. `edit` changes it before it is built.
fn start_and_serve(language: &str, edit: impl FnOnce(&Path)) -> World {
    allow_waits_of(600);
    let mut world = World::new("local");
    plugin(&world, &["new", "backend", "--lang", language]).unwrap();
    edit(&world.folder.join("backend"));
    plugin(&world, &["build", "backend", "--out=plugins"]).unwrap();
    // `plugin test` then finds the code that the host has compiled.
    world.config["runtime"] = json!({ "cache": world.folder.join("cache") });
    world.configure(json!({}));
    world.class(json!({ "parameters": { "claimParameters": "folder" } }));
    let host = world.host();

    let claim = world.claim_setting("data", "folder", "tëam");
    assert_eq!(claim.bound()["spec"]["local"]["path"], json!(world.root.join("tëam").join(&claim.volume)));
    wait_for_log(&host, "name=\"backend\"");
    world.claim_setting("bad", "folder", "..").refused("starts with a dot");
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    claim.reclaim();
    eventually("the root is clean", || is_clean(&world.root));

    assert_keeps_every_rule(&plugin(&world, &["test", "plugins/backend.wasm", "--config=config.yaml"]).unwrap());
    world.configure(json!({ "defaults": { "folder": "/etc" } }));
    let checked = run(Command::new(built("wharfinger")).args(["config", "check"]).arg(world.config_file()));
    assert!(checked.unwrap_err().to_string().contains("name a folder below the root"));
    world
}

#[test]
fn a_plugin_in_javascript_serves_and_what_it_throws_is_shown() {
    let mut world = start_and_serve("javascript", |project| {
        let source = fs::read_to_string(project.join("app.js")).unwrap();
        let source = source.replace("    const directory = ", "    check(folder);\n    const directory = ");
        fs::write(project.join("app.js"), format!("import {{ check }} from './check.js';\n{source}")).unwrap();
        let check = "export function check(folder) { if (folder === 'slip') folder.no.such.field; }";
        fs::write(project.join("check.js"), check).unwrap();
    });
    world.configure(json!({ "defaults": null }));
    let report =
        plugin(&world, &["test", "plugins/backend.wasm", "--config=config.yaml", "--param=folder=slip"]).unwrap_err();
    assert!(report.contains("the plugin threw TypeError") && report.contains("log        check@"), "{report}");
}

#[test]
fn a_plugin_in_c_serves_and_its_output_and_its_trap_are_shown() {
    let world = start_and_serve("c", |_| ());
    let source = world.folder.join("backend/app.c");
    let planted = "fprintf(stderr, \"about to %s\\n\", \"abort\"); abort(); return dirs_remove(";
    fs::write(&source, fs::read_to_string(&source).unwrap().replace("return dirs_remove(", planted)).unwrap();
    plugin(&world, &["build", "backend"]).unwrap();
    let report = plugin(&world, &["test", "backend/backend.wasm"]).unwrap_err();
    assert!(report.contains("log        about to abort") && report.contains("in         abort"), "{report}");
}
