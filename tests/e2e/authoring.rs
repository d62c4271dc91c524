//! What a plugin's author is promised.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use wharfinger_tests::registry::{Guard, Registry};
use wharfinger_tests::{Scratch, allow_waits_of, built, repository, run};

use crate::conformance::assert_keeps_every_rule;
use crate::world::*;

#[test]
fn the_manual_leads_from_a_new_plugin_to_its_upgrade_outside_the_checkout() {
    allow_waits_of(600);
    let blocks = |page: &str| {
        let text = fs::read_to_string(repository().join(format!("docs/{page}.md"))).unwrap();
        text.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect::<String>()
    };
    let script: String =
        ["tutorial", "testing-plugins", "publishing-plugins", "upgrading-plugins"].map(blocks).concat();
    let (folder, world) = (Scratch::new().unwrap(), World::new("local"));
    let registry = Registry::start(&world.folder.join("registry"), Guard::Tls).unwrap();
    let script = script.replace("registry.example.com", &registry.address);
    add_node("my-node", json!({}));
    let kubeconfig = world.folder.join("kubeconfig");
    fs::write(
        &kubeconfig,
        fs::read_to_string(PLANE.admin_kubeconfig()).unwrap().replace("\"default\"", &json!(world.name).to_string()),
    )
    .unwrap();
    let path = format!("{}:{}", built("wharfinger").parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-euc", &format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}")])
        .current_dir(folder.path());
    bash.env("PATH", path)
        .env("KUBECONFIG", kubeconfig)
        .env("KUBECACHEDIR", world.folder.join("cache"))
        .env("XDG_CACHE_HOME", world.folder.join("cache"))
        .env("DOCKER_CONFIG", world.folder.join("docker"))
        .env("SSL_CERT_FILE", registry.ca_file())
        .env("COSIGN_PASSWORD", "")
        .env_remove("CARGO_TARGET_DIR");

    let output = run(&mut bash).unwrap();

    assert!(
        output.contains("/notes is Bound") && output.contains(&format!("volumes/blue/{}-notes", world.name)),
        "{output}"
    );
    for words in [
        "test result: ok. 2 passed",
        "/reports is Bound",
        "ok         it grows and deletes a volume that the old version made",
        "Note: parameter team is now named group",
        &format!("volumes/blue/{}-later", world.name),
    ] {
        assert!(output.contains(words), "{words}: {output}");
    }
    assert!(is_clean(&folder.path().join("volumes")));
    let again = run(Command::new(built("wharfinger")).args(["plugin", "new"]).arg(folder.path().join("teams")));
    assert!(again.unwrap_err().to_string().contains("exists: choose another name"));
}

#[test]
fn a_python_plugin_serves_and_holds_up_no_other_backend_while_it_compiles() {
    // The compiler gets a small share of a machine that the other tests keep busy.
    allow_waits_of(600);
    let mut world = World::new("local");
    let (python, root) = (format!("{}-python", world.name), world.folder.join("python"));
    fs::create_dir(&root).unwrap();
    fs::copy(built("plugins/python.wasm"), world.folder.join(format!("plugins/{python}.wasm"))).unwrap();
    world.config["backends"][&python] = json!({ "grants": { "dirs": { "root": root } } });
    world.configure(json!({}));
    for (name, folder) in [(python.clone(), "snakes"), (format!("{python}-bad"), "..")] {
        let provisioner = format!("{python}.wharfinger.dev");
        world.class(
            json!({ "metadata": { "name": name }, "provisioner": provisioner, "parameters": { "folder": folder } }),
        );
    }
    let claim = world.claim_with("data", json!({ "spec": { "storageClassName": python } }));
    let host = world.host();

    world.round_trip();
    assert_eq!(claim.bound()["spec"]["local"]["path"], json!(root.join("snakes").join(&claim.volume)));

    let log = host.daemon.log();
    assert!(log.find("provisioned").unwrap() < log.find("name=\"python\"").unwrap());
    world
        .claim_with("bad", json!({ "spec": { "storageClassName": format!("{python}-bad") } }))
        .refused("starts with a dot");
    let mut validate = Command::new(built("wharfinger"));
    validate.args(["class", "validate", &format!("{python}-bad")]).env("KUBECONFIG", PLANE.admin_kubeconfig());
    wharfinger_tests::eventually("its check refuses the class", || {
        run(&mut validate).is_err_and(|error| error.to_string().contains("name a folder below the root"))
    });
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    claim.reclaim();
    wharfinger_tests::eventually("its root is clean", || is_clean(&root));
}

#[test]
fn a_component_that_imports_all_of_wit_1_0_0_still_serves() {
    let world = World::new("local");
    fs::copy(repository().join("tests/fixtures/plugin-1.0.0.wasm"), world.plugin_file()).unwrap();
    run(Command::new(built("wharfinger")).args(["plugin", "test"]).arg(world.plugin_file())).unwrap();
    let _host = world.host();
    world.round_trip();
}

#[test]
fn a_new_plugin_checks_its_values_and_source_for_the_first_sdk_still_builds() {
    // In the same place each time, and with our versions and our target folder, so that little is compiled.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sample");
    let _ = fs::remove_dir_all(&folder);
    let plugin = |verb: &str, path: &Path| {
        let mut command = Command::new(built("wharfinger"));
        command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
        run(command.args(["plugin", verb]).arg(path)).unwrap()
    };
    plugin("new", &folder);
    fs::copy(repository().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    plugin("build", &folder);
    let file = folder.join("sample.wasm");
    assert!(plugin("inspect", &file).contains("Checks parameter values: yes"));
    let mut cargo = Command::new("cargo");
    cargo.args(["test", "--quiet"]).current_dir(&folder).env("CARGO_TARGET_DIR", folder.join("target"));
    assert!(run(&mut cargo).unwrap().contains("3 passed"));

    // As an earlier release left it, and as its author changed it.
    assert!(plugin("update", &folder).contains("is already that of"));
    let (copy, types) = (folder.join("wharfinger"), repository().join("wit/types.wit"));
    fs::remove_dir_all(copy.join("plugins/sdk/src/fake")).unwrap();
    fs::write(copy.join("wit/types.wit"), "// mine").unwrap();
    assert!(plugin("update", &folder).contains("The files that it replaced are in"));
    assert_eq!(fs::read(copy.join("wit/types.wit")).unwrap(), fs::read(types).unwrap());
    let backup = names(&folder).into_iter().find(|name| name.starts_with("wharfinger.old-")).unwrap();
    assert_eq!(fs::read_to_string(folder.join(backup).join("wit/types.wit")).unwrap(), "// mine");

    fs::write(folder.join("src/lib.rs"), include_str!("../fixtures/sdk-0.1.0/lib.rs")).unwrap();
    plugin("build", &folder);
    assert!(plugin("inspect", &file).contains("Checks parameter values: no"));
    assert_keeps_every_rule(&plugin("test", &file));

    fs::write(copy.join("wit/plugin.wit"), "package wharfinger:plugin@1.10.0;").unwrap();
    let update = run(Command::new(built("wharfinger")).args(["plugin", "update"]).arg(&folder));
    assert!(update.unwrap_err().to_string().contains("from a newer release"));
}

#[test]
fn a_plugin_that_needs_a_newer_host_is_told_so_and_one_that_only_looks_newer_loads() {
    let folder = Scratch::new().unwrap();
    let inspect = |changes: &[(&str, &str)]| {
        let (mut plugin, file) = (fs::read(built("plugins/local.wasm")).unwrap(), folder.path().join("new.wasm"));
        for (old, new) in changes {
            for at in Vec::from_iter((0..plugin.len()).filter(|at| plugin[*at..].starts_with(old.as_bytes()))) {
                plugin[at..at + old.len()].copy_from_slice(new.as_bytes());
            }
        }
        fs::write(&file, plugin).unwrap();
        run(Command::new(built("wharfinger")).args(["plugin", "inspect"]).arg(file)).map_err(|error| error.to_string())
    };
    inspect(&[("@1.1.0", "@1.7.0")]).unwrap();
    let words = "it needs a newer host: it is built for version 1.7.0 of the WIT, and this host has 1.1.0";
    assert_fails(inspect(&[("@1.1.0", "@1.7.0"), ("volume.size", "volume.span")]), words);
    assert_fails(inspect(&[("@1.1.0", "@2.0.0")]), "it needs a newer host");
    assert_fails(inspect(&[("volume.size", "volume.span")]), "imports what no plugin may use");
}

#[test]
fn a_missing_toolchain_gets_the_command_that_installs_it() {
    let folder = Scratch::new().unwrap();
    let plugin = |args: &[&str]| {
        let mut command = Command::new(built("wharfinger"));
        run(command.arg("plugin").args(args).current_dir(folder.path()).env("PATH", "/nonexistent"))
            .map_err(|error| error.to_string())
    };
    for (language, command) in [
        ("rust", "--target wasm32"),
        ("python", "pip install"),
        ("javascript", "npm install"),
        ("c", "apt-get install"),
    ] {
        plugin(&["new", language, "--lang", language]).unwrap();
        assert_fails(plugin(&["build", language]), command);
    }
    assert_fails(plugin(&["build"]), "has no Cargo.toml, app.py, app.js or app.c");
}

#[test]
fn the_reference_says_what_the_wit_and_the_plugins_say() {
    let mut python = Command::new("python");
    let fresh =
        run(python.arg(repository().join("scripts/write_reference.py")).arg(built("wharfinger").parent().unwrap()))
            .unwrap();
    assert!(fresh == fs::read_to_string(repository().join("docs/reference.md")).unwrap(), "run `make reference`");
}

#[test]
fn the_configs_in_the_manual_of_commands_are_valid() {
    let (manual, folder) =
        (fs::read_to_string(repository().join("docs/command-templates.md")).unwrap(), Scratch::new().unwrap());
    let mut configs: Vec<String> =
        manual.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap().into()).collect();
    assert_eq!(configs.len(), 3);
    // The last holds only what snapshots add to the first.
    let [first, last] = [0, 2].map(|index| serde_saphyr::from_str::<serde_json::Value>(&configs[index]).unwrap());
    configs[2] = format!("backends: {}", merged(first, last)["backends"]);
    for config in configs {
        fs::write(folder.path().join("c.yaml"), format!("plugins: {}\n{config}", built("plugins").display())).unwrap();
        let report =
            run(Command::new(built("wharfinger")).args(["config", "check"]).arg(folder.path().join("c.yaml"))).unwrap();
        assert!(report.contains("sha256"), "{report}");
    }
}
