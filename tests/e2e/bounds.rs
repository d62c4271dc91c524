//! No plugin and no config takes the host past its limits.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use wharfinger_tests::{Host, built, eventually, wait_for, write_atomically};

use crate::csi::rig::forwarding;
use crate::world::*;

/// In MiB.
const CHART_LIMIT: u64 = 512;

fn plugin(name: &str) -> Vec<u8> {
    fs::read(built(&format!("plugins/{name}.wasm"))).unwrap()
}

/// One more backend, with a plugin file, a root and a class of its own. Returns what a claim needs to be of that class.
fn add_backend(world: &mut World, suffix: &str, plugin: &[u8], parameters: Value) -> Value {
    let (name, root) = (format!("{}-{suffix}", world.name), world.folder.join(suffix));
    fs::create_dir(&root).unwrap();
    fs::write(world.folder.join(format!("plugins/{name}.wasm")), plugin).unwrap();
    world.config["backends"][&name] = json!({ "grants": { "dirs": { "root": root } } });
    world.configure(json!({}));
    let provisioner = format!("{name}.wharfinger.dev");
    world.class(json!({ "metadata": { "name": name }, "provisioner": provisioner, "parameters": parameters }));
    json!({ "spec": { "storageClassName": name } })
}

/// With a cache of its own.
fn set_runtime(world: &mut World, keys: Value) {
    world.config["runtime"] = merged(json!({ "cache": world.folder.join("cache") }), keys);
    world.configure(json!({}));
}

#[track_caller]
fn assert_within_the_limit(host: &Host) {
    let peak = host.peak_memory().unwrap();
    println!("the host's peak: {peak} MiB");
    assert!(peak < CHART_LIMIT, "the host took {peak} MiB");
}

fn compiles(host: &Host) -> usize {
    host.daemon.log().matches("compiling a plugin").count()
}

#[test]
fn calls_wait_for_memory_and_all_their_claims_bind() {
    let world = World::new("wayward");
    world.class(json!({ "parameters": { "act": "hold-memory" } }));
    let claims: Vec<Claim> = (0..40).map(|n| world.claim(&format!("c{n}"))).collect();
    let host = world.host();
    claims.iter().for_each(|claim| drop(claim.bound()));
    assert_within_the_limit(&host);
    assert!(!host.daemon.log().contains("failed in provision"), "a wait for memory is no failure");
}

#[test]
fn plugins_that_hog_memory_hold_up_no_other_backend() {
    let mut world = World::new("local");
    for backend in 0..10 {
        let class =
            add_backend(&mut world, &format!("hog{backend}"), &plugin("wayward"), json!({ "act": "hog-memory" }));
        for n in 0..3 {
            world.claim_with(&format!("hog{backend}-{n}"), class.clone());
        }
    }
    for backend in world.config["backends"].as_object_mut().unwrap().values_mut() {
        backend["limits"] = json!({ "timeout": "1h" });
    }
    world.configure(json!({}));
    let host = world.host();
    eventually("the hogs have all that they can get", || host.peak_memory().unwrap() > 300);
    world.round_trip();
    assert!(!host.daemon.log().contains("past its deadline"), "the hogs still hold it");
    assert_within_the_limit(&host);
}

#[test]
fn copies_of_a_drivers_answer_count_as_the_plugins_memory() {
    let (mut world, _driver) = forwarding(json!({ "parameters": { "act": "hoard-sources" } }));
    world.install("wayward");
    world.configure(json!({ "scope": "cluster" }));
    let _host = world.host();
    world.claim("data").refused("more than 64Mi of memory");
}

#[test]
fn a_trap_costs_no_copy_of_a_long_function_name() {
    let name = "n".repeat(8 << 20);
    let text = format!(
        r#"(component
            (core module $m (func $f (@name "{name}") (export "f") call $f) (start $f))
            (core instance $i (instantiate $m))
            (func $f (canon lift (core func $i "f")))
            (instance $backend (export "describe" (func $f)) (export "provision" (func $f)) (export "delete" (func $f)))
            (export "wharfinger:plugin/backend@1.0.0" (instance $backend)))"#
    );
    let world = World::new("local");
    fs::write(world.plugin_file(), wat::parse_str(text).unwrap()).unwrap();
    let host = world.host();
    wait_for_log(&host, "call stack exhausted");
    let peak = host.peak_memory().unwrap();
    assert!(peak < 20 * 8, "the host took {peak} MiB, as a backtrace of 20 frames would");
}

#[test]
fn a_plugin_that_is_costly_to_compile_or_to_instantiate_is_stopped_alone() {
    // wasmtime fills in what lies between two bytes of data.
    let sparse = r#"(core module (memory 256) (data (i32.const 0) "a") (data (i32.const 16000000) "z"))"#.repeat(40);
    let globals = "(global (mut i32) (i32.const 0))".repeat(10_000);
    let crowded = format!("(core module {globals}) {}", "(core instance (instantiate 0))".repeat(200));
    let component = |text: &str| wat::parse_str(format!("(component {text})")).unwrap();
    let mut world = World::new("local");
    let cases = [
        (add_backend(&mut world, "sparse", &component(&sparse), json!({})), "of memory: make it smaller"),
        (add_backend(&mut world, "crowded", &component(&crowded), json!({})), "in each call, and the most is 32Mi"),
    ];
    let host = world.host();
    for (index, (class, words)) in cases.into_iter().enumerate() {
        world.claim_with(&format!("c{index}"), class).refused(words);
    }
    world.round_trip();
    assert_within_the_limit(&host);
}

#[test]
fn a_compile_ends_at_its_time_limit_and_is_not_repeated_for_a_second_backend() {
    let mut world = World::new("python");
    world.class(json!({}));
    let second = add_backend(&mut world, "second", &plugin("python"), json!({}));
    set_runtime(&mut world, json!({ "compileTime": "1s" }));
    let host = world.host();
    world.claim("first").refused("more than 1s of CPU");
    world.claim_with("second", second).refused("more than 1s of CPU");
    assert_eq!(compiles(&host), 1);
}

#[test]
fn the_compiler_has_no_privilege_and_ends_with_the_host() {
    let mut world = World::new("python");
    set_runtime(&mut world, json!({}));
    let host = world.host();
    let status = |process: &PathBuf| fs::read_to_string(process.join("status")).unwrap_or_default();
    let marks = [&format!("PPid:\t{}\n", host.daemon.id()), "Name:\texe\n", "NoNewPrivs:\t1", "Seccomp:\t2"];
    let compiler = wait_for("a confined child runs", || {
        let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        processes.find(|process| marks.iter().all(|mark| status(process).contains(mark)))
    });
    let compiler = compiler.unwrap();
    eventually("it is neither root nor has a capability", || {
        status(&compiler).contains("CapPrm:\t0000000000000000") && !status(&compiler).contains("Uid:\t0\t")
    });

    drop(host);
    eventually("the compiler is gone", || !status(&compiler).contains("VmRSS"));
}

#[test]
fn a_digest_is_compiled_once_unless_its_cache_entry_is_damaged() {
    let mut world = World::new("local");
    add_backend(&mut world, "second", &plugin("local"), json!({}));
    set_runtime(&mut world, json!({}));
    let compiles_at_start = || {
        let host = world.host();
        eventually("both have their plugin", || host.daemon.log().matches("loaded a plugin").count() == 2);
        world.round_trip();
        compiles(&host)
    };
    assert_eq!([compiles_at_start(), compiles_at_start()], [1, 0]);

    let folder = world.folder.join("cache/compiled");
    let entry = folder.join(&names(&folder)[0]);
    let sound = fs::read(&entry).unwrap();
    let mut damaged = sound.clone();
    damaged[sound.len() / 4] ^= 1;
    fs::write(&entry, damaged).unwrap();
    assert_eq!(compiles_at_start(), 1);
    assert!(fs::read(&entry).unwrap() == sound);

    // What is loaded no longer depends on the entry.
    let host = world.host();
    world.round_trip();
    fs::write(&entry, "").unwrap();
    world.round_trip();
    assert_eq!(compiles(&host), 0);
}

#[test]
fn a_host_that_cannot_write_its_cache_warns_and_serves() {
    let mut world = World::new("local");
    let below_a_file = world.config_file().join("cache");
    set_runtime(&mut world, json!({ "cache": below_a_file }));
    let host = world.host();
    world.round_trip();
    wait_for_log(&host, "there is no cache, so each start compiles this plugin");
}

#[test]
fn a_config_that_would_grow_large_is_refused_at_a_reload() {
    let (world, host) = World::running("local", json!({}));
    host.wait_until_it_reports("serving").unwrap();
    let backends: String = (0..64).map(|n| format!("b{n}: {{}}, ")).collect();
    let config = format!("x-a: &a {}\nplugins: [{}]\nbackends: {{ {backends} }}", "p".repeat(3000), "*a,".repeat(4000));
    write_atomically(&world.config_file(), config).unwrap();
    eventually("it has read the file", || {
        ["reloaded the config", "The last good config"].iter().any(|words| host.daemon.log().contains(words))
    });
    assert_within_the_limit(&host);
    wait_for_log(&host, "with its aliases written out");
    world.round_trip();
}

#[test]
fn no_log_line_is_longer_than_8_kib() {
    let mut world = World::new("local");
    world.configure(json!({ "plugin": "x".repeat(100_000) }));
    for format in ["--log-format=text", "--log-format=json"] {
        let host = Host::start(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &[format]).unwrap();
        wait_for_log(&host, "cannot load");
        let longest = host.daemon.log().lines().map(str::len).max().unwrap();
        assert!(longest <= 8192, "a line has {longest} bytes");
    }
}

#[test]
fn a_plugin_cannot_serve_a_directory_to_a_block_claim() {
    let world = World::new("wayward");
    let (mut bytes, text) = (plugin("wayward"), b"volume mode: F");
    let start = bytes.windows(text.len()).position(|window| window == text).unwrap();
    bytes[start + text.len() - 1] = b'B';
    fs::write(world.plugin_file(), bytes).unwrap();
    world.class(json!({}));
    let _host = world.host();
    let claim = world.claim_with("data", json!({ "spec": { "volumeMode": "Block" } }));
    claim.refused("may not serve a directory to a Block claim");
    claim.delete();
    world.wait_until_clean();
}
