//! A host that cannot serve says so, and one that has missed something catches up.

use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::{Host, Revisions, built, eventually, in_own_process, run};

use crate::world::*;

/// What `wharfinger status` says of the world's backend on a node. Null if it says nothing.
pub fn status_row(world: &World, node: &str) -> Value {
    let mut status = Command::new(built("wharfinger"));
    status.args(["status", "-o", "json"]).env("KUBECONFIG", PLANE.admin_kubeconfig());
    let rows = items(run(&mut status).map_err(|error| error.to_string()));
    rows.into_iter().find(|row| row["node"] == node && row["backend"] == world.name).unwrap_or_default()
}

#[track_caller]
pub fn wait_for_status(world: &World, node: &str, words: &str) {
    eventually(&format!("`status` says {words:?}"), || {
        status_row(world, node)["health"].as_str().is_some_and(|health| health.contains(words))
    });
}

pub fn is_ready(world: &World, host: &Host) -> bool {
    sample(&host.http("/metrics").unwrap(), "backend_ready", &[&world.name]) == Some(1.0)
}

/// Takes the host's watch of claims far beyond the revision of any backup.
fn let_time_pass(world: &World) {
    PLANE.advance_past(PLANE.revision().unwrap() + 1000).unwrap();
    world.round_trip();
}

#[test]
fn a_host_that_runs_through_a_restore_of_etcd_lists_again() {
    in_own_process(|| {
        let (world, host) = World::running("local", json!({}));
        let bystander = world.claim_with_data("bystander");
        let backup = PLANE.back_up().unwrap();
        let_time_pass(&world);
        let ahead = PLANE.revision().unwrap();

        PLANE.restore(&backup, Revisions::GoBack).unwrap();

        world.claim("after").bound();
        assert!(PLANE.revision().unwrap() < ahead && world.has_data(&bystander));
        let metrics = host.http("/metrics").unwrap();
        let relists = metrics.lines().find_map(|line| line.strip_prefix("wharfinger_relists_total "));
        assert_ne!(relists.unwrap(), "0");
    });
}

#[test]
fn a_restore_is_noticed_though_the_revision_has_passed_the_watches_since() {
    in_own_process(|| {
        let (world, host) = World::running("local", json!({}));
        host.wait_until_it_reports("serving").unwrap();
        let backup = PLANE.back_up().unwrap();
        let_time_pass(&world);
        host.daemon.signal(Signal::STOP).unwrap();
        let stopped = Instant::now();
        let ahead = PLANE.revision().unwrap();
        PLANE.restore(&backup, Revisions::GoBack).unwrap();
        let missed = world.claim("missed");
        eventually("the claim waits for a host", || !missed.events("ExternalProvisioning").is_empty());
        PLANE.advance_past(ahead + 100).unwrap();
        // Its watches last 4 s, and may end 5 s late. If it woke in that span, only its Lease could tell it.
        eventually("the host's watches are overdue", || stopped.elapsed() > Duration::from_secs(10));

        host.daemon.signal(Signal::CONT).unwrap();

        missed.bound();
    });
}

#[test]
fn a_host_says_so_while_the_api_server_has_not_heard_of_the_restore() {
    in_own_process(|| {
        let (world, host) = World::running("local", json!({}));
        wait_for_status(&world, &world.name, "serving");
        let backup = PLANE.back_up().unwrap();
        let_time_pass(&world);
        // As with any backup that is older than a renewal. Else the API server's watch of Leases may go on working.
        let later = json!({ "metadata": { "annotations": { "example.com/later": "" } } });
        API.patch(LEASES, &world.lease_of(&world.name), &later).unwrap();

        PLANE.restore_etcd_alone(&backup).unwrap();

        host.wait_until_it_reports("restart the API server").unwrap();
        assert!(!is_ready(&world, &host));
        PLANE.restore(&backup, Revisions::Bumped).unwrap();
        world.claim("after").bound();
        eventually("the host is ready", || is_ready(&world, &host));
    });
}

#[test]
fn a_host_whose_lease_has_gone_back_lists_again() {
    let (world, host) = World::running("local", json!({}));
    wait_for_status(&world, &world.name, "serving");

    // As when etcd goes back to before the host started.
    API.delete(LEASES, &world.lease_of(&world.name)).unwrap();

    wait_for_log(&host, "is older than it last wrote");
    world.round_trip();
}

#[test]
fn a_deaf_host_says_so_and_new_claims_go_elsewhere() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let (deaf, (_sound, sound_root)) = (world.host_via(&proxy.kubeconfig), world.host_with_own_root("sound"));
    world.wait_for_hosts(2);
    wait_for_status(&world, &world.name, "serving");

    proxy.refuse("GET /api/v1/persistentvolumeclaims?", 500, usize::MAX);
    proxy.silence_watches();

    deaf.wait_until_it_reports("503").unwrap();
    wait_for_status(&world, &world.name, "out of touch with the API server");
    assert!(!is_ready(&world, &deaf) && deaf.http("/healthz").unwrap().contains("200 OK"));
    let claims: Vec<Claim> = (0..10).map(|index| world.claim(&format!("c{index}"))).collect();
    claims.iter().for_each(|claim| drop(claim.bound()));
    assert_eq!(names(&sound_root).len(), 10);

    proxy.stop_refusing();

    wait_for_status(&world, &world.name, "serving");
    world.claim_setting("back", "node", &world.name).bound();
}

/// With a backend of cluster scope.
fn shared_world() -> World {
    let world = World::shared();
    world.class(json!({}));
    world
}

#[test]
fn a_deaf_leader_hands_its_backend_over() {
    let world = shared_world();
    let proxy = world.proxy();
    let deaf = world.host_via(&proxy.kubeconfig);
    deaf.wait_until_it_reports("serving").unwrap();
    let second = world.host_on("second", json!({}));
    second.wait_until_it_reports("standing by").unwrap();

    proxy.refuse("GET /api/v1/persistentvolumeclaims?", 403, usize::MAX);

    second.wait_until_it_reports("serving").unwrap();
    world.claim("data").bound();
}

/// The peer may have data for the claim that it has yet to tell of.
fn check_claims_wait_for_a_peer(world: &World, disturb: impl FnOnce(Host) -> Host, host: Host) {
    let (peer, _) = world.host_with_own_root("peer");
    world.wait_for_hosts(2);
    world.claim_setting("before", "node", &world.name).bound();
    peer.daemon.signal(Signal::STOP).unwrap();

    let host = disturb(host);

    host.wait_until_it_reports("waiting to hear from node peer").unwrap();
    let claim = world.claim_setting("after", "node", &world.name);
    eventually("the claim has been looked at twice", || {
        let is_held = |line: &&str| line.contains(&claim.volume) && line.contains("waiting to hear from node peer");
        host.daemon.log().lines().filter(is_held).count() > 1
    });
    assert_eq!(world.mark(&claim), Value::Null);
    peer.daemon.signal(Signal::CONT).unwrap();
    claim.bound();
}

#[test]
fn after_a_broken_watch_no_claim_is_admitted_until_the_peers_have_renewed() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let host = Host::start(&proxy.kubeconfig, &world.config_file(), &world.name, &["--log-level=debug"]).unwrap();
    let cut_watches = |host| {
        proxy.expire_watches(&["storageclasses"]);
        host
    };
    check_claims_wait_for_a_peer(&world, cut_watches, host);
}

#[test]
fn a_host_that_finds_its_own_lease_at_its_start_waits_for_its_peers_too() {
    let world = World::new("local");
    world.class(json!({}));
    let start =
        || Host::start(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &["--log-level=debug"]).unwrap();
    let restart = |host| {
        drop(host);
        start()
    };
    check_claims_wait_for_a_peer(&world, restart, start());
}

#[test]
fn after_a_broken_watch_nothing_is_destroyed_until_the_clusters_id_has_been_read_again() {
    const READ_ID: &str = "GET /api/v1/namespaces/kube-system";
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let host = Host::start(&proxy.kubeconfig, &world.config_file(), &world.name, &["--log-level=debug"]).unwrap();
    let claim = world.claim_with_data("data");
    let reads = proxy.requests(READ_ID).len();
    proxy.stall(Some(READ_ID));
    proxy.expire_watches(&[]);
    eventually("the host asks for the id", || proxy.requests(READ_ID).len() > reads);

    claim.release();
    let is_held = |line: &&str| line.contains(&claim.volume) && line.contains("catching up");
    let looks = || host.daemon.log().lines().filter(is_held).count();
    let before = looks();
    eventually("the host has looked at it twice", || looks() > before + 1);
    assert!(world.has_data(&claim));
    proxy.stall(None);
    claim.wait_until_pv_is_gone();
}

#[test]
fn a_failed_read_after_a_broken_watch_makes_no_volume_unhealthy() {
    const READ_ID: &str = "GET /api/v1/namespaces/kube-system";
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let host = world.host_via(&proxy.kubeconfig);
    let bystander = world.claim_with_data("bystander");
    let doomed = world.claim_with_data("doomed");
    let reads = proxy.requests(READ_ID).len();
    proxy.refuse(READ_ID, 500, usize::MAX);
    proxy.expire_watches(&[]);
    eventually("the host asks for the id again and again", || proxy.requests(READ_ID).len() > reads + 1);

    doomed.delete();

    // Only a failure that lasts is told, and only to those who wait for the host.
    wait_for_pv_warning(&doomed.volume, "VolumeFailedDelete", "refused by the test");
    assert!(world.has_data(&doomed) && !is_ready(&world, &host));
    proxy.stop_refusing();
    doomed.wait_until_pv_is_gone();
    let warnings = format!("involvedObject.name={},type=Warning", bystander.volume);
    assert_eq!(API.list("/api/v1/namespaces/default/events", &warnings).unwrap(), [Value::Null; 0]);
    assert!(host.daemon.log().contains("cannot catch up yet"));
}

#[test]
fn a_host_ends_when_one_of_its_tasks_dies() {
    for task in ["watches", "supervisor", "advertiser"] {
        let world = World::new("local");
        let fault = format!("{task}:panic");
        let (kubeconfig, config) = (PLANE.host_kubeconfig(), world.config_file());
        let mut host = Host::start_with_faults(&kubeconfig, &config, &world.name, &[], Some(&fault)).unwrap();

        assert!(!host.daemon.exit_status().unwrap().success());

        assert!(host.daemon.log().contains(&format!("the host's {task} died")), "{}", host.daemon.log());
        world.wait_for_hosts(0);
    }
}

#[test]
fn probes_are_answered_past_400_silent_connections() {
    let world = World::new("local");
    let host = world.host();
    let sockets = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", host.daemon.id())).unwrap().flatten();
        let targets = files.filter_map(|file| std::fs::read_link(file.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    };

    let silent: Vec<TcpStream> = (0..400).map(|_| TcpStream::connect(host.address()).unwrap()).collect();

    assert!(host.http("/healthz").unwrap().contains("200 OK"));
    assert!(sockets() < 300);
    // It did not wait for them to time out: those that came just before it are still open.
    let is_open = |stream: &&TcpStream| {
        stream.set_nonblocking(true).unwrap();
        stream.peek(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    assert!(silent.iter().filter(is_open).count() > 128);
}

#[test]
fn a_host_whose_clock_differs_is_as_alive_as_any() {
    for time in ["2020-01-01T00:00:00.000000Z", "9999-12-31T23:59:59.000000Z"] {
        let world = World::new("local");
        world.class(json!({ "volumeBindingMode": "WaitForFirstConsumer" }));
        let (odd, odd_root) = world.host_with_own_root("odd");
        wait_for_status(&world, "odd", "serving");
        odd.daemon.signal(Signal::STOP).unwrap();
        API.patch(LEASES, &world.lease_of("odd"), &json!({ "spec": { "renewTime": time } })).unwrap();
        let selected = |node: &str| json!({ "metadata": { "annotations": { SELECTED: node } } });
        let claims: Vec<Claim> = (0..6).map(|index| world.claim_with(&format!("c{index}"), selected("odd"))).collect();

        let _host = world.host();

        world.claim_with("own", selected(&world.name)).bound();
        assert!(claims.iter().all(|claim| claim.get()["metadata"]["annotations"][SELECTED] == "odd"));
        wait_for_status(&world, "odd", "serving");
        odd.daemon.signal(Signal::CONT).unwrap();
        claims.iter().for_each(|claim| drop(claim.bound()));
        assert_eq!(names(&odd_root).len(), 6);
    }
}

#[test]
fn a_lease_renewed_in_the_year_9999_is_taken_over() {
    let world = shared_world();
    let first = world.host_on("first", json!({}));
    first.wait_until_it_reports("serving").unwrap();
    drop(first);
    let leases = API.list(LEASES, "").unwrap().into_iter().map(|lease| text(&lease["metadata"]["name"]));
    let lease = leases.into_iter().find(|name| name.starts_with(&format!("wharfinger-{}-", world.name))).unwrap();
    let far = "9999-12-31T23:59:59.000000Z";
    API.patch(LEASES, &lease, &json!({ "spec": { "renewTime": far, "acquireTime": far } })).unwrap();

    let _second = world.host_on("second", json!({}));

    world.claim("data").bound();
}

#[test]
fn the_latest_event_is_the_last_written_whatever_its_writers_clock_says() {
    let world = World::new("local");
    world.class(json!({}));
    let claim = world.claim("data");
    for (name, time) in [("earlier", "2999-01-01T00:00:00Z"), ("later", "2020-01-01T00:00:00Z")] {
        let about = json!({ "kind": "PersistentVolumeClaim", "namespace": world.name, "uid": claim.uid });
        let event =
            json!({ "metadata": { "name": name }, "involvedObject": about, "message": name, "lastTimestamp": time });
        API.create(&format!("/api/v1/namespaces/{}/events", world.name), &event).unwrap();
    }

    let status = world.cli("claim status data").unwrap();

    assert!(status.contains(": later"), "{status}");
}
