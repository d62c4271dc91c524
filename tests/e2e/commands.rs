//! The commands that work from a laptop.

use std::process::Command;

use serde_json::{Value, json};
use wharfinger_tests::{built, eventually, run};

use crate::world::*;

/// With no namespace, and no cluster but the one that the line names.
fn bare(line: &str) -> Result<String, String> {
    run(Command::new(built("wharfinger")).args(line.split(' ')).env("KUBECONFIG", "/nonexistent"))
        .map_err(|error| error.to_string())
}

fn as_admin(line: &str) -> Result<String, String> {
    bare(&format!("{line} --kubeconfig {}", PLANE.admin_kubeconfig().display()))
}

fn cells(table: &str, row: usize) -> Vec<&str> {
    table.lines().nth(row).unwrap().split_whitespace().collect()
}

#[test]
fn claims_and_volumes_show_the_handle_of_any_provisioner() {
    let (world, _host) = World::running("local", json!({}));
    let label = json!({ "metadata": { "labels": { "world": world.name } } });
    let ours = world.claim_with("a-ours", label.clone());
    ours.bound();
    let sources = [
        ("b-csi", json!({ "csi": { "driver": "other.example.com", "volumeHandle": "vol-\u{1b}[2J1" } })),
        ("c-flex", json!({ "flexVolume": { "driver": "example.com/flex", "options": { "volumeID": "flex-7" } } })),
    ];
    for (name, source) in sources {
        let volume = format!("{}-{name}", world.name);
        let spec = merged(source, json!({ "claimRef": { "namespace": world.name, "name": name } }));
        add_pv(&world, &volume, merged(label.clone(), json!({ "spec": spec })));
        world.claim_with(name, json!({ "spec": { "volumeName": volume } })).bound();
    }
    world.claim_with("d-pending", json!({ "spec": { "storageClassName": "absent" } }));
    let (path, name) = (world.root.join(&ours.volume).display().to_string(), world.name.as_str());

    let table = world.cli("claims").unwrap();
    assert_eq!(cells(&table, 0), ["NAME", "PHASE", "SIZE", "CLASS", "VOLUME", "NODE", "HANDLE"]);
    assert_eq!(cells(&table, 1), ["a-ours", "Bound", "1Gi", name, &ours.volume, name, &path]);
    assert_eq!(cells(&table, 4), ["d-pending", "Pending", "1Gi", "absent", "-", "-", "-"]);
    assert!(table.contains("flex-7") && !table.contains('\u{1b}'));
    let table = world.cli("volumes").unwrap();
    assert_eq!(cells(&table, 1), [&ours.volume, "Bound", "1Gi", name, &format!("{name}/a-ours"), name, &path]);

    let handles = |line: &str| items(as_admin(line)).iter().map(|item| text(&item["handle"])).collect::<Vec<_>>();
    assert_eq!(handles(&format!("volumes -l world={name} -o json")), ["vol-\u{1b}[2J1", "flex-7"]);
    assert_eq!(handles(&format!("claims -A -l world={name} -o JSON --context test")), [path]);
    assert!(world.cli("claims -o yaml").unwrap().contains("handle: flex-7"));
    assert_eq!(world.cli("claims -l none=such").unwrap(), "");
    assert_fails(as_admin("claims --context other"), "get-contexts");
    assert_fails(as_admin("claims -l =,"), "cannot list the claims");
    assert_fails(bare("claims"), "set KUBECONFIG");
}

#[test]
fn a_long_list_is_read_in_pages() {
    let world = World::new("local");
    for index in 0..501 {
        let metadata = json!({ "name": format!("{}-{index}", world.name), "labels": { "world": world.name } });
        world.class(json!({ "metadata": metadata, "provisioner": "paged.example.com" }));
    }
    let proxy = world.proxy();
    let line = format!("classes -l world={} -o json --kubeconfig {}", world.name, proxy.kubeconfig.display());
    assert_eq!((items(bare(&line)).len(), proxy.requests("GET").len()), (501, 2));
    run(&mut PLANE.kubectl(&["delete", "--raw", &format!("{CLASSES}?labelSelector=world%3D{}", world.name)])).unwrap();
}

#[test]
fn claim_ensure_makes_one_claim_in_a_race_and_grows_it_only_when_told() {
    let (world, _host) = World::running("local", json!({}));
    let ensure = |rest: &str| world.cli(&format!("claim ensure data --class {} {rest}", world.name));
    let claim = || API.get(&world.claims(), "data").unwrap();
    let mut said: Vec<String> = std::thread::scope(|scope| {
        let racers: Vec<_> = (0..6).map(|_| scope.spawn(|| ensure("--size 1Gi --access-mode rwx --wait"))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap().unwrap()).collect()
    });
    said.sort();
    assert_eq!(said[..2], ["persistentvolumeclaim/data created\n", "persistentvolumeclaim/data unchanged\n"]);
    let made = claim();
    assert_eq!(made["metadata"]["labels"]["app.kubernetes.io/managed-by"], "wharfinger");
    assert_eq!((&made["status"]["phase"], &made["spec"]["accessModes"]), (&json!("Bound"), &json!(["ReadWriteMany"])));

    for rest in ["--size 5Gi --wait", "--size 1Mi --grow"] {
        assert!(ensure(rest).unwrap().contains("unchanged"));
        assert_eq!(claim()["spec"], made["spec"]);
    }
    assert!(ensure("--size 2Gi --grow --wait -o json").unwrap().contains(r#""result": "expanded""#));
    assert_eq!(claim()["status"]["capacity"]["storage"], "2Gi");
    assert_fails(ensure("--size 1GB"), "is not a size");
    assert_fails(ensure("--size 1Gi --access-mode ReadWriteOne"), "did you mean");
    assert_fails(
        world.cli("claim ensure other --size 1Gi --class absent --wait --timeout 1s"),
        "class absent does not exist",
    );
}

#[test]
fn claim_expand_never_shrinks_and_shows_the_api_servers_refusal() {
    let (world, _host) = World::running("local", json!({}));
    let claim = world.claim("data");
    claim.bound();
    assert_eq!(world.cli("claim expand data --size 1.5Gi --wait").unwrap(), "persistentvolumeclaim/data expanded\n");
    assert_eq!(claim.get()["status"]["capacity"]["storage"], "1536Mi");
    assert!(world.cli("claim expand data --size 1536Mi").unwrap().contains("unchanged"));
    assert_fails(world.cli("claim expand data --size 1Gi"), "cannot shrink");
    assert_fails(world.cli("claim expand absent --size 1Gi"), "there is no claim absent");

    let fixed = format!("{}-fixed", world.name);
    world.class(json!({ "metadata": { "name": fixed }, "allowVolumeExpansion": false }));
    world.claim_with("fixed", json!({ "spec": { "storageClassName": fixed } })).bound();
    assert_fails(
        world.cli("claim expand fixed --size 2Gi"),
        "the storageclass that provisions the pvc must support resize",
    );
}

#[test]
fn claim_status_says_why() {
    let mut world = World::new("local");
    let says = |world: &World, claim: &str, words: &str| {
        eventually(&format!("it says {words:?}"), || {
            world.cli(&format!("claim status {claim}")).unwrap().contains(words)
        });
    };
    let claim = world.claim_with("data", json!({ "spec": { "resources": { "limits": { "storage": "2Gi" } } } }));
    says(&world, "data", "does not exist: create it");
    world.class(json!({}));
    says(&world, "data", "which no Wharfinger host serves");
    world.configure(json!({ "grants": { "dirs": { "root": world.folder.join("absent") } } }));
    let _host = world.host();
    says(&world, "data", &format!("The host on node {}: the root", world.name));
    says(&world, "data", "Latest event: Warning ProvisioningFailed");
    world.configure(json!({ "grants": { "dirs": { "root": world.root } } }));
    says(&world, "data", "It is deleted with the claim");

    claim.set_policy("Retain");
    claim.resize("3Gi");
    says(&world, "data", "Condition ControllerResizeError: 3Gi is more than the claim's limit");
    let status: Value = serde_json::from_str(&world.cli("claim status data -o json").unwrap()).unwrap();
    assert_eq!((&status["volume"]["name"], &status["volume"]["outlivesClaim"]), (&json!(claim.volume), &json!(true)));

    let lazy = format!("{}-lazy", world.name);
    world.class(json!({ "metadata": { "name": lazy }, "volumeBindingMode": "WaitForFirstConsumer" }));
    world.claim_with("lazy", json!({ "spec": { "storageClassName": lazy } }));
    says(&world, "lazy", "no pod that uses it");
}

#[test]
fn a_class_is_ensured_and_checked_against_its_plugin() {
    let world = World::new("local");
    let (name, provisioner) = (&world.name, world.provisioner());
    let ensure = |rest: &str| as_admin(&format!("class ensure {name}{rest} --provisioner {provisioner}"));
    let full =
        " --param onDelete=archive --param mode=0770 --reclaim-policy retain --binding-mode waitforfirstconsumer";
    assert_eq!(ensure(full).unwrap(), format!("storageclass/{name} created\n"));
    assert!(ensure(full).unwrap().contains("unchanged") && ensure("").unwrap().contains("unchanged"));
    assert_fails(ensure(" --reclaim-policy Delete"), "exists with reclaim policy \"Retain\"");
    assert_fails(ensure(" --param onDelete"), "KEY=VALUE");
    let table = as_admin("classes").unwrap();
    let row = table.lines().position(|line| line.starts_with(&format!("{name} "))).unwrap();
    assert_eq!(
        cells(&table, row)[1..],
        [&provisioner, "Retain", "WaitForFirstConsumer", "true", "mode=0770,onDelete=archive"]
    );

    let validate = |rest: &str| as_admin(&format!("class validate {name}{rest}"));
    assert_fails(validate(""), "no host serves");
    let _host = world.host();
    eventually("it is valid", || {
        validate(&format!(" --provisioner {provisioner}")).is_ok_and(|said| said.contains("is valid"))
    });
    assert_fails(validate(" --provisioner other.example.com"), "not other.example.com");
    ensure("-typo --param pathPatern=a --param onDelete=shred").unwrap();
    assert_fails(validate("-typo"), "did you mean \"pathPattern\"");
    assert_fails(validate("-typo"), "use one of delete, archive");
    assert_fails(validate("-absent"), "there is no class");
    as_admin(&format!("class ensure {name}-other --provisioner other.example.com")).unwrap();
    assert!(validate("-other").unwrap().contains("unchecked"));
}

#[test]
fn status_shows_each_hosts_plugin_health_and_room() {
    let mut world = World::new("shared");
    world.configure(json!({ "grants": { "nfs": { "server": format!("{}.example.com", world.name), "path": "/" } } }));
    let first = world.host_on("first", json!({}));
    first.wait_until_it_reports("serving").unwrap();
    let _others = [world.host_on("second", json!({})), world.host_on("third", json!({ "plugin": "absent.wasm" }))];
    let ours =
        || items(as_admin("status -o json")).into_iter().filter(|row| row["backend"] == world.name).collect::<Vec<_>>();
    eventually("all three are shown", || {
        let health: Vec<String> = ours().iter().map(|row| text(&row["health"])).collect();
        matches!(&health[..], [a, b, c] if a == "serving" && b == "standing by" && c.contains("waits for its plugin"))
    });
    let digest = run(Command::new("sha256sum").arg(world.plugin_file())).unwrap();
    let row = &ours()[0];
    assert_eq!(
        (&row["node"], &row["plugin"], &row["digest"]),
        (&json!("first"), &json!("shared"), &json!(digest[..64]))
    );
    assert!(row["roomBytes"].as_u64().unwrap() > 0 && as_admin("status").unwrap().contains(&digest[..12]));
}

#[test]
fn only_a_node_that_is_gone_is_forgotten_and_its_data_stays() {
    let (world, host) = World::running("local", json!({}));
    add_node(&world.name, json!({}));
    let [released, bound] = ["released", "bound"].map(|name| world.claim_with_data(name));
    let (neighbour_host, _) = world.host_with_own_root("neighbour");
    world.wait_for_hosts(2);
    let neighbour = world.claim_setting("neighbour", "node", "neighbour");
    neighbour.bound();
    drop((host, neighbour_host));
    released.delete();
    let not_ready = json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } });
    API.patch("/api/v1/nodes", &format!("{}/status", world.name), &not_ready).unwrap();
    let forget = |rest: &str| as_admin(&format!("node forget {}{rest}", world.name));

    assert_fails(forget(" --yes"), "NotReady may come back");
    API.delete("/api/v1/nodes", &world.name).unwrap();
    assert_fails(forget(" --yes"), "was alive");
    for lease in API.list(LEASES, "").unwrap().iter().filter(|lease| lease["spec"]["holderIdentity"] == world.name) {
        // The API server's own record of the last renewal.
        let mut writes = lease["metadata"]["managedFields"].clone();
        writes[0]["time"] = json!("2020-01-01T00:00:00Z");
        let long_ago = json!({ "metadata": { "managedFields": writes }, "spec": { "renewTime": null } });
        API.patch(LEASES, &text(&lease["metadata"]["name"]), &long_ago).unwrap();
    }
    assert_fails(forget(""), "nothing was changed");
    assert!(released.has_our_finalizer());

    assert!(forget(" --yes").unwrap().contains("Released 2 PVs"));

    released.wait_until_pv_is_gone();
    bound.reclaim();
    assert!(forget("").unwrap().contains("Released 0 PVs") && neighbour.has_our_finalizer());
    let _back = world.host();
    let next = world.claim_setting("next", "node", &world.name);
    next.bound();
    next.reclaim();
    assert!(world.has_data(&released) && world.has_data(&bound));
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = bare(&format!("completions {shell}")).unwrap();
        assert!(script.contains("reclaim-policy") && !script.contains("compile-plugin"));
    }
}
