//! Snapshots by the operator's templates, with coreutils for a tool.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{built, eventually, run};

use super::rig::*;
use crate::conformance::{assert_keeps_those_of_snapshots_too, plugin_test};
use crate::templates::pooled;
use crate::world::*;

pub fn with_templates(plugin: &str) -> (World, PathBuf, Snapshots) {
    let (mut world, pool) = pooled(plugin, json!({}), json!({}));
    let [snapshot, origin] = ["{snapshot}", "{origin}"].map(|name| pool.join(name));
    let templates = json!({
        "snapshot": { "effect": "snapshot", "argv": ["cp", "-a", origin, snapshot] },
        "restore": { "effect": "restore", "argv": ["cp", "-a", snapshot, "{path}"] },
        "drop": { "effect": "destroySnapshot", "argv": ["rm", "-r", snapshot] },
    });
    let snapshots = json!({ "probe": { "argv": ["stat", snapshot], "absent": "No such file" } });
    change_grant(&mut world, json!({ "run": templates, "snapshots": snapshots }));
    make_driver(&mut world);
    let snapshots = Snapshots::with_class(&world, &world.provisioner());
    (world, pool, snapshots)
}

fn change_grant(world: &mut World, change: Value) {
    world.configure(json!({ "grants": { "commands": change } }));
}

fn data(pool: &Path, claim: &Claim) -> PathBuf {
    claim.bound();
    pool.join(&claim.volume).join("data")
}

/// Leaves a plugin that knows nothing of snapshots, as one that was built against WIT 1.0.0.
fn hide_the_export(world: &World) {
    let mut plugin = fs::read(world.plugin_file()).unwrap();
    let name = b"wharfinger:plugin/snapshots@1.1.0";
    let places: Vec<usize> = (0..plugin.len()).filter(|at| plugin[*at..].starts_with(name)).collect();
    assert!(!places.is_empty());
    // Under another name, the host does not find it.
    places.into_iter().for_each(|at| plugin[at] = b'x');
    fs::write(world.plugin_file(), plugin).unwrap();
}

#[test]
fn the_templates_are_run_by_the_plugin_or_else_by_the_host_and_plugin_test_tries_them() {
    for has_export in [true, false] {
        let (mut world, pool, snapshots) = with_templates("btrfs");
        if !has_export {
            hide_the_export(&world);
        }
        // It keeps the size before the last.
        change_grant(&mut world, json!({ "run": { "limit": { "argv": ["ln", "-sfnb", "{bytes}", "{path}/size"] } } }));
        let host = world.host();
        let source = world.claim("source");
        fs::write(data(&pool, &source), "precious").unwrap();
        let snapshot = snapshots.take(&source, "first");
        snapshot.ready();
        assert_eq!(host.daemon.log().contains(r#"call="commands.run" command="snapshot""#), has_export);
        source.reclaim();
        let restored = snapshot.restore(&world, "restored", sized("2Gi"));
        assert_eq!(fs::read_to_string(data(&pool, &restored)).unwrap(), "precious");
        assert_eq!(fs::read_link(pool.join(&restored.volume).join("size")).unwrap(), PathBuf::from("2147483648"));
        let before_provision = fs::read_link(pool.join(&restored.volume).join("size~")).unwrap();
        assert_eq!(before_provision == Path::new("2147483648"), !has_export);
        snapshot.delete();
        restored.reclaim();
        world.wait_until_clean();

        let mut test = Command::new(built("wharfinger"));
        let report = run(test
            .args(["plugin", "test", "--size=1Gi"])
            .arg(world.plugin_file())
            .arg("--config")
            .arg(world.config_file()))
        .unwrap();
        assert_keeps_those_of_snapshots_too(&report);
        assert_eq!(names(&pool), ["id"]);
    }
}

#[test]
fn long_restores_that_the_host_runs_take_turns_as_copies_do() {
    let (mut world, pool, snapshots) = with_templates("btrfs");
    hide_the_export(&world);
    let script = "while [ ! -e $3 ]; do sleep 0.1; done; cp -a $1 $2";
    let argv = json!(["sh", "-c", script, "sh", pool.join("{snapshot}"), "{path}", pool.join("go")]);
    change_grant(&mut world, json!({ "run": { "restore": { "argv": argv, "timeout": "10m" } } }));
    world.configure(json!({ "limits": { "concurrency": 4 } }));
    let _host = world.host();
    let source = world.claim("source");
    source.bound();
    let snapshot = snapshots.take(&source, "first");
    snapshot.ready();
    let restored = ["a", "b", "c"].map(|name| snapshot.restore(&world, name, json!({})));
    let waits = |claim: &&Claim| json!(claim.events("Provisioning")).to_string().contains("Waiting for other copies");
    eventually("two of them wait", || restored.iter().filter(waits).count() == 2);
    world.claim("plain").bound();
    fs::write(pool.join("go"), "").unwrap();
    for claim in restored {
        claim.bound();
    }
}

#[test]
fn plugin_test_finds_a_restore_that_brings_no_data_and_a_delete_that_leaves_some() {
    let (mut world, pool, _snapshots) = with_templates("btrfs");
    let config = world.config_file();
    change_grant(&mut world, json!({ "run": { "restore": { "argv": ["mkdir", "{path}"] } } }));
    assert_fails(
        plugin_test("btrfs", &["--size=1Gi", "--config", config.to_str().unwrap()]),
        "it lacks what the volume held",
    );
    change_grant(&mut world, json!({ "run": { "restore": { "argv": ["true", "{path}"] } } }));
    assert_fails(plugin_test("btrfs", &["--size=1Gi", "--config", config.to_str().unwrap()]), "nothing was restored");
    assert_eq!(names(&pool), ["id"]);
    let restore = json!(["cp", "-a", pool.join("{snapshot}"), "{path}"]);
    change_grant(
        &mut world,
        json!({ "run": { "restore": { "argv": restore }, "drop": { "argv": ["true", "{snapshot}"] } } }),
    );
    assert_fails(
        plugin_test("btrfs", &["--size=1Gi", "--config", config.to_str().unwrap()]),
        "the snapshot is still there",
    );
}

#[test]
fn a_deleted_volume_that_its_snapshots_need_stays_until_the_last_has_gone() {
    let (mut world, pool, snapshots) = with_templates("btrfs");
    change_grant(&mut world, json!({ "snapshots": { "needVolume": true } }));
    let _host = world.host();
    let source = world.claim("source");
    let file = data(&pool, &source);
    fs::write(&file, "precious").unwrap();
    let [first, second] = ["first", "second"].map(|name| snapshots.take(&source, name));
    first.ready();
    second.ready();
    source.reclaim();
    assert_eq!(items(world.on_node("orphans -o json", ""))[0]["reason"], "has snapshots");
    assert_fails(world.on_node(&format!("orphans purge {} --yes", source.volume), ""), "needs it");

    first.delete();
    let restored = second.restore(&world, "restored", json!({}));
    assert_eq!(fs::read_to_string(data(&pool, &restored)).unwrap(), "precious");
    restored.reclaim();
    assert!(file.exists());
    second.delete();
    eventually("the volume has gone too", || names(&pool) == ["id"]);
    world.wait_until_clean();
    let config = world.config_file();
    assert_keeps_those_of_snapshots_too(
        &plugin_test("btrfs", &["--size=1Gi", "--config", config.to_str().unwrap()]).unwrap(),
    );
}

#[test]
fn a_take_that_fails_halfway_is_removed_and_an_order_waits_for_the_pool() {
    let (mut world, pool, snapshots) = with_templates("btrfs");
    let take = |argv: Value| json!({ "run": { "snapshot": { "argv": argv } } });
    change_grant(&mut world, take(json!(["mkdir", pool.join("{snapshot}"), "/proc/absent/below"])));
    let _host = world.host();
    let source = world.claim("source");
    fs::write(data(&pool, &source), "precious").unwrap();
    let snapshot = snapshots.take(&source, "first");
    snapshot.fails("command `snapshot` ended with");
    assert!(snapshot.content()["status"]["creationTime"].is_null());
    change_grant(&mut world, take(json!(["cp", "-a", pool.join("{origin}"), pool.join("{snapshot}")])));
    snapshot.ready();
    // Into what the failed try left, `cp` would have put it one level down.
    assert!(pool.join(snapshot.stored_name()).join("data").exists());

    let away = world.folder.join("away");
    fs::rename(&pool, &away).unwrap();
    snapshot.order_deletion();
    wait_for_warning("default", &format!("involvedObject.name={}", snapshot.content), "the pool is not there");
    fs::rename(&away, &pool).unwrap();
    eventually("it is gone", || snapshot.get().is_null());
    assert_eq!(names(&pool), ["id", &source.volume]);
}

#[test]
fn a_grant_with_no_templates_for_snapshots_says_what_to_add() {
    let (mut world, _pool) = pooled("btrfs", json!({}), json!({}));
    make_driver(&mut world);
    let snapshots = Snapshots::with_class(&world, &world.provisioner());
    let _host = world.host();
    let source = world.claim("source");
    source.bound();
    snapshots.take(&source, "first").fails("add `snapshots` and its templates");
}

#[test]
fn no_other_template_runs_for_a_snapshot_and_the_host_does_not_guess_among_several() {
    for (has_export, words) in [(true, "may run snapshot only in delete"), (false, "several templates with the effect")]
    {
        let (mut world, pool, snapshots) = with_templates("btrfs");
        let take = json!({ "effect": "snapshot", "argv": ["mkdir", pool.join("{snapshot}")] });
        let harm = json!({ "effect": "destroy", "argv": ["rm", "-r", "{path}"] });
        change_grant(&mut world, json!({ "run": { "snapshot": harm, "first": take, "second": take } }));
        if !has_export {
            hide_the_export(&world);
        }
        let _host = world.host();
        let source = world.claim("source");
        fs::write(data(&pool, &source), "precious").unwrap();
        snapshots.take(&source, "first").fails(words);
        assert_eq!(names(&pool), ["id", &source.volume]);
        assert_eq!(fs::read_to_string(data(&pool, &source)).unwrap(), "precious");
    }
}
