//! A namespace with a snapshot controller, and the snapshots in it.

use std::fs;

use serde_json::{Value, json};
pub use wharfinger_tests::snapshot_controller::{CONTENTS, SNAPSHOT_CLASSES};
use wharfinger_tests::snapshot_controller::{SnapshotController, snapshots_in};
use wharfinger_tests::{Host, eventually, wait_for};

use crate::csi::rig::copy_of;
use crate::world::*;

/// It registers with no kubelet.
pub fn make_driver(world: &mut World) {
    world.config["kubeletRoot"] = json!("none");
    world.configure(json!({ "csiDriver": true }));
}

pub fn object(kind: &str, name: &str, rest: Value) -> Value {
    merged(json!({ "apiVersion": "snapshot.storage.k8s.io/v1", "kind": kind, "metadata": { "name": name } }), rest)
}

pub struct Snapshots {
    namespace: String,
    _controller: SnapshotController,
}

/// With the plugin `local`, a class of each kind, and a running host.
pub fn with_directories() -> (World, Snapshots, Host) {
    let mut world = World::new("local");
    make_driver(&mut world);
    world.class(json!({}));
    let snapshots = Snapshots::with_class(&world, &world.provisioner());
    let host = world.host();
    (world, snapshots, host)
}

impl Snapshots {
    pub fn new(world: &World) -> Self {
        let controller = SnapshotController::start(&PLANE.admin_kubeconfig(), &world.name).unwrap();
        Self { namespace: world.name.clone(), _controller: controller }
    }

    /// The class has the world's name, and allows live copies.
    pub fn with_class(world: &World, driver: &str) -> Self {
        let snapshots = Self::new(world);
        snapshots.class(&world.name, driver, json!({ "parameters": { "allowLiveCopy": "true" } }));
        snapshots
    }

    pub fn class(&self, name: &str, driver: &str, extra: Value) {
        let class = object("VolumeSnapshotClass", name, json!({ "driver": driver, "deletionPolicy": "Delete" }));
        API.create(SNAPSHOT_CLASSES, &merged(class, extra)).unwrap();
    }

    pub fn take(&self, claim: &Claim, name: &str) -> Snapshot {
        self.take_with(claim, name, Some(&self.namespace))
    }

    pub fn take_with(&self, claim: &Claim, name: &str, class: Option<&str>) -> Snapshot {
        self.create(
            name,
            json!({ "source": { "persistentVolumeClaimName": claim.name }, "volumeSnapshotClassName": class }),
        )
    }

    /// A content for a snapshot that exists, which is reserved for the VolumeSnapshot `name`. Returns its own name.
    pub fn content_for(&self, name: &str, driver: &str, handle: &str, policy: &str) -> String {
        let spec = json!({
            "driver": driver,
            "deletionPolicy": policy,
            "source": { "snapshotHandle": handle },
            "volumeSnapshotRef": { "namespace": self.namespace, "name": name },
        });
        let content = format!("{}-{name}", self.namespace);
        API.create(CONTENTS, &object("VolumeSnapshotContent", &content, json!({ "spec": spec }))).unwrap();
        content
    }

    pub fn bind(&self, name: &str, content: &str) -> Snapshot {
        self.create(name, json!({ "source": { "volumeSnapshotContentName": content } }))
    }

    fn create(&self, name: &str, spec: Value) -> Snapshot {
        let snapshot = object("VolumeSnapshot", name, json!({ "spec": spec }));
        API.create(&snapshots_in(&self.namespace), &snapshot).unwrap();
        self.named(name)
    }

    pub fn named(&self, name: &str) -> Snapshot {
        let found = API.get(&snapshots_in(&self.namespace), name).unwrap();
        let uid = text(&found["metadata"]["uid"]);
        let given = found["spec"]["source"]["volumeSnapshotContentName"].as_str();
        let content = given.map_or_else(|| format!("snapcontent-{uid}"), String::from);
        Snapshot { namespace: self.namespace.clone(), name: name.into(), uid, content }
    }
}

pub struct Snapshot {
    namespace: String,
    pub name: String,
    uid: String,
    pub content: String,
}

impl Snapshot {
    pub fn get(&self) -> Value {
        API.get(&snapshots_in(&self.namespace), &self.name).unwrap()
    }

    /// Null if there is none.
    pub fn content(&self) -> Value {
        API.get(CONTENTS, &self.content).unwrap()
    }

    /// The name that the host gives a snapshot that it takes for this.
    pub fn stored_name(&self) -> String {
        let uid = wait_for("it has a content", || self.content()["metadata"]["uid"].as_str().map(String::from));
        format!("snap-{}", uid.unwrap())
    }

    /// Returns its handle.
    #[track_caller]
    pub fn ready(&self) -> String {
        eventually(&format!("snapshot {} is ready", self.name), || {
            self.get()["status"]["readyToUse"] == true && !self.content().to_string().contains("being-created\":\"")
        });
        text(&self.content()["status"]["snapshotHandle"])
    }

    #[track_caller]
    pub fn fails(&self, words: &str) {
        eventually(&format!("snapshot {} fails with {words:?}", self.name), || {
            self.content()["status"]["error"]["message"].as_str().is_some_and(|message| message.contains(words))
        });
        assert_eq!(self.content()["status"]["readyToUse"], false);
    }

    #[track_caller]
    pub fn wait_for_warning(&self, words: &str) {
        wait_for_warning(&self.namespace, &format!("involvedObject.uid={}", self.uid), words);
    }

    pub fn set_policy(&self, policy: &str) {
        API.patch(CONTENTS, &self.content, &json!({ "spec": { "deletionPolicy": policy } })).unwrap();
    }

    pub fn order_deletion(&self) {
        API.delete(&snapshots_in(&self.namespace), &self.name).unwrap();
    }

    #[track_caller]
    pub fn delete(&self) {
        self.order_deletion();
        eventually(&format!("snapshot {} is gone", self.name), || self.get().is_null());
    }

    /// Deletes it and its content, and leaves the data.
    #[track_caller]
    pub fn abandon(&self) {
        self.set_policy("Retain");
        self.delete();
        delete_content(&self.content);
    }

    pub fn restore(&self, world: &World, name: &str, spec: Value) -> Claim {
        world.claim_with(name, merged(copy_of("VolumeSnapshot", &self.name), json!({ "spec": spec })))
    }
}

#[track_caller]
pub fn delete_content(name: &str) {
    // An unbound content gets none from the controller. Velero's is a copy of one that had it.
    let finalizers = ["snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"];
    API.patch(CONTENTS, name, &json!({ "metadata": { "finalizers": finalizers } })).unwrap();
    API.delete(CONTENTS, name).unwrap();
    eventually("the content is gone", || API.get(CONTENTS, name).unwrap().is_null());
}

/// The snapshots that have a record in the world's root.
pub fn stored(world: &World) -> Vec<String> {
    names(&world.root.join(".wharfinger/volumes")).into_iter().filter(|name| name.starts_with("snap-")).collect()
}

pub fn write(world: &World, claim: &Claim, data: &str) {
    fs::write(world.root.join(&claim.volume).join("data"), data).unwrap();
}

pub fn sized(size: &str) -> Value {
    json!({ "resources": { "requests": { "storage": size } } })
}
