//! Volumes whose node, root or server has another name than their PVs say.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use wharfinger_tests::{Host, eventually, run};

use crate::roots::sh;
use crate::world::*;

const RELOCATED: &str = "VolumeRelocated";
const POLICY: &str = "persistentVolumeReclaimPolicy";

/// A host of the world's root, under the node name that the machine is going to lose.
fn under_old_name() -> (World, String, Host) {
    let world = World::new("local");
    world.class(json!({}));
    let old = format!("{}-old", world.name);
    let host = world.host_on(&old, json!({}));
    (world, old, host)
}

fn stop(mut host: Host) {
    host.daemon.signal(Signal::TERM).unwrap();
    host.daemon.exit_status().unwrap();
}

fn published(world: &World, name: &str) -> Claim {
    let claim = world.claim_with_data(name);
    world.wait_for_state(&claim, "published");
    claim
}

fn home(claim: &Claim) -> String {
    text(&claim.pv()["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"][0])
}

fn uid(claim: &Claim) -> String {
    text(&claim.pv()["metadata"]["uid"])
}

#[track_caller]
fn wait_for_phase(claim: &Claim, phase: &str) {
    eventually(&format!("the PV is {phase}"), || claim.pv()["status"]["phase"] == phase);
}

/// Kubernetes calls a claim Lost while its PV is away.
#[track_caller]
fn wait_until_bound_again(claim: &Claim) {
    wait_for_phase(claim, "Bound");
    assert_eq!(claim.bound()["spec"]["claimRef"]["uid"], claim.uid);
}

/// All that a successful `recover --yes` prints, with its plan.
fn recover(world: &World, flags: &str) -> String {
    let output = world.node_command(&format!("recover --yes{flags}"), "").output().unwrap();
    let printed = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    println!("{printed}");
    assert!(output.status.success());
    printed
}

fn is_saved(claim: &Claim) -> bool {
    let saved = |lease: &Value| lease["metadata"]["annotations"]["wharfinger.dev/next-pv"].to_string();
    API.list(LEASES, "").unwrap().iter().any(|lease| saved(lease).contains(&claim.volume))
}

/// `recover` does nothing more for a volume once a step has failed, so that leaves what a kill would.
fn cut_recover_short(world: &World, points: &[(&Claim, &str)]) {
    let faults: Vec<String> = points.iter().map(|(claim, step)| format!("{}={step}:lost", claim.volume)).collect();
    let error = world.on_node_with_faults("recover --yes", "", &faults.join(",")).unwrap_err();
    assert_eq!(error.matches("the reply was lost").count(), points.len(), "{error}");
}

#[test]
fn a_machine_that_returns_under_another_name_gets_its_pvs_back_in_every_phase() {
    let (world, old, host) = under_old_name();
    let [bound, retained, available, doomed, changed] =
        ["bound", "retained", "available", "doomed", "changed"].map(|name| published(&world, name));
    let extras = json!({ "labels": { "team": "a" }, "annotations": { "example.com/note": "kept" } });
    bound.patch_pv(json!({ "metadata": extras, "spec": { "mountOptions": ["noatime"] } }));
    for claim in [&retained, &available, &changed] {
        claim.set_policy("Retain");
        claim.release();
        eventually("its mark says so", || text(&world.mark(claim)["request"]["claim"]["uid"]).contains('@'));
    }
    available.patch_pv(json!({ "spec": { "claimRef": null, "storageClassName": "" } }));
    wait_for_phase(&available, "Available");
    stop(host);
    doomed.release();
    changed.set_policy("Delete");
    let before = bound.pv();

    let _host = world.host();
    add_node(&world.name, json!({ "kubernetes.io/hostname": world.name }));
    let pod = add_pod(&bound, json!({}));

    for claim in [&bound, &retained, &available, &doomed] {
        wait_for_pv_warning(&claim.volume, RELOCATED, &format!("kubectl delete node {old}"));
    }
    bound.wait_for_warning(RELOCATED, &format!("run `wharfinger recover` on node {}", world.name));
    assert!(recover(&world, "").contains(&format!("skip it: node {old} may come back")));
    API.delete("/api/v1/nodes", &old).unwrap();
    assert_fails(world.on_node("recover", "no\n"), "so the host then deletes the volume");
    assert_eq!(bound.pv(), before);

    assert!(recover(&world, "").contains("Mended the PVs of 5 volumes"));

    for claim in [&doomed, &changed] {
        claim.wait_until_pv_is_gone();
        assert!(!world.root.join(&claim.volume).exists());
    }
    wait_until_bound_again(&bound);
    wait_for_phase(&retained, "Released");
    wait_for_phase(&available, "Available");
    for claim in [&bound, &retained, &available] {
        assert!(world.has_data(claim) && home(claim) == world.name && !is_saved(claim));
    }
    let but_affinity = |pv: &Value| merged(pv["spec"].clone(), json!({ "nodeAffinity": null }));
    let after = bound.pv();
    assert_eq!(but_affinity(&after), but_affinity(&before));
    assert_eq!(merged(after["metadata"].clone(), extras), after["metadata"]);
    eventually("the pod that waited is scheduled", || pod()["spec"]["nodeName"] == world.name);
    assert_eq!(recover(&world, ""), "Recovered 0 volumes.\n");
    bound.resize("2Gi");
    bound.wait_for_capacity("2Gi");
    retained.set_policy("Delete");
    retained.wait_until_pv_is_gone();
    assert!(!world.root.join(&retained.volume).exists());
}

#[test]
fn nothing_is_taken_from_a_host_that_runs_on_the_same_root_though_its_node_is_deleted() {
    let (world, old, _other) = under_old_name();
    let [bound, released] = ["bound", "released"].map(|name| published(&world, name));
    released.set_policy("Retain");
    released.release();
    eventually("its finalizer is off", || !released.has_our_finalizer());
    let _host = world.host();
    world.wait_for_hosts(2);
    API.delete("/api/v1/nodes", &old).unwrap();
    let before = [bound.pv(), released.pv()];

    assert_eq!(recover(&world, ""), "Recovered 0 volumes.\n");
    for claim in [&bound, &released] {
        assert_fails(world.on_node(&format!("recover --yes --use {}", claim.volume), ""), "whose host runs");
    }

    assert_eq!([bound.pv(), released.pv()], before);
    assert_eq!(bound.events(RELOCATED), [Value::Null; 0]);
}

#[test]
fn a_root_that_is_copied_to_a_new_path_takes_its_pvs_along_once_nothing_uses_the_old_one() {
    let (mut world, _host) = World::running("local", json!({}));
    let claim = published(&world, "data");
    let before = uid(&claim);
    let pod = add_pod(&claim, json!({ "no": "node" }));
    sh(&world.folder, "cp -a root copy");
    world.root = world.folder.join("copy");
    world.configure(json!({ "grants": { "dirs": { "root": world.root } } }));
    let path = world.root.join(&claim.volume);

    claim.wait_for_warning(RELOCATED, &format!("the volume is at {}", path.display()));
    assert_fails(world.on_node("recover --yes", ""), "may be newer than its copy");
    sh(&world.folder, "mv root root.old");
    // An unprivileged pod sees just as little of an old root that is still there.
    let in_pod = |line: &str| {
        run(world.node_command(line, "").env("KUBERNETES_SERVICE_HOST", "127.0.0.1")).unwrap_err().to_string()
    };
    assert!(in_pod("recover --yes").contains("this pod cannot see whether"));
    assert!(in_pod("recover --yes --new-address").contains("uses its claim: stop it"));
    assert_fails(world.on_node("recover --yes", ""), "uses its claim: stop it");
    assert_eq!(uid(&claim), before);
    API.delete(&format!("/api/v1/namespaces/{}/pods", world.name), &claim.name).unwrap();
    eventually("the pod is gone", || pod().is_null());

    assert!(recover(&world, "").contains("Mended the PVs of 1 volumes"));

    wait_until_bound_again(&claim);
    assert_eq!(claim.pv()["spec"]["local"]["path"], json!(path));
    assert!(world.has_data(&claim));
    claim.reclaim();
    world.wait_until_clean();
    assert!(world.folder.join("root.old").join(&claim.volume).join("data").exists());
}

#[test]
fn a_pv_follows_its_nas_to_another_address_only_on_request() {
    let mut world = World::shared();
    world.class(json!({}));
    let _host = world.host();
    let claim = published(&world, "data");
    let (before, server) = (uid(&claim), format!("{}.example.org", world.name));
    let mark_file = world.root.join(format!(".wharfinger/volumes/{}/mark.json", claim.volume));
    let old_mark = fs::read(&mark_file).unwrap();
    world.configure(json!({ "grants": { "nfs": { "server": server } } }));

    claim.wait_for_warning(RELOCATED, "wharfinger recover --new-address");
    assert!(recover(&world, "").contains("give --new-address"));
    assert_eq!(uid(&claim), before);
    recover(&world, " --new-address");

    wait_until_bound_again(&claim);
    assert_eq!(claim.pv()["spec"]["nfs"]["server"], server);

    // As when the root is restored from an earlier backup.
    let mended = uid(&claim);
    fs::write(&mark_file, old_mark).unwrap();
    claim.wait_for_warning(RELOCATED, "the volume's mark is from before");
    assert!(recover(&world, "").contains("update its PV and its mark"));
    assert_eq!(uid(&claim), mended);
    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_recover_that_is_cut_short_at_any_step_of_replacing_a_pv_can_be_run_again() {
    let steps = [
        "note-the-volume-as-known#1",
        "save-the-next-PV#1",
        "delete-the-PV#1",
        "save-the-next-PV#2",
        "update-the-PV#1",
        "mark-Published#1",
        "create-the-PV#1",
    ];
    let (mut world, old, host) = under_old_name();
    let claims: Vec<Claim> = (0..steps.len()).map(|index| published(&world, &format!("c{index}"))).collect();
    claims.iter().for_each(|claim| claim.patch_pv(json!({ "metadata": { "labels": { "team": "a" } } })));
    stop(host);
    API.delete("/api/v1/nodes", &old).unwrap();
    sh(&world.folder, "mv root moved");
    world.root = world.folder.join("moved");
    world.configure(json!({ "grants": { "dirs": { "root": world.root } } }));
    let _host = world.host();

    cut_recover_short(&world, &claims.iter().zip(steps).collect::<Vec<_>>());
    // The host gets to see what is left.
    world.round_trip();
    claims[5].wait_for_warning(RELOCATED, "has not made it again");
    recover(&world, "");

    for claim in &claims {
        wait_until_bound_again(claim);
        let pv = claim.pv();
        assert_eq!(
            json!([pv["spec"]["local"]["path"], pv["spec"][POLICY], pv["metadata"]["labels"]["team"], home(claim)]),
            json!([world.root.join(&claim.volume), "Delete", "a", world.name])
        );
        assert!(world.has_data(claim) && !is_saved(claim) && pv["metadata"]["deletionTimestamp"].is_null());
    }
    claims.iter().for_each(Claim::reclaim);
    world.wait_until_clean();
}

#[test]
fn an_order_that_was_withdrawn_or_prevented_does_not_come_back_with_the_new_pv() {
    let (world, old, host) = under_old_name();
    let claims = ["withdrawn", "prevented"].map(|name| published(&world, name));
    let [withdrawn, prevented] = &claims;
    stop(host);
    API.delete("/api/v1/nodes", &old).unwrap();
    claims.iter().for_each(Claim::release);
    prevented.patch_pv(json!({ "metadata": { "finalizers": ["example.com/hold"] } }));
    API.delete(PVS, &prevented.volume).unwrap();
    cut_recover_short(&world, &[(withdrawn, "save-the-next-PV#1")]);
    withdrawn.patch_pv(json!({ "metadata": { "finalizers": null }, "spec": { POLICY: "Retain" } }));
    API.delete(PVS, &withdrawn.volume).unwrap();
    withdrawn.wait_until_pv_is_gone();
    let _host = world.host();

    assert!(recover(&world, "").contains("Mended the PVs of 1 volumes"));

    claims.iter().for_each(|claim| wait_for_phase(claim, "Released"));
    world.round_trip();
    assert!(claims.iter().all(|claim| claim.pv()["spec"][POLICY] == "Retain" && world.has_data(claim)));
}

#[test]
fn a_pv_that_an_old_run_saved_does_not_come_back_once_its_volume_has_gone_to_another_claim() {
    let (world, old, host) = under_old_name();
    let first = published(&world, "first");
    first.set_policy("Retain");
    first.release();
    first.patch_pv(json!({ "spec": { "claimRef": null } }));
    wait_for_phase(&first, "Available");
    stop(host);
    API.delete("/api/v1/nodes", &old).unwrap();
    cut_recover_short(&world, &[(&first, "create-the-PV#1")]);
    let _host = world.host();
    let second = world.claim_with("second", json!({ "spec": { "volumeName": first.volume } })).bound_to(&first.volume);
    eventually("the mark knows of it", || world.mark(&first).to_string().contains(&second.uid));
    second.release();
    API.delete(PVS, &first.volume).unwrap();
    first.wait_until_pv_is_gone();
    assert!(is_saved(&first));

    recover(&world, "");

    assert!(first.pv().is_null() && !is_saved(&first) && world.has_data(&first));
}

#[test]
fn a_pv_follows_a_change_of_its_nodes_hostname_label() {
    let (world, _host) = World::running("local", json!({}));
    let (claim, hostname) = (published(&world, "data"), format!("{}.example.com", world.name));

    add_node(&world.name, json!({ "kubernetes.io/hostname": hostname }));

    claim.wait_for_warning(RELOCATED, "node affinity leaves out the node");
    recover(&world, "");
    wait_until_bound_again(&claim);
    assert_eq!(home(&claim), hostname);
}
