//! The `commands` grant, with coreutils for a tool. A guest has btrfs and devices.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually};

use crate::conformance::{assert_keeps_every_rule, plugin_test};
use crate::world::*;

/// The world's root is the state folder. The pool is there while its file `id` is.
pub fn pooled(plugin: &str, class: Value, templates: Value) -> (World, PathBuf) {
    let mut world = World::new(plugin);
    let pool = world.folder.join("pool");
    fs::create_dir(&pool).unwrap();
    fs::write(pool.join("id"), "first").unwrap();
    let run = json!({
        "create": { "effect": "create", "argv": ["mkdir", "{path}"] },
        "limit": { "effect": "grow", "argv": ["ln", "-sfn", "{bytes}", "{path}/size"] },
        "destroy": { "effect": "destroy", "argv": ["rm", "-r", "{path}"] },
    });
    world.root = world.folder.join("made/for/us");
    let commands = json!({
        "state": world.root,
        "directory": pool.join("{volume}"),
        "roundTo": "4Ki",
        "store": ["cat", pool.join("id")],
        "probe": { "argv": ["stat", "{path}"], "absent": "No such file" },
        "run": merged(run, templates),
    });
    world.configure(json!({ "grants": { "dirs": null, "commands": commands } }));
    world.class(class);
    (world, pool)
}

#[test]
fn a_volume_is_made_grown_and_destroyed_by_the_operators_commands() {
    let (world, pool) = pooled("btrfs", json!({}), json!({}));
    let host = world.host();
    let claim = world.claim("data");
    let path = pool.join(&claim.volume);
    assert_eq!(claim.bound()["spec"]["local"]["path"], json!(path));
    assert_eq!(world.mark(&claim)["made"]["pool"], "first");
    claim.resize("1073741825");
    claim.wait_for_capacity("1073741825");
    assert_eq!(fs::read_link(path.join("size")).unwrap(), PathBuf::from("1073745920"));
    claim.reclaim();
    world.wait_until_clean();
    assert_eq!(names(&pool), ["id"]);
    assert!(host.daemon.log().contains(r#"call="commands.run" command="destroy" outcome="ok""#));
    // The pool has no quotas, which a volume that is small enough to fill would show.
    let config = world.config_file();
    assert_keeps_every_rule(&plugin_test("btrfs", &["--size=1Gi", "--config", config.to_str().unwrap()]).unwrap());
    assert_eq!(names(&pool), ["id"]);
}

#[test]
fn absence_counts_only_in_the_volumes_own_pool_and_only_in_the_probes_own_words() {
    let (mut world, pool) = pooled("btrfs", json!({}), json!({}));
    let _host = world.host();
    let claim = world.claim("data");
    claim.bound();
    let away = world.folder.join("away");
    fs::rename(&pool, &away).unwrap();
    claim.delete();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "the pool is not there");
    fs::create_dir(&pool).unwrap();
    fs::write(pool.join("id"), "second").unwrap();
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "lies in pool first");
    let probe = |argv: Value| json!({ "grants": { "commands": { "probe": { "argv": argv } } } });
    world.configure(probe(json!(["false", "{path}"])));
    wait_for_pv_warning(&claim.volume, "VolumeFailedDelete", "cannot tell whether");
    fs::remove_dir_all(&pool).unwrap();
    fs::rename(&away, &pool).unwrap();
    assert!(claim.has_our_finalizer() && pool.join(&claim.volume).exists());

    world.configure(probe(json!(["stat", "{path}"])));
    claim.wait_until_pv_is_gone();
    assert_eq!(names(&pool), ["id"]);
}

#[test]
fn what_is_not_ours_is_never_adopted_and_what_is_gone_is_never_made_again() {
    let (world, pool) = pooled("btrfs", json!({}), json!({}));
    let [taken, lost] = ["taken", "lost"].map(|name| world.claim(name));
    fs::create_dir(pool.join(&taken.volume)).unwrap();
    let _host = world.host();
    taken.refused("exists, and is not ours");
    taken.delete();
    lost.bound();
    fs::remove_dir_all(pool.join(&lost.volume)).unwrap();
    wait_for_pv_warning(&lost.volume, "VolumeUnhealthy", "is gone");
    lost.reclaim();
    world.wait_until_clean();
    assert_eq!(names(&pool), ["id", &taken.volume]);
}

#[test]
fn a_failed_provision_is_undone_and_kept_data_is_an_orphan() {
    let (mut world, pool) = pooled("btrfs", json!({ "parameters": { "claimParameters": "compression" } }), json!({}));
    world.configure(json!({ "keepData": true }));
    let _host = world.host();
    let failing = world.claim_setting("failing", "compression", "zstd");
    failing.refused("unknown command \"compress\"");
    failing.delete();
    let kept = world.claim("kept");
    kept.bound();
    kept.reclaim();
    eventually("only it is left", || names(&pool) == ["id", &kept.volume] && world.mark(&kept)["state"] == "kept");
    assert_eq!(items(world.on_node("orphans -o json", ""))[0]["place"], json!(pool.join(&kept.volume)));
    world.on_node(&format!("orphans purge {} --yes", kept.volume), "").unwrap();
    assert_eq!(names(&pool), ["id"]);
    world.wait_until_clean();
}

#[test]
fn a_plugin_gets_no_more_of_a_command_than_its_template() {
    let read = |argv: Value, values: Value| json!({ "effect": "read", "argv": argv, "values": values });
    let pids = PLANE.file("templates.pids");
    let hang = format!("sleep 1000 & echo $! >>{}; wait", pids.display());
    let templates = json!({
        "echo": read(json!(["printf", "[%s]", "{any}", "{volume}"]), json!({ "any": { "pattern": "(?s).*" } })),
        "count": read(json!(["echo", "{n}"]), json!({ "n": "number" })),
        "env": read(json!(["env"]), json!({})),
        "flood": read(json!(["seq", "3000000"]), json!({})),
        "hang": read(json!(["sh", "-c", hang]), json!({})),
    });
    let (mut world, _) = pooled("wayward", json!({ "parameters": { "claimParameters": "act,with" } }), templates);
    world.configure(json!({ "limits": { "timeout": "5s" } }));
    let _host = world.host();
    let cases = [
        ("echo", "any=$(id);{volume}*", "[$(id);{volume}*][pvc-"),
        ("echo", "any=--help", "no `-` at its start"),
        ("echo", "any=a b", "must be one word"),
        ("echo", "any=a\nb", "must be one word"),
        ("echo", "any=../other", "and no `..`"),
        ("echo", "volume=pvc-other", "unknown value \"volume\""),
        ("echo", "", "any has no value"),
        ("count", "n=1x", "must match [0-9]+"),
        ("env", "", "75 bytes: LC_ALL=C PATH=/usr/local/sbin:"),
        ("flood", "", "65536 bytes"),
        ("destroy", "", "only in delete, not in provision"),
        ("reboot", "", "unknown command"),
        ("hang", "", "deadline"),
    ];
    for (index, (command, with, words)) in cases.into_iter().enumerate() {
        let annotations = json!({ "wharfinger.dev/act": format!("run-{command}"), "wharfinger.dev/with": with });
        let claim = world.claim_with(&format!("c{index}"), json!({ "metadata": { "annotations": annotations } }));
        claim.refused(words);
        claim.delete();
    }
    let is_sleeping = |child: &str| {
        fs::read_to_string(format!("/proc/{child}/status")).is_ok_and(|status| status.contains("sleeping"))
    };
    eventually("its children are dead", || !fs::read_to_string(&pids).unwrap().lines().any(is_sleeping));
}

#[test]
fn a_clone_needs_a_template_for_it_and_a_plugin_that_runs_that() {
    let (mut world, pool) = pooled("btrfs", json!({}), json!({}));
    let _host = world.host();
    let source = world.claim("source");
    source.bound();
    fs::write(pool.join(&source.volume).join("data"), "precious").unwrap();
    let clone = world.clone_of(&source, "clone", json!({}));
    clone.refused("a command that uses {origin}");

    let copy = json!({ "effect": "create", "argv": ["cp", "-a", pool.join("{origin}"), "{path}"] });
    let ignored = json!({ "clone": { "effect": "create", "argv": ["mkdir", "{path}"] }, "unused": copy });
    world.configure(json!({ "grants": { "commands": { "run": ignored } } }));
    clone.refused("made no copy");
    world.configure(json!({ "grants": { "commands": { "run": { "clone": copy } } } }));
    clone.bound();
    assert_eq!(fs::read_to_string(pool.join(&clone.volume).join("data")).unwrap(), "precious");
}

#[test]
fn a_command_that_fails_gives_away_none_of_its_arguments() {
    const KEY: &str = "canary0key0canary";
    let read = |script: &str| json!({ "effect": "read", "argv": ["sh", "-c", script, format!("--key={KEY}")] });
    let templates = json!({
        "silent": read("exit 3"),
        "echo": read("echo bad option $0, or ${0#*=} >&2; exit 4"),
        "encode": read("echo $0 | tr a-z A-Z >&2; ls /nonexistent"),
        "hang": read("sleep 1000"),
    });
    let (mut world, pool) = pooled("wayward", json!({ "parameters": { "claimParameters": "act" } }), templates);
    world.configure(json!({ "limits": { "timeout": "5s" } }));
    let flags = ["--log-level=trace"];
    let host = Host::start(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &flags).unwrap();
    let assert_hides_key = |message: &str| assert!(!message.to_lowercase().contains("canary"), "{message}");
    for (command, words) in [
        ("silent", "command `silent` ended with exit status: 3"),
        ("echo", "command `echo` ended with exit status: 4"),
        ("encode", "command `encode` ended with exit status: 2 (No such file or directory)"),
        ("hang", "deadline"),
    ] {
        let claim = world.claim_setting(command, "act", &format!("run-{command}"));
        let message = claim.refused("");
        assert_hides_key(&message);
        assert!(message.contains(words), "{message}");
        claim.delete();
    }
    // The host's own commands are no different.
    world.configure(json!({ "grants": { "commands": { "store": ["cat", pool.join(KEY)] } } }));
    host.wait_until_it_reports("command `store`").unwrap();
    assert_hides_key(&world.claim("data").refused("the pool is not there"));
    assert_hides_key(&host.http("/readyz").unwrap());
    let log = host.daemon.log();
    assert!(log.contains("cat: *** No such file"), "the log lacks what the command said");
    log.lines().for_each(assert_hides_key);
}

#[test]
fn a_command_gets_its_credential_in_no_argument_and_a_plugin_gets_what_it_said_without_that() {
    let script = "echo $KEY $(cat $1); echo no room for $KEY >&2; exit 7";
    let told = json!({ "effect": "read", "argv": ["sh", "-c", script, "sh", "{keyFile}"] });
    let templates = json!({ "shown": merged(told.clone(), json!({ "showOutput": true })), "hidden": told });
    let (mut world, _) = pooled("wayward", json!({ "parameters": { "claimParameters": "act" } }), templates);
    fs::write(world.folder.join("key"), "canary0key\n").unwrap();
    let credential = json!({ "file": "key", "env": { "KEY": "token" }, "files": { "keyFile": "token" } });
    world.configure(json!({ "grants": { "commands": { "credential": credential } } }));
    let host =
        Host::start(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &["--log-level=trace"]).unwrap();
    let seen = |name: &str| {
        let said = world.claim_setting(name, "act", &format!("attempt-{name}")).refused("status 7");
        said.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert!(seen("shown").contains("status 7: | *** *** | no room for *** |"));
    assert!(seen("hidden").contains("status 7: | | | command `hidden` ended"));
    assert!(!host.daemon.log().contains("canary"));
}

#[test]
fn a_late_command_is_asked_to_end_then_killed_and_cleaned_up_after_even_if_its_host_dies() {
    let (mut world, pool) = pooled("btrfs", json!({}), json!({}));
    let log = world.folder.join("log");
    let note = |word: &str| format!("echo {word} >>{}", log.display());
    let script = format!(
        "trap '{}' TERM; {}; while [ ! -e {}/go ]; do sleep 0.1 || :; done; mkdir $1",
        note("asked"),
        note("begun"),
        pool.display()
    );
    let create = json!({
        "argv": ["sh", "-c", script, "sh", "{path}"],
        "timeout": "1s",
        "cleanup": { "argv": ["sh", "-c", note("cleaned"), "{volume}"] },
    });
    world.configure(json!({ "grants": { "commands": { "run": { "create": create } } } }));
    let host = world.host();
    let claim = world.claim("data");
    claim.refused("was stopped at its deadline");
    let lines = || fs::read_to_string(&log).unwrap();
    eventually("it is tried again", || lines().starts_with("begun\nasked\ncleaned\nbegun\n"));

    eventually("one is under way", || lines().ends_with("begun\n") && !world.mark(&claim)["started"].is_null());
    drop(host);
    fs::write(pool.join("go"), "").unwrap();
    let host = world.host();
    claim.bound();
    assert!(lines().ends_with("cleaned\n") && world.mark(&claim)["started"].is_null(), "{}", lines());
    assert!(host.daemon.log().contains(r#"call="host" command="create.cleanup" outcome="ok""#));
}

#[test]
fn a_clone_may_take_longer_than_a_plugins_call_and_ends_with_its_claim() {
    let (mut world, pool) = pooled("btrfs", json!({ "parameters": { "compression": "lzo" } }), json!({}));
    let script = "echo $$ >$2.pid; while [ ! -e $2.go ]; do sleep 0.1; done; cp -a $1 $2; rm $2.pid $2.go";
    let run = json!({
        "clone": { "effect": "create", "argv": ["sh", "-c", script, "sh", pool.join("{origin}"), "{path}"], "timeout": "1h" },
        "compress": { "effect": "create", "argv": ["true", "{path}", "{algorithm}"], "values": { "algorithm": "word" } },
    });
    world.configure(json!({ "limits": { "timeout": "3s" }, "grants": { "commands": { "run": run } } }));
    let host = world.host();
    let source = world.claim("source");
    source.bound();
    let [slow, dropped] = ["slow", "dropped"].map(|name| world.clone_of(&source, name, json!({})));
    let pid_of = |claim: &Claim| fs::read_to_string(pool.join(format!("{}.pid", claim.volume))).unwrap_or_default();
    eventually("both are under way", || pid_of(&slow).ends_with('\n') && pid_of(&dropped).ends_with('\n'));
    let (first_pid, started) = (pid_of(&slow), std::time::Instant::now());
    dropped.delete();
    eventually("its copy has ended", || !PathBuf::from("/proc").join(pid_of(&dropped).trim()).exists());
    eventually("a call's deadline has passed", || started.elapsed().as_secs() > 3);
    assert_eq!(pid_of(&slow), first_pid);
    fs::write(pool.join(format!("{}.go", slow.volume)), "").unwrap();
    slow.bound();
    assert_eq!(slow.events("ProvisioningFailed"), [Value::Null; 0]);
    assert!(host.daemon.log().contains(r#"command="compress" values="algorithm=lzo" outcome="ok""#));
}

#[test]
fn a_claim_goes_to_the_node_whose_plugin_tells_of_room_and_none_binds_on_too_little() {
    let room = |printed: &str| json!({ "room": { "effect": "read", "argv": ["echo", printed] } });
    let (world, _) = pooled("btrfs", json!({}), room("1000000000 68719476736"));
    let _small = world.host();
    let large = format!("{}-large", world.name);
    let commands = json!({ "state": world.folder.join("large"), "run": room("60000000000 68719476736") });
    let _large = world.host_on(&large, json!({ "grants": { "commands": commands } }));
    world.wait_for_hosts(2);
    assert!(world.claim("data").bound()["spec"]["nodeAffinity"].to_string().contains(&large));
    let huge = world.claim_with("huge", json!({ "spec": { "resources": { "requests": { "storage": "2Ti" } } } }));
    huge.refused("the volume needs 2Ti, and the store has");
}
