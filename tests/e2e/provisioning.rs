use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use serde_json::{Value, json};
use wharfinger_tests::eventually;

use crate::world::*;

#[test]
fn a_claim_gets_a_pv_that_keeps_to_the_external_provisioner_contract() {
    let world = World::new("local");
    world.class(json!({ "mountOptions": ["noatime"] }));
    let _host = world.host();
    let claim = world.claim("data");

    let pv = claim.bound();
    let spec = &pv["spec"];
    assert_eq!(spec["local"]["path"], json!(world.root.join(&claim.volume)));
    assert_eq!(spec["claimRef"]["uid"], claim.uid);
    assert_eq!(spec["capacity"]["storage"], "1Gi");
    assert_eq!(spec["persistentVolumeReclaimPolicy"], "Delete");
    assert_eq!(spec["mountOptions"], json!(["noatime"]));
    assert_eq!(
        spec["nodeAffinity"]["required"]["nodeSelectorTerms"],
        json!([{ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": [world.name] }] }])
    );
    assert_eq!(pv["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"], world.provisioner());
    assert_eq!(pv["metadata"]["annotations"]["wharfinger.dev/size-enforced"], "false");
    assert!(claim.has_our_finalizer());
    eventually("it reports success", || claim.events("ProvisioningSucceeded").len() == 1);
    let mark = world.mark(&claim);
    assert_eq!(mark["state"], "published");
    assert_eq!(mark["cluster"], API.get("/api/v1/namespaces", "kube-system").unwrap()["metadata"]["uid"]);

    claim.reclaim();
    world.wait_until_clean();
}

#[test]
fn a_burst_binds_while_one_volume_hangs() {
    let (world, _host) = World::running("wayward", json!({ "claimParameters": "act" }));
    let hung = world.claim_setting("hung", "act", "sleep");
    world.wait_for_state(&hung, "making");
    let claims: Vec<Claim> = (0..50).map(|index| world.claim(&format!("c{index}"))).collect();
    claims.iter().for_each(|claim| drop(claim.bound()));
    assert_eq!(names(&world.root).len(), 51);
    assert_eq!(hung.events("ProvisioningFailed"), [Value::Null; 0], "its first call is still running");
}

#[test]
fn the_scheduler_picks_the_node_for_wait_for_first_consumer() {
    let world = World::new("local");
    let (a, b) = (format!("{}-a", world.name), format!("{}-b", world.name));
    add_node(&a, json!({ "kubernetes.io/hostname": format!("{a}-host") }));
    add_node(&b, json!({ "kubernetes.io/hostname": format!("{b}-host"), "pick": b }));
    world.class(json!({ "volumeBindingMode": "WaitForFirstConsumer" }));
    let ((_host_a, root_a), (_host_b, root_b)) = (world.host_with_own_root(&a), world.host_with_own_root(&b));
    let claim = world.claim("data");
    eventually("it waits for a pod", || !claim.events("WaitForFirstConsumer").is_empty());
    assert_eq!(claim.pv(), Value::Null);

    let pod = add_pod(&claim, json!({ "pick": b }));

    assert!(claim.bound()["spec"]["nodeAffinity"].to_string().contains(&format!("{b}-host")));
    eventually("the pod is scheduled", || pod()["spec"]["nodeName"] == b);
    assert_eq!(names(&root_b), [claim.volume.as_str()]);
    assert!(is_clean(&root_a));
}

#[test]
fn a_full_node_hands_the_claim_back_to_the_scheduler() {
    let world = World::new("wayward");
    world.class(json!({ "volumeBindingMode": "WaitForFirstConsumer", "parameters": { "act": "no-space" } }));
    let _host = world.host();
    let selected = "volume.kubernetes.io/selected-node";
    let claim = world.claim_with("data", json!({ "metadata": { "annotations": { selected: world.name } } }));
    claim.refused("the disk is full");
    assert_eq!(claim.get()["metadata"]["annotations"][selected], Value::Null);
    world.wait_until_clean();
}

#[test]
fn of_two_hosts_that_both_act_the_loser_undoes_its_storage() {
    let world = World::new("local");
    world.class(json!({ "reclaimPolicy": "Retain" }));
    let proxy = world.proxy();
    proxy.refuse("POST /api/v1/persistentvolumes", 500, usize::MAX);
    // With no Lease, the other host does not know of this one.
    proxy.refuse(&format!("PATCH {LEASES}"), 500, usize::MAX);
    let _loser = world.host_via(&proxy.kubeconfig);
    let claim = world.claim("data");
    world.wait_for_state(&claim, "offered");

    let (_winner, root) = world.host_with_own_root("winner");

    assert_eq!(claim.bound()["spec"]["local"]["path"], json!(root.join(&claim.volume)));
    world.wait_until_clean();
    assert_eq!(names(&root), [claim.volume.as_str()]);
}

#[test]
fn an_old_pending_event_makes_no_volume_again() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    proxy.refuse(&format!("PATCH {LEASES}"), 500, usize::MAX);
    let late = world.host_via(&proxy.kubeconfig);
    late.wait_until_it_reports("serving").unwrap();
    proxy.lag("persistentvolumeclaims", Instant::now());
    let claim = world.claim("data");
    eventually("the Pending event is held", || proxy.has_watched(&format!("provisioner\":\"{}", world.provisioner())));
    let while_pending = Instant::now();
    let (prompt, _) = world.host_with_own_root("prompt");
    claim.bound();
    claim.reclaim();
    prompt.daemon.signal(rustix::process::Signal::TERM).unwrap();
    world.wait_for_hosts(0);

    proxy.lag("persistentvolumeclaims", while_pending);

    // A second look shows that the first one is over.
    eventually("the late host acts on it", || proxy.requests(&format!("GET {}/data", world.claims())).len() > 1);
    assert_eq!(proxy.requests("POST /api/v1/persistentvolumes"), [""; 0]);
    assert!(is_clean(&world.root));
}

#[test]
fn a_backend_that_fails_30_times_and_recovers_binds_with_few_events() {
    let mut world = World::new("wayward");
    world.config["backoff"]["max"] = json!("100ms");
    world.configure(json!({}));
    world.class(json!({ "parameters": { "act": "fail-in-new-words", "pathPattern": "gate" } }));
    fs::create_dir(world.root.join("gate")).unwrap();
    let host = world.host();
    let claim = world.claim("data");
    // With no cap, the 30th wait would last for months.
    eventually("it has failed 30 times", || host.daemon.log().matches("failure at").count() >= 30);

    fs::remove_dir(world.root.join("gate")).unwrap();

    claim.bound();
    assert!((1..=7).contains(&claim.events("ProvisioningFailed").len()));
}

#[test]
fn a_class_that_appears_after_the_claim_serves_it() {
    let world = World::new("local");
    let _host = world.host();
    let annotations = json!({ "volume.kubernetes.io/storage-provisioner": world.provisioner() });
    let (plain, assigned) =
        (world.claim("plain"), world.claim_with("assigned", json!({ "metadata": { "annotations": annotations } })));
    assigned.refused("does not exist: create it");
    world.class(json!({}));
    plain.bound();
    assigned.bound();
}

#[test]
fn what_the_backend_cannot_honour_gets_a_warning_and_no_pv() {
    let (world, _host) = World::running("wayward", json!({}));
    let populator = json!({ "apiGroup": "populator.example.com", "kind": "Seed", "name": "seed" });
    let populated = world.claim_with("populated", json!({ "spec": { "dataSourceRef": populator } }));
    let snapshot = json!({ "apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "old" });
    let cases = [
        (json!({ "selector": { "matchLabels": { "a": "b" } } }), "remove the claim's selector"),
        (json!({ "volumeMode": "Block" }), "has no volume mode Block"),
        (json!({ "accessModes": ["ReadWriteMany"] }), "has no access mode ReadWriteMany"),
        (json!({ "dataSource": snapshot }), "cannot restore a snapshot"),
        (
            json!({ "dataSource": { "kind": "PersistentVolumeClaim", "name": "old" } }),
            "the source claim old does not exist",
        ),
        (json!({ "volumeAttributesClassName": "fast" }), "has no volume attributes"),
        (json!({ "resources": { "limits": { "storage": "1Mi" } } }), "more than the claim's limit"),
    ];
    for (index, (spec, words)) in cases.into_iter().enumerate() {
        world.claim_with(&format!("c{index}"), json!({ "spec": spec })).refused(words);
    }
    world.claim_setting("tenant", "mode", "0700").refused("add mode to the class's claimParameters");

    world.round_trip();
    assert_eq!(populated.pv(), Value::Null);
    assert_eq!(populated.events("ProvisioningFailed"), [Value::Null; 0]);
    world.wait_until_clean();
}

#[test]
fn a_mistyped_class_parameter_gets_a_suggestion_and_the_mended_class_serves() {
    let (world, _host) = World::running("local", json!({ "pathPatern": "x" }));
    let claim = world.claim("data");
    claim.refused("unknown parameter \"pathPatern\": did you mean \"pathPattern\"?");
    API.delete(CLASSES, &world.name).unwrap();
    world.class(
        json!({ "parameters": { "pathPattern": "x", "onDelete": "ARCHIVE", "nodes": format!("a , {} ", world.name) } }),
    );
    claim.bound();
    assert_eq!(world.mark(&claim)["request"]["parameters"]["onDelete"], "archive");
}

#[test]
fn sizes_are_right_to_the_byte_or_refused() {
    let (world, _host) = World::running("local", json!({}));
    let sized = |name: &str, size| {
        world.claim_with(name, json!({ "spec": { "resources": { "requests": { "storage": size } } } }))
    };
    let cases = [("1.5Gi", "1536Mi"), ("1G", "1G"), ("1e9", "1G"), ("1073741825", "1073741825"), ("100m", "1")];
    for (index, (asked, given)) in cases.into_iter().enumerate() {
        assert_eq!(sized(&format!("c{index}"), asked).bound()["spec"]["capacity"]["storage"], given);
    }
    sized("huge", "9Ei").refused("too large");
}

#[test]
fn size_from_limits_takes_the_limit_where_there_is_one() {
    let (world, _host) = World::running("local", json!({ "sizeFrom": "Limits" }));
    let limited = world.claim_with("limited", json!({ "spec": { "resources": { "limits": { "storage": "3Gi" } } } }));
    assert_eq!(limited.bound()["spec"]["capacity"]["storage"], "3Gi");
    assert_eq!(world.claim("plain").bound()["spec"]["capacity"]["storage"], "1Gi");
}

#[test]
fn owner_and_mode_are_exact_and_set_once() {
    // Only root can give a directory away.
    let (me, my_group) = (rustix::process::getuid(), rustix::process::getgid());
    let (uid, gid) = if me.is_root() { (1234, 5678) } else { (me.as_raw(), my_group.as_raw()) };
    let (world, host) =
        World::running("local", json!({ "mode": "2770", "uid": uid.to_string(), "gid": gid.to_string() }));
    let claim = world.claim_with_data("data");
    let directory = world.root.join(&claim.volume);
    let found = fs::metadata(&directory).unwrap();
    assert_eq!((found.mode() & 0o7777, found.uid(), found.gid()), (0o2770, uid, gid));

    fs::set_permissions(&directory, std::os::unix::fs::PermissionsExt::from_mode(0o750)).unwrap();
    drop(host);
    let _host = world.host();
    claim.resize("2Gi");
    claim.wait_for_capacity("2Gi");
    assert_eq!(fs::metadata(&directory).unwrap().mode() & 0o7777, 0o750);
}

#[test]
fn by_default_any_user_can_write_and_none_can_reach_the_marks() {
    let (world, _host) = World::running("local", json!({ "claimParameters": "mode,uid" }));
    let mode = |name: &str| fs::metadata(world.root.join(name)).unwrap().mode() & 0o7777;
    assert_eq!(mode(&world.claim_with_data("data").volume), 0o777);
    assert_eq!(mode(".wharfinger"), 0o700);
    world.claim_setting("a", "mode", "rwx").refused("use an octal mode");
    world.claim_setting("b", "mode", "17777").refused("at most 7777");
    world.claim_setting("c", "uid", "-1").refused("use a number");
}

#[test]
fn an_idle_host_writes_nothing_but_its_lease() {
    let world = World::new("local");
    world.class(json!({}));
    let proxy = world.proxy();
    let _host = world.host_via(&proxy.kubeconfig);
    let claim = world.claim_with_data("data");
    eventually("it reports success", || !claim.events("ProvisioningSucceeded").is_empty());
    // This claim's missing class is looked for at each resync, which lets us count them.
    let annotations = json!({ "volume.kubernetes.io/storage-provisioner": world.provisioner() });
    let stuck = json!({ "metadata": { "annotations": annotations }, "spec": { "storageClassName": "absent" } });
    world.claim_with("stuck", stuck).refused("does not exist");
    let writes = || {
        ["POST", "PUT", "PATCH", "DELETE"]
            .map(|verb| proxy.requests(verb).into_iter().filter(|line| !line.contains(LEASES)).collect::<Vec<_>>())
    };
    let resyncs = || proxy.requests(&format!("GET {CLASSES}/absent")).len();
    let written =
        || fs::metadata(world.root.join(".wharfinger/volumes").join(&claim.volume)).unwrap().modified().unwrap();
    let (before, start) = ((writes(), written()), resyncs());

    eventually("three resyncs have passed", || resyncs() > start + 3);

    assert_eq!((writes(), written()), before);
}
