//! One test's corner of the cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use wharfinger_tests::{
    Api, ControlPlane, Host, Proxy, built, eventually, register_node, run, saw, wait_for, write_atomically,
};

pub const PVS: &str = "/api/v1/persistentvolumes";
pub const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/wharfinger/leases";
pub const QUIET: &str = "wharfinger.dev/quiet";
pub const SELECTED: &str = "volume.kubernetes.io/selected-node";
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

pub static PLANE: LazyLock<ControlPlane> = LazyLock::new(|| match std::env::var_os("WHARFINGER_TEST_KUBELET") {
    Some(_) => ControlPlane::start_for_kubelet().unwrap(),
    None => ControlPlane::start().unwrap(),
});
pub static API: LazyLock<Api> = LazyLock::new(|| Api::new(&PLANE.admin_kubeconfig()).unwrap());

pub struct World {
    /// Of the namespace, the backend, the default class and the default node.
    pub name: String,
    pub folder: PathBuf,
    pub root: PathBuf,
    pub config: Value,
}

/// Lays `extra` over `base`, as a merge patch does.
pub fn merged(mut base: Value, extra: Value) -> Value {
    let (Some(target), Value::Object(entries)) = (base.as_object_mut(), &extra) else { return extra };
    for (key, value) in entries.clone() {
        let old = target.remove(&key).unwrap_or_default();
        target.extend((!value.is_null()).then(|| (key, merged(old, value))));
    }
    base
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

/// The `items` of a command's JSON.
pub fn items(output: Result<String, String>) -> Vec<Value> {
    serde_json::from_value(serde_json::from_str::<Value>(&output.unwrap()).unwrap()["items"].take()).unwrap()
}

#[track_caller]
pub fn assert_fails(result: Result<String, String>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(words), "{error}");
}

/// The value of the first sample that starts so, and has all these labels.
pub fn sample(metrics: &str, name: &str, labels: &[&str]) -> Option<f64> {
    let mut lines = metrics.lines().filter(|line| line.starts_with(&format!("wharfinger_{name}{{")));
    lines
        .find(|line| labels.iter().all(|label| line.contains(&format!("\"{label}\""))))?
        .rsplit(' ')
        .next()?
        .parse()
        .ok()
}

/// The names in a folder, if it is there, but for `.wharfinger`.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.retain(|name| name != ".wharfinger");
    names.sort();
    saw(|| format!("{names:?} in {}", folder.display()));
    names
}

/// Whether a root holds neither a volume nor a trace of one.
pub fn is_clean(root: &Path) -> bool {
    ["", ".wharfinger/volumes", ".wharfinger/paths", ".wharfinger/scratch"]
        .iter()
        .all(|part| names(&root.join(part)).is_empty())
}

impl World {
    /// With one backend, which runs this plugin and has a root.
    pub fn new(plugin: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("w{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let folder = PLANE.file(&name);
        let root = folder.join("root");
        fs::create_dir_all(&root).unwrap();
        fs::create_dir(folder.join("plugins")).unwrap();
        API.create("/api/v1/namespaces", &json!({ "metadata": { "name": name } })).unwrap();
        let config = json!({
            "plugins": "plugins",
            "resync": "2s",
            "backoff": { "initial": "50ms", "max": "500ms" },
            "backends": { &name: { "plugin": "backend.wasm", "grants": { "dirs": { "root": root } } } },
        });
        let mut world = Self { name, folder, root, config };
        world.install(plugin);
        world.configure(json!({}));
        world
    }

    /// With the plugin `shared`, and an NFS server that is no other world's.
    pub fn shared() -> Self {
        let mut world = Self::new("shared");
        let nfs = json!({ "server": format!("{}.example.com", world.name), "path": "/export" });
        world.configure(json!({ "grants": { "nfs": nfs } }));
        world
    }

    /// With a class, and a running host.
    pub fn running(plugin: &str, parameters: Value) -> (Self, Host) {
        let world = Self::new(plugin);
        world.class(json!({ "parameters": parameters }));
        let host = world.host();
        (world, host)
    }

    pub fn plugin_file(&self) -> PathBuf {
        self.folder.join("plugins/backend.wasm")
    }

    pub fn install(&self, plugin: &str) {
        write_atomically(&self.plugin_file(), fs::read(built(&format!("plugins/{plugin}.wasm"))).unwrap()).unwrap();
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.join("config.yaml")
    }

    /// Changes the backend's entry.
    pub fn configure(&mut self, change: Value) {
        self.config = merged(self.config.take(), json!({ "backends": { &self.name: change } }));
        write_atomically(&self.config_file(), format!("{:#}", self.config)).unwrap();
    }

    pub fn provisioner(&self) -> String {
        format!("{}.wharfinger.dev", self.name)
    }

    pub fn host(&self) -> Host {
        self.host_via(&PLANE.host_kubeconfig())
    }

    pub fn host_via(&self, kubeconfig: &Path) -> Host {
        Host::start(kubeconfig, &self.config_file(), &self.name, &[]).unwrap()
    }

    /// A host on another node, whose backend entry differs by `change`.
    pub fn host_on(&self, node: &str, change: Value) -> Host {
        let file = self.folder.join(format!("{node}.yaml"));
        fs::write(&file, merged(self.config.clone(), json!({ "backends": { &self.name: change } })).to_string())
            .unwrap();
        Host::start(&PLANE.host_kubeconfig(), &file, node, &[]).unwrap()
    }

    /// A host on another node, with a root of its own.
    pub fn host_with_own_root(&self, node: &str) -> (Host, PathBuf) {
        let root = self.folder.join(node);
        fs::create_dir_all(&root).unwrap();
        (self.host_on(node, json!({ "grants": { "dirs": { "root": root } } })), root)
    }

    /// Waits until this many hosts advertise the backend.
    pub fn wait_for_hosts(&self, count: usize) {
        wait_for_hosts_of(&self.provisioner(), count);
    }

    /// The name of the Lease in which a node's host advertises the backend.
    pub fn lease_of(&self, node: &str) -> String {
        let start = format!("wharfinger-host-{node}-{}-", self.name);
        let names = API.list(LEASES, "").unwrap().into_iter().map(|lease| text(&lease["metadata"]["name"]));
        names.into_iter().find(|name| name.starts_with(&start)).expect("the host has a Lease")
    }

    /// Waits until a node's host has renewed with nothing to tell its peers. Returns its Lease's name.
    pub fn wait_until_quiet(&self, node: &str) -> String {
        let lease = self.lease_of(node);
        eventually("its Lease is quiet", || API.get(LEASES, &lease).unwrap()["metadata"]["labels"][QUIET] == "true");
        lease
    }

    /// Runs `wharfinger` as an admin, in this namespace. The error holds its output.
    pub fn cli(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(built("wharfinger"));
        command.args(line.split(' ')).args(["-n", &self.name]).env("KUBECONFIG", PLANE.admin_kubeconfig());
        run(&mut command).map_err(|error| error.to_string())
    }

    /// Runs `wharfinger` as on this world's node, with the host's rights, and with `input` on its stdin.
    pub fn on_node(&self, line: &str, input: &str) -> Result<String, String> {
        self.on_node_with_faults(line, input, "")
    }

    pub fn on_node_with_faults(&self, line: &str, input: &str, faults: &str) -> Result<String, String> {
        run(self.node_command(line, input).env("WHARFINGER_FAULTS", faults)).map_err(|error| error.to_string())
    }

    pub fn node_command(&self, line: &str, input: &str) -> Command {
        register_node(&PLANE.admin_kubeconfig(), &self.name).unwrap();
        fs::write(self.folder.join("input"), input).unwrap();
        let mut command = Command::new(built("wharfinger"));
        command.args(line.split(' ')).args(["--node", &self.name, "--config"]).arg(self.config_file());
        command.env("KUBECONFIG", PLANE.host_kubeconfig()).stdin(fs::File::open(self.folder.join("input")).unwrap());
        command
    }

    /// Spares the wait for the Lease of a host that is known to be dead.
    pub fn free_lease(&self) {
        let names = API.list(LEASES, "").unwrap().into_iter().map(|lease| text(&lease["metadata"]["name"]));
        names
            .filter(|name| name.starts_with(&format!("wharfinger-{}-", self.name)))
            .for_each(|name| drop(API.delete(LEASES, &name)));
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(&PLANE, &self.folder).unwrap()
    }

    pub fn class(&self, extra: Value) {
        let class = json!({ "metadata": { "name": self.name }, "provisioner": self.provisioner(), "allowVolumeExpansion": true });
        API.create(CLASSES, &merged(class, extra)).unwrap();
    }

    pub fn claims(&self) -> String {
        format!("/api/v1/namespaces/{}/persistentvolumeclaims", self.name)
    }

    pub fn claim(&self, name: &str) -> Claim {
        self.claim_with(name, json!({}))
    }

    pub fn claim_with(&self, name: &str, extra: Value) -> Claim {
        let claim = json!({
            "metadata": { "name": name },
            "spec": {
                "storageClassName": self.name,
                "accessModes": ["ReadWriteOnce"],
                "resources": { "requests": { "storage": "1Gi" } },
            },
        });
        let uid = text(&API.create(&self.claims(), &merged(claim, extra)).unwrap()["metadata"]["uid"]);
        Claim {
            namespace: self.name.clone(),
            collection: self.claims(),
            name: name.into(),
            volume: format!("pvc-{uid}"),
            uid,
        }
    }

    pub fn clone_of(&self, source: &Claim, name: &str, spec: Value) -> Claim {
        let source = json!({ "dataSource": { "kind": "PersistentVolumeClaim", "name": source.name } });
        self.claim_with(name, json!({ "spec": merged(source, spec) }))
    }

    /// A claim that sets one parameter, which the class must allow.
    pub fn claim_setting(&self, name: &str, parameter: &str, value: &str) -> Claim {
        self.claim_with(
            name,
            json!({ "metadata": { "annotations": { format!("wharfinger.dev/{parameter}"): value } } }),
        )
    }

    /// A bound claim whose directory holds a file.
    pub fn claim_with_data(&self, name: &str) -> Claim {
        let claim = self.claim(name);
        claim.bound();
        fs::write(self.root.join(&claim.volume).join("data"), "precious").unwrap();
        claim
    }

    pub fn has_data(&self, claim: &Claim) -> bool {
        fs::read_to_string(self.root.join(&claim.volume).join("data")).is_ok_and(|data| data == "precious")
    }

    /// Null if there is none.
    pub fn mark(&self, claim: &Claim) -> Value {
        let json = fs::read(self.root.join(format!(".wharfinger/volumes/{}/mark.json", claim.volume)));
        let mark = json.map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap());
        saw(|| format!("the mark of {}: {mark}", claim.volume));
        mark
    }

    #[track_caller]
    pub fn wait_for_state(&self, claim: &Claim, state: &str) {
        eventually(&format!("the mark is {state}"), || self.mark(claim)["state"] == state);
    }

    #[track_caller]
    pub fn wait_until_clean(&self) {
        eventually("the root is clean", || is_clean(&self.root));
    }

    /// Takes a claim of its own from creation to removal. By then the host has seen all that came before.
    pub fn round_trip(&self) {
        let name = format!("{}-trip", self.name);
        if API.get(CLASSES, &name).unwrap().is_null() {
            self.class(json!({ "metadata": { "name": name } }));
        }
        let claim = self.claim_with("trip", json!({ "spec": { "storageClassName": name } }));
        claim.bound();
        claim.reclaim();
        eventually("its mark is gone", || self.mark(&claim).is_null());
    }
}

pub struct Claim {
    namespace: String,
    collection: String,
    pub name: String,
    pub uid: String,
    pub volume: String,
}

impl Claim {
    pub fn get(&self) -> Value {
        API.get(&self.collection, &self.name).unwrap()
    }

    pub fn patch(&self, patch: Value) {
        API.patch(&self.collection, &self.name, &patch).unwrap();
    }

    pub fn resize(&self, size: &str) {
        self.patch(json!({ "spec": { "resources": { "requests": { "storage": size } } } }));
    }

    #[track_caller]
    pub fn wait_for_capacity(&self, size: &str) {
        eventually(&format!("the claim has {size}"), || self.get()["status"]["capacity"]["storage"] == size);
    }

    /// Null if there is none.
    pub fn pv(&self) -> Value {
        API.get(PVS, &self.volume).unwrap()
    }

    pub fn patch_pv(&self, patch: Value) {
        API.patch(PVS, &self.volume, &patch).unwrap();
    }

    pub fn set_policy(&self, policy: &str) {
        self.patch_pv(json!({ "spec": { "persistentVolumeReclaimPolicy": policy } }));
    }

    /// As it is bound to a PV of another name.
    pub fn bound_to(self, volume: &str) -> Self {
        let claim = Self { volume: volume.into(), ..self };
        claim.bound();
        assert_eq!(claim.get()["spec"]["volumeName"], volume);
        claim
    }

    pub fn is_protected(&self) -> bool {
        self.get()["metadata"]["finalizers"].to_string().contains("cloning-protection")
    }

    pub fn has_our_finalizer(&self) -> bool {
        self.pv()["metadata"]["finalizers"].to_string().contains(FINALIZER)
    }

    /// Waits until it is Bound, and returns its PV.
    #[track_caller]
    pub fn bound(&self) -> Value {
        eventually(&format!("claim {} is Bound", self.name), || self.get()["status"]["phase"] == "Bound");
        self.pv()
    }

    pub fn delete(&self) {
        API.delete(&self.collection, &self.name).unwrap();
        eventually("the claim is gone", || self.get().is_null());
    }

    /// Deletes it, and waits until its PV is Released.
    #[track_caller]
    pub fn release(&self) {
        self.delete();
        eventually("the PV is Released", || self.pv()["status"]["phase"] == "Released");
    }

    /// Deletes it, and waits until its PV is gone too.
    #[track_caller]
    pub fn reclaim(&self) {
        self.delete();
        self.wait_until_pv_is_gone();
    }

    #[track_caller]
    pub fn wait_until_pv_is_gone(&self) {
        eventually("the PV is gone", || self.pv().is_null());
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        events(&self.namespace, &format!("involvedObject.uid={},reason={reason}", self.uid))
    }

    #[track_caller]
    pub fn wait_for_warning(&self, reason: &str, words: &str) -> String {
        wait_for_warning(&self.namespace, &format!("involvedObject.uid={},reason={reason}", self.uid), words)
    }

    /// Waits for a Warning with these words, and checks that there is no PV.
    #[track_caller]
    pub fn refused(&self, words: &str) -> String {
        let message = self.wait_for_warning("ProvisioningFailed", words);
        assert_eq!(self.pv(), Value::Null);
        message
    }
}

fn events(namespace: &str, fields: &str) -> Vec<Value> {
    API.list(&format!("/api/v1/namespaces/{namespace}/events"), fields).unwrap()
}

#[track_caller]
pub fn wait_for_warning(namespace: &str, fields: &str, words: &str) -> String {
    let messages = || -> Vec<String> {
        events(namespace, &format!("{fields},type=Warning")).iter().map(|event| text(&event["message"])).collect()
    };
    let what = format!("a Warning says {words:?}");
    match wait_for(&what, || messages().into_iter().find(|message| message.contains(words))) {
        Ok(message) => message,
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
pub fn wait_for_pv_warning(pv: &str, reason: &str, words: &str) {
    wait_for_warning("default", &format!("involvedObject.name={pv},reason={reason}"), words);
}

#[track_caller]
pub fn wait_for_log(host: &Host, words: &str) {
    eventually(&format!("the log says {words:?}"), || host.daemon.log().contains(words));
}

/// Waits until this many hosts advertise a backend with that provisioner.
pub fn wait_for_hosts_of(provisioner: &str, count: usize) {
    let ours = format!("\"provisioner\":\"{provisioner}\"");
    let is_ours = |lease: &&Value| {
        lease["metadata"]["annotations"]["wharfinger.dev/host"].as_str().is_some_and(|advert| advert.contains(&ours))
    };
    eventually("the hosts know of each other", || {
        API.list(LEASES, "").unwrap().iter().filter(is_ours).count() == count
    });
}

/// A PV that we did not make.
pub fn add_pv(world: &World, name: &str, extra: Value) {
    let spec =
        json!({ "storageClassName": world.name, "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"] });
    API.create(PVS, &merged(json!({ "metadata": { "name": name }, "spec": spec }), extra)).unwrap();
}

pub fn add_node(name: &str, labels: Value) {
    let room = json!({ "cpu": "1", "memory": "1Gi", "pods": "100" });
    // A host that was started on it has given it a bare Node.
    register_node(&PLANE.admin_kubeconfig(), name).unwrap();
    API.patch("/api/v1/nodes", name, &json!({ "metadata": { "labels": labels } })).unwrap();
    let status = json!({ "status": { "capacity": room, "allocatable": room } });
    API.patch("/api/v1/nodes", &format!("{name}/status"), &status).unwrap();
}

/// A pod that uses the claim, and may run on the nodes with these labels.
pub fn add_pod(claim: &Claim, labels: Value) -> impl Fn() -> Value {
    let pods = format!("/api/v1/namespaces/{}/pods", claim.namespace);
    let spec = json!({
        "nodeSelector": labels,
        "containers": [{ "name": "app", "image": "never-pulled" }],
        "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim.name } }],
    });
    API.create(&pods, &json!({ "metadata": { "name": claim.name }, "spec": spec })).unwrap();
    move || API.get(&pods, &claim.name).unwrap()
}
