//! Two nodes with moves on, and what a test does to a move.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use wharfinger_storage::model::text::sha256;
use wharfinger_tests::{Host, built, eventually, run};

use crate::world::*;

pub const MOVE: &str = "wharfinger.dev/move";

pub struct Node {
    pub name: String,
    pub root: PathBuf,
    config: PathBuf,
    pub host: Option<Host>,
}

pub struct Pair {
    pub world: World,
    pub old: Node,
    pub new: Node,
}

pub fn with_moves(mut world: World) -> World {
    world.config["moves"] = json!({ "address": "127.0.0.1", "port": 0 });
    world.configure(json!({}));
    world
}

impl Node {
    /// `root` is where its volumes lie, and `change` gives its backend that.
    pub fn with(world: &World, name: &str, root: PathBuf, change: Value) -> Self {
        let config = world.folder.join(format!("{name}.yaml"));
        fs::write(&config, merged(world.config.clone(), json!({ "backends": { &world.name: change } })).to_string())
            .unwrap();
        let mut node = Self { name: name.into(), root, config, host: None };
        node.start("");
        node
    }

    pub fn beside(world: &World, suffix: &str) -> Self {
        let root = world.folder.join(suffix);
        fs::create_dir_all(&root).unwrap();
        let change = json!({ "grants": { "dirs": { "root": root } } });
        Self::with(world, &format!("{}-{suffix}", world.name), root, change)
    }

    pub fn start(&mut self, faults: &str) {
        self.host = None;
        let host = Host::start_with_faults(&PLANE.host_kubeconfig(), &self.config, &self.name, &[], Some(faults));
        wait_for_log(self.host.insert(host.unwrap()), "the backend is ready");
    }

    /// As if it had been silent for long.
    pub fn vanish(&mut self, world: &World) {
        self.host = None;
        API.delete(LEASES, &world.lease_of(&self.name)).unwrap();
    }

    /// Runs a command as in its host's pod.
    pub fn operate(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(built("wharfinger"));
        command.args(line.split(' ')).args(["--node", &self.name, "--config"]).arg(&self.config);
        run(command.env("KUBECONFIG", PLANE.host_kubeconfig())).map_err(|error| error.to_string())
    }

    pub fn host(&self) -> &Host {
        self.host.as_ref().unwrap()
    }

    /// What the file `data` holds, if the volume is in its place here.
    pub fn data(&self, claim: &Claim) -> Option<String> {
        fs::read_to_string(self.root.join(&claim.volume).join("data")).ok()
    }

    pub fn write(&self, claim: &Claim, data: &str) {
        fs::write(self.root.join(&claim.volume).join("data"), data).unwrap();
    }

    pub fn archive(&self, claim: &Claim) -> PathBuf {
        self.root.join(format!(".wharfinger/archive/{}/data", claim.volume))
    }

    #[track_caller]
    pub fn wait_until_clean(&self) {
        eventually("the root is clean", || is_clean(&self.root));
    }

    pub fn advert(&self, world: &World) -> Value {
        let lease = API.get(LEASES, &world.lease_of(&self.name)).unwrap();
        serde_json::from_str(&text(&lease["metadata"]["annotations"]["wharfinger.dev/host"])).unwrap()
    }
}

impl Pair {
    pub fn new() -> Self {
        Self::of(World::new("local"), json!({}))
    }

    /// The old node is the world's own.
    pub fn of(world: World, class: Value) -> Self {
        let world = with_moves(world);
        world.class(class);
        let old = Node::with(&world, &world.name, world.root.clone(), json!({}));
        let new = Node::beside(&world, "new");
        world.wait_for_hosts(2);
        Self { world, old, new }
    }

    /// On the old node, and not yet bound.
    pub fn claim(&self, name: &str) -> Claim {
        self.world.claim_setting(name, "node", &self.old.name)
    }

    /// Its file `data` says "precious".
    pub fn claim_with_data(&self, name: &str) -> Claim {
        let claim = self.claim(name);
        claim.bound();
        self.old.write(&claim, "precious");
        claim
    }

    /// With enough in it to take half a minute at [`SLOWLY`].
    pub fn large_claim(&self, name: &str) -> Claim {
        let claim = self.claim_with_data(name);
        fs::write(self.old.root.join(&claim.volume).join("large"), vec![7; 30 << 20]).unwrap();
        claim
    }

    pub fn order(&self, claim: &Claim, flags: &str) -> Result<String, String> {
        order(&self.world, claim, &self.new.name, flags)
    }

    pub fn cancel(&self, claim: &Claim) -> Result<String, String> {
        self.world.cli(&format!("claim move {} --cancel --wait", claim.name))
    }

    /// Orders a move, and stops the new host before its first look at the copy that is shut.
    pub fn hold_when_shut(&mut self, claim: &Claim) {
        self.new.start(&format!("{}=receive-a-last-pass#1:before", claim.volume));
        self.order(claim, "").unwrap();
        wait_for_log(self.new.host(), "struck pvc-");
        assert!(claim.pv().is_null() && self.old.data(claim).is_none());
    }

    /// Waits until the move has been given up, and checks that all is as before.
    #[track_caller]
    pub fn assert_stays(&self, claim: &Claim, data: &str) {
        wait_for_phase(claim, "aborted");
        assert_eq!(node_of(claim), self.old.name);
        assert_eq!(claim.pv()["metadata"]["annotations"][MOVE], Value::Null);
        assert_eq!(self.old.data(claim).as_deref(), Some(data));
        assert_eq!(self.world.mark(claim)["transit"], Value::Null);
        self.new.wait_until_clean();
    }

    #[track_caller]
    pub fn assert_arrives(&self, claim: &Claim, data: &str) {
        wait_for_phase(claim, "done");
        assert_eq!(node_of(claim), self.new.name);
        assert_eq!([self.old.data(claim), self.new.data(claim)], [None, Some(data.into())]);
    }
}

pub const SLOWLY: &str = "--bandwidth 1Mi";

pub fn order(world: &World, claim: &Claim, to: &str, flags: &str) -> Result<String, String> {
    world.cli(format!("claim move {} --to {to} --yes {flags}", claim.name).trim())
}

/// Once it is Bound.
#[track_caller]
pub fn node_of(claim: &Claim) -> String {
    let record: Value =
        serde_json::from_str(&text(&claim.bound()["metadata"]["annotations"]["wharfinger.dev/record"])).unwrap();
    text(&record["node"])
}

pub fn lease_of(claim: &Claim) -> String {
    format!("wharfinger-move-{:.32}", sha256(&claim.volume))
}

/// Null if there is none.
pub fn record(claim: &Claim) -> Value {
    let lease = API.get(LEASES, &lease_of(claim)).unwrap();
    lease["metadata"]["annotations"][MOVE].as_str().map_or(Value::Null, |json| serde_json::from_str(json).unwrap())
}

#[track_caller]
pub fn wait_for_phase(claim: &Claim, phase: &str) {
    eventually(&format!("the move of {} is {phase}", claim.name), || record(claim)["phase"] == phase);
}

#[track_caller]
pub fn wait_for_note(claim: &Claim, words: &str) {
    let says = |note: &Value| note.as_str().is_some_and(|note| note.contains(words));
    eventually(&format!("the move notes {words:?}"), || says(&record(claim)["note"]));
}

#[track_caller]
pub fn wait_for_progress(claim: &Claim) {
    eventually("the copy is under way", || record(claim)["progress"]["done"].as_u64() > Some(0));
}

pub struct Pod {
    pods: String,
    name: String,
}

impl Pod {
    /// As if its kubelet had started it. With none, it ends only when the test says so.
    pub fn run(world: &World, name: &str, node: &str, claims: &[&Claim]) -> Self {
        let volume =
            |claim: &&Claim| json!({ "name": claim.name, "persistentVolumeClaim": { "claimName": claim.name } });
        let spec = json!({
            "nodeName": node,
            "containers": [{ "name": "app", "image": "never-pulled" }],
            "volumes": claims.iter().map(volume).collect::<Value>(),
        });
        let pods = format!("/api/v1/namespaces/{}/pods", world.name);
        API.create(&pods, &json!({ "metadata": { "name": name, "labels": { "app": name } }, "spec": spec })).unwrap();
        let status = json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] });
        API.patch(&pods, &format!("{name}/status"), &json!({ "status": status })).unwrap();
        Self { pods, name: name.into() }
    }

    pub fn is_evicted(&self) -> bool {
        API.get(&self.pods, &self.name).unwrap()["status"]["conditions"].to_string().contains("EvictionByEvictionAPI")
    }

    pub fn end(self) {
        API.delete(&self.pods, &self.name).unwrap();
    }
}
