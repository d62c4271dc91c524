//! A host that pulls: its log-in, its cache, and what it does with a version that cannot serve.

use wharfinger_storage::config::Config;
use wharfinger_tests::registry::{PASSWORD, USER};
use wharfinger_tests::{repository, write_atomically};

use super::*;
use crate::templates::pooled;

#[test]
fn a_plugin_is_pulled_with_a_secret_upgraded_under_its_volume_and_served_from_the_cache() {
    let (mut world, mut registry) = pulling(Guard::TlsAndPassword);
    push(&registry, "local");
    let host = world.host();
    let claim = world.claim("data");
    claim.refused("the registry wants a log-in");
    let login = [
        format!("--docker-server={}", registry.address),
        format!("--docker-username={USER}"),
        format!("--docker-password={PASSWORD}"),
    ];
    run(PLANE.kubectl(&["create", "secret", "docker-registry", &world.name, "--namespace=wharfinger"]).args(login))
        .unwrap();
    world.configure(json!({ "registry": { "secret": world.name } }));
    claim.bound();

    // The last good config follows its tag too.
    let config = fs::read(world.config_file()).unwrap();
    write_atomically(&world.config_file(), "backends: [").unwrap();
    wait_for_log(&host, "The last good config keeps serving");
    push(&registry, "wayward");
    wait_until_it_serves(&world, "wayward");
    write_atomically(&world.config_file(), config).unwrap();
    // None of these may replace it, now or after a restart.
    push_with_oras(&registry, &registry.folder.join("registry.yaml"));
    wait_for_log(&host, "it is not WebAssembly: copy the plugin again. The last good version keeps serving");
    push(&registry, "lvm-local");
    wait_for_log(&host, "is not granted `lvm`");
    assert!(!host.daemon.log().contains(PASSWORD));
    drop(host);
    registry.go_down();

    let host = world.host();
    wait_for_log(&host, "Connection refused");
    eventually("status says why", || {
        status_row(&world, &world.name)["setback"].to_string().contains("Connection refused")
    });
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    claim.reclaim();
    assert_eq!(serving(&world), digest_of("wayward"));
    let mut check = registry.tool(built("wharfinger"));
    assert!(run(check.args(["config", "check"]).arg(world.config_file())).unwrap().contains(&digest_of("wayward")));
}

#[test]
fn a_cached_plugin_that_was_altered_is_pulled_again_and_a_digest_needs_no_registry() {
    let (mut world, mut registry) = pulling(Guard::Tls);
    let pinned = push(&registry, "local");
    push(&registry, "wayward");
    world.configure(json!({ "plugin": pinned }));
    let host = world.host();
    wait_until_it_serves(&world, "local");
    drop(host);
    let home = world.folder.join("cache/pulled-v1").join(&world.name);
    fs::copy(file_of("wayward"), home.join(pinned.rsplit(':').next().unwrap()).join("plugin.wasm")).unwrap();
    registry.go_down();

    let host = world.host();
    let claim = world.claim("data");
    claim.refused("has changed since it was pulled");
    registry.come_up().unwrap();
    claim.bound();
    assert!(!has_compiled(&host, "wayward"));
    drop(host);
    registry.go_down();

    let host = world.host();
    claim.reclaim();
    assert!(!host.daemon.log().contains("cannot pull"));
}

#[test]
fn templates_travel_with_their_plugin_and_change_with_it() {
    let (mut world, pool) = pooled("btrfs", json!({}), json!({}));
    let registry = follow_a_tag(&mut world, Guard::Tls);
    let mut templates = world.config["backends"][&world.name]["grants"]["commands"].take();
    let state = templates.as_object_mut().unwrap().remove("state");
    templates["version"] = json!(1);
    let first = templates.to_string();
    let second = first.replace("{path}/size", "{path}/limit");
    let third = first.replace("{path}/size", "{path}/unread");
    let file = json!({ "file": "pool.yaml", "sha256": [sha256(&first), sha256(&second)] });
    world.configure(json!({ "grants": { "commands": { "state": state, "templates": file } } }));
    // A file in the plugin folder must not stand in.
    fs::write(world.folder.join("plugins/pool.yaml"), &first).unwrap();
    let push_with = |text: &str| {
        fs::write(registry.folder.join("pool.yaml"), text).unwrap();
        plugin(&registry, &["push", &file_of("btrfs"), &tag_of(&registry), "--templates=pool.yaml"]).unwrap();
    };
    push(&registry, "btrfs");
    let host = world.host();
    let claim = world.claim("data");
    claim.refused("cannot read");
    push_with(&first);
    claim.bound();
    // As `run --offline` reads it, where no boot service has made a copy.
    let config = fs::read(world.config_file()).unwrap();
    let offline = Config::parse_with(&config, &world.config_file(), Some(&world.folder.join("none"))).unwrap();
    assert_eq!(offline.backends[0].unread, None);
    assert_eq!(Vec::from_iter(offline.template_files.into_keys()), [Path::new(&world.name).join("pool.yaml")]);

    push_with(&second);
    eventually("the host has both versions", || host.daemon.log().matches("loaded a plugin").count() == 2);
    push_with(&third);
    wait_for_log(&host, "read it, and then pin that. The last good version keeps serving");
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    assert_eq!(names(&pool.join(&claim.volume)), ["limit", "size"]);
    claim.reclaim();
    drop(host);

    // Its pin allows this text, but this version did not come with it.
    let home = world.folder.join("cache/pulled-v1").join(&world.name);
    let link = names(&home).into_iter().find(|name| name.starts_with("current-")).unwrap();
    fs::write(home.join(link).join("pool.yaml"), &first).unwrap();
    let config = Config::parse(&fs::read(world.config_file()).unwrap(), &world.config_file()).unwrap();
    assert!(config.backends[0].unread.as_ref().unwrap().without_line().contains("has changed since it was pulled"));
}

#[test]
fn a_cache_of_the_first_layout_still_serves() {
    let mut world = World::new("local");
    let fixtures = repository().join("tests/fixtures");
    let (home, manifest) =
        (world.folder.join("cache/pulled-v1").join(&world.name), fixtures.join("artifact-v1/manifest.json"));
    let digest = sha256(fs::read(&manifest).unwrap());
    fs::create_dir_all(home.join(&digest)).unwrap();
    fs::copy(manifest, home.join(&digest).join("manifest.json")).unwrap();
    fs::copy(fixtures.join("artifact-v1/extra.yaml"), home.join(&digest).join("extra.yaml")).unwrap();
    fs::copy(fixtures.join("release-0.1.0/plugins/local.wasm"), home.join(&digest).join("plugin.wasm")).unwrap();
    let link = fs::read_to_string(fixtures.join("artifact-v1/link")).unwrap();
    std::os::unix::fs::symlink(&digest, home.join(link.trim())).unwrap();
    run(std::process::Command::new("chmod").arg("700").arg(home.parent().unwrap())).unwrap();
    world.config["runtime"] = json!({ "cache": world.folder.join("cache") });
    let key = fs::read_to_string(fixtures.join("artifact-v1/cosign.pub")).unwrap();
    world.configure(json!({ "plugin": format!("oci://127.0.0.1:1/local@sha256:{digest}"), "signedBy": key }));
    world.class(json!({}));
    let _host = world.host();
    world.round_trip();
}
