//! Directories outlive a real control plane that is thrown away.

use std::fs;

use serde_json::{Value, json};
use wharfinger_tests::{Api, ControlPlane, Host, eventually, run, wait_for};

use crate::world::*;

/// The cluster that will be lost, with the world's namespace.
pub struct Doomed {
    pub api: Api,
    pub plane: ControlPlane,
    claims: String,
}

impl Doomed {
    pub fn start(world: &World) -> Self {
        let plane = ControlPlane::start().unwrap();
        let api = Api::new(&plane.admin_kubeconfig()).unwrap();
        api.create("/api/v1/namespaces", &json!({ "metadata": { "name": world.name } })).unwrap();
        Self { api, plane, claims: world.claims() }
    }

    /// Makes a class that the lasting cluster has.
    pub fn copy_class(&self, name: &str) {
        self.api.create(CLASSES, &as_backed_up(API.get(CLASSES, name).unwrap())).unwrap();
    }

    /// Returns the PV's name.
    pub fn claim(&self, name: &str, class: &str, size: &str) -> String {
        let spec = json!({ "storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": size } } });
        let claim = self.api.create(&self.claims, &json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
        format!("pvc-{}", text(&claim["metadata"]["uid"]))
    }

    pub fn bound(&self, name: &str) -> Value {
        let is_bound = |claim: &Value| claim["status"]["phase"] == "Bound";
        wait_for("it is Bound", || Some(self.api.get(&self.claims, name).unwrap()).filter(is_bound)).unwrap()
    }

    fn delete(&self, name: &str, volume: &str, policy: &str) {
        self.api.patch(PVS, volume, &json!({ "spec": { "persistentVolumeReclaimPolicy": policy } })).unwrap();
        self.api.delete(&self.claims, name).unwrap();
        eventually("the claim is gone", || self.api.get(&self.claims, name).unwrap().is_null());
        let _ = self.api.delete(PVS, volume);
        eventually("the PV is gone", || self.api.get(PVS, volume).unwrap().is_null());
    }
}

fn as_backed_up(object: Value) -> Value {
    merged(
        object,
        json!({ "metadata": { "uid": null, "resourceVersion": null, "managedFields": null }, "status": null }),
    )
}

fn data(world: &World, volume: &str) -> String {
    fs::read_to_string(world.root.join(volume).join("data")).unwrap()
}

/// Runs `life` in a cluster that is then thrown away. It gets a function that binds a claim, and writes its PV's name there.
fn lose_a_cluster<T>(world: &World, life: impl FnOnce(&Doomed, &dyn Fn(&str) -> String) -> T) -> T {
    let old = Doomed::start(world);
    old.copy_class(&world.name);
    let _host = Host::start(&old.plane.host_kubeconfig(), &world.config_file(), "old-name", &[]).unwrap();
    life(&old, &|name| {
        let volume = old.claim(name, &world.name, "1Gi");
        old.bound(name);
        fs::write(world.root.join(&volume).join("data"), &volume).unwrap();
        let mark = world.root.join(format!(".wharfinger/volumes/{volume}/mark.json"));
        eventually("it is published", || fs::read_to_string(&mark).unwrap().contains("\"published\""));
        volume
    })
}

#[test]
fn old_claims_wait_on_every_host_until_they_are_recovered_and_then_get_their_data() {
    let world = World::new("local");
    world.class(json!({ "parameters": { "onDelete": "archive" } }));
    let [early, late, large, first, second, archived, unfinished] = lose_a_cluster(&world, |old, bind| {
        let (first, archived) = (bind("twice"), bind("archived"));
        old.delete("twice", &first, "Retain");
        old.delete("archived", &archived, "Delete");
        [bind("early"), bind("late"), bind("large"), first, bind("twice"), archived, bind("unfinished")]
    });
    let mark = world.root.join(format!(".wharfinger/volumes/{unfinished}/mark.json"));
    fs::write(&mark, fs::read_to_string(&mark).unwrap().replace("published", "making")).unwrap();

    // The claims would go to another node, and the one with the data has been stopped again.
    let (mut host, other) = (world.host(), format!("{}-other", world.name));
    let (_other, other_root) = world.host_with_own_root(&other);
    world.wait_for_hosts(2);
    world.round_trip();
    host.daemon.signal(rustix::process::Signal::TERM).unwrap();
    host.daemon.exit_status().unwrap();
    let [waiting, twice] = ["early", "twice"].map(|name| world.claim_setting(name, "node", &other));
    waiting.refused(&format!("node {} has data that another cluster kept", world.name));
    // Nor does a start without the root free them.
    let blind = world.host_on(&world.name, json!({ "grants": { "dirs": { "root": world.folder.join("absent") } } }));
    blind.wait_until_it_reports("does not exist").unwrap();
    eventually("it has told its peers", || {
        json!(API.list(LEASES, "").unwrap()).to_string().contains(&format!("{}/absent", world.name))
    });
    world.round_trip();
    assert!(waiting.pv().is_null() && twice.pv().is_null());
    drop(blind);
    let _host = world.host();

    let plan = world.on_node("recover", "\nno\n").unwrap_err();
    for words in ["Which volume is claim", "skip it: archived", "skip it: unfinished", "nothing was changed"] {
        assert!(plan.contains(words), "{plan}");
    }
    assert!(API.get(PVS, &early).unwrap().is_null());
    assert_fails(
        world.on_node_with_faults("recover --yes", "", &format!("{late}=create-the-PV#1:lost")),
        "twice has had several volumes",
    );
    assert!(API.get(PVS, &first).unwrap().is_null() && API.get(PVS, &second).unwrap().is_null());
    let number = plan.lines().find(|line| line.contains(&format!(": {second}, of"))).unwrap().trim()[..1].to_string();
    assert!(world.on_node("recover", &format!("{number}\nyes\n")).unwrap().contains("Recovered 3 volumes"));
    assert!(world.on_node("recover", "").unwrap().contains("Recovered 0 volumes"));

    let too_large = json!({ "spec": { "resources": { "requests": { "storage": "2Gi" } } } });
    let misfit = world.claim_with("large", too_large);
    misfit.refused(&format!("PV {large} is reserved for this claim"));
    let claims = [waiting.bound_to(&early), world.claim("late").bound_to(&late), twice.bound_to(&second)];
    for claim in &claims {
        assert_eq!(
            (data(&world, &claim.volume), &claim.pv()["spec"]["persistentVolumeReclaimPolicy"]),
            (claim.volume.clone(), &json!("Retain"))
        );
        assert!(claim.pv()["spec"]["nodeAffinity"].to_string().contains(&format!("\"{}\"", world.name)));
    }
    eventually("no empty volume is left", || is_clean(&other_root));
    assert_eq!(
        items(world.on_node("orphans -o json", "")).iter().map(|row| text(&row["name"])).collect::<Vec<_>>(),
        [&*first]
    );
    assert_eq!(
        [data(&world, &unfinished), data(&world, &format!(".wharfinger/archive/{archived}/data"))],
        [unfinished, archived]
    );

    misfit.patch(json!({ "metadata": { "annotations": { "wharfinger.dev/fresh": "true" } } }));
    assert_eq!(misfit.bound()["spec"]["capacity"]["storage"], "2Gi");
    claims[0].resize("3Gi");
    claims[0].wait_for_capacity("3Gi");
    claims[0].set_policy("Delete");
    claims[0].reclaim();
    assert!(!world.root.join(&early).exists());
}

#[test]
fn pvs_that_a_backup_restored_as_released_under_delete_lose_nothing_and_are_bound_again() {
    let mut world = World::shared();
    world.class(json!({}));
    let backup = lose_a_cluster(&world, |old, bind| {
        ["with", "after", "without"]
            .map(|name| (bind(name), old.bound(name)))
            .map(|(volume, claim)| (old.api.get(PVS, &volume).unwrap(), claim))
    });
    let volumes = backup.each_ref().map(|(pv, _)| text(&pv["metadata"]["name"]));
    let restore =
        |collection: &str, object: &Value| drop(API.create(collection, &as_backed_up(object.clone())).unwrap());
    restore(PVS, &backup[0].0);
    restore(PVS, &backup[1].0);
    restore(&world.claims(), &backup[0].1);
    // The NAS has moved, which a PV that is made anew can follow.
    world.configure(json!({ "grants": { "nfs": { "path": "/moved" } } }));
    let _host = world.host();
    wait_for_pv_warning(&volumes[1], "VolumeFailedDelete", "wharfinger recover");
    world.on_node("recover --yes", "").unwrap();
    restore(&world.claims(), &backup[1].1);
    world.on_node("recover --yes", "").unwrap();
    world.claim("without");

    for ((name, volume), export) in
        ["with", "after", "without"].iter().zip(&volumes).zip(["/export", "/export", "/moved"])
    {
        eventually("it is Bound", || API.get(&world.claims(), name).unwrap()["status"]["phase"] == "Bound");
        let spec = &API.get(PVS, volume).unwrap()["spec"];
        assert_eq!(
            json!([spec["claimRef"]["name"], spec["persistentVolumeReclaimPolicy"], spec["nfs"]["path"]]),
            json!([name, "Retain", format!("{export}/{volume}")])
        );
        assert_eq!(data(&world, volume), *volume);
    }
    API.patch(&world.claims(), "with", &json!({ "spec": { "resources": { "requests": { "storage": "2Gi" } } } }))
        .unwrap();
    eventually("it has grown", || API.get(PVS, &volumes[0]).unwrap()["spec"]["capacity"]["storage"] == "2Gi");
}

#[test]
fn data_follows_the_claim_that_had_it_last_and_a_rival_on_another_node_needs_a_choice() {
    let world = World::new("local");
    world.class(json!({ "reclaimPolicy": "Retain" }));
    let other = format!("{}-other", world.name);
    let [moved, stale] = lose_a_cluster(&world, |old, bind| {
        let moved = bind("first");
        old.api.delete(&old.claims, "first").unwrap();
        eventually("it is Released", || old.api.get(PVS, &moved).unwrap()["status"]["phase"] == "Released");
        old.api.patch(PVS, &moved, &json!({ "spec": { "claimRef": { "name": "renamed", "uid": null } } })).unwrap();
        old.claim("renamed", &world.name, "1Gi");
        let mark = world.root.join(format!(".wharfinger/volumes/{moved}/mark.json"));
        eventually("its mark follows", || fs::read_to_string(&mark).unwrap().contains("/renamed"));
        [moved, bind("db")]
    });
    // The other node had a volume for a claim of the same name.
    let copy = world.folder.join(format!("{other}/.wharfinger"));
    fs::create_dir_all(copy.join("volumes/pvc-live/dock")).unwrap();
    fs::copy(world.root.join(".wharfinger/id"), copy.join("id")).unwrap();
    let mark = fs::read_to_string(world.root.join(format!(".wharfinger/volumes/{stale}/mark.json"))).unwrap();
    fs::write(copy.join("volumes/pvc-live/mark.json"), mark.replace(&stale, "pvc-live")).unwrap();
    let _hosts = (world.host(), world.host_with_own_root(&other));
    world.wait_for_hosts(2);

    assert_fails(world.on_node("recover --yes", ""), &format!("on node {other}"));
    assert!(API.get(PVS, &stale).unwrap().is_null());
    world.on_node(&format!("recover --yes --use {stale}"), "").unwrap();
    world.claim("renamed").bound_to(&moved);
    world.claim("db").bound_to(&stale);
}

#[test]
fn an_orphan_of_this_cluster_gets_its_pv_back_only_when_it_is_named() {
    let world = World::new("local");
    world.class(json!({ "reclaimPolicy": "Retain" }));
    let _host = world.host();
    let old = world.claim_with_data("data");
    old.delete();
    API.delete(PVS, &old.volume).unwrap();
    old.wait_until_pv_is_gone();
    assert!(world.on_node("recover --yes", "").unwrap().contains("Recovered 0"));
    world.on_node(&format!("recover --yes --use {}", old.volume), "").unwrap();
    assert!(world.has_data(&world.claim("data").bound_to(&old.volume)));
}

#[test]
fn a_volume_that_binds_during_a_second_run_is_not_recovered_again() {
    let world = World::new("local");
    world.class(json!({}));
    let volume = lose_a_cluster(&world, |_, bind| bind("data"));
    assert!(world.on_node("recover --yes", "").unwrap().contains("Recovered 1"));

    let (proxy, read_claim) = (world.proxy(), format!("GET {}/data", world.claims()));
    proxy.stall(Some(&read_claim));
    let mut command = world.node_command("recover", "");
    command.env("KUBECONFIG", &proxy.kubeconfig);
    let again = std::thread::spawn(move || run(&mut command));
    eventually("it has listed the PVs, and asks for the claim", || !proxy.requests(&read_claim).is_empty());
    world.claim("data").bound_to(&volume);
    proxy.stall(None);
    assert!(again.join().unwrap().unwrap().contains("Recovered 0"));
}

#[test]
fn a_recovered_volume_is_tied_to_no_node_if_its_plugin_is_cluster_scope() {
    let world = World::new("local");
    world.class(json!({}));
    let volume = lose_a_cluster(&world, |_, bind| bind("db"));
    // Only this plugin's description says that the backend is cluster scope.
    world.install("cephfs");
    world.on_node("recover --yes", "").unwrap();
    let record = text(&API.get(PVS, &volume).unwrap()["metadata"]["annotations"]["wharfinger.dev/record"]);
    let record: Value = serde_json::from_str(&record).unwrap();
    assert_eq!((&record["volume"], &record["node"]), (&json!(volume), &Value::Null));
}
