//! Stands in for snapshot-controller in one namespace: it turns VolumeSnapshots into contents, and back.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Api, wait_for};

const VERSION: &str = "snapshot.storage.k8s.io/v1";
pub const CONTENTS: &str = "/apis/snapshot.storage.k8s.io/v1/volumesnapshotcontents";
pub const SNAPSHOT_CLASSES: &str = "/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses";
const PREFIX: &str = "snapshot.storage.kubernetes.io";

pub fn snapshots_in(namespace: &str) -> String {
    format!("/apis/{VERSION}/namespaces/{namespace}/volumesnapshots")
}

/// With no schema. It may be called again.
pub fn define_snapshots(api: &Api) -> Result<()> {
    const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let kinds = [
        ("VolumeSnapshotClass", "volumesnapshotclasses", "Cluster"),
        ("VolumeSnapshot", "volumesnapshots", "Namespaced"),
        ("VolumeSnapshotContent", "volumesnapshotcontents", "Cluster"),
    ];
    for (kind, plural, scope) in kinds {
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        let version = json!({ "name": "v1", "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } });
        let definition = json!({
            "metadata": {
                "name": format!("{plural}.snapshot.storage.k8s.io"),
                "annotations": { "api-approved.kubernetes.io": "unapproved, for tests" },
            },
            "spec": { "group": "snapshot.storage.k8s.io", "scope": scope, "names": { "kind": kind, "plural": plural }, "versions": [version] },
        });
        // Another test may have been first.
        let _ = api.create(DEFINITIONS, &definition);
        wait_for("the CRD is served", || api.list(&format!("/apis/{VERSION}/{plural}"), "").ok())?;
    }
    Ok(())
}

/// It runs until this is dropped.
pub struct SnapshotController {
    _running: mpsc::Sender<()>,
}

impl SnapshotController {
    pub fn start(kubeconfig: &Path, namespace: &str) -> Result<Self> {
        let controller = Controller { api: Api::new(kubeconfig)?, namespace: namespace.into() };
        define_snapshots(&controller.api)?;
        let (running, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(300)) == Err(RecvTimeoutError::Timeout) {
                // Whatever fails is tried again.
                let _ = controller.pass();
            }
        });
        Ok(Self { _running: running })
    }
}

struct Controller {
    api: Api,
    namespace: String,
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

impl Controller {
    fn pass(&self) -> Result<()> {
        let snapshots = self.api.list(&snapshots_in(&self.namespace), "")?;
        let mut contents = self.api.list(CONTENTS, "")?;
        contents.retain(|content| content["spec"]["volumeSnapshotRef"]["namespace"] == self.namespace);
        let is_bound = |content: &Value| content["spec"]["volumeSnapshotRef"]["uid"].is_string();
        for content in contents.iter().filter(|content| is_bound(content) && !is_deleting(content)) {
            let _ = self.set_finalizer(CONTENTS, content, "volumesnapshotcontent-bound-protection", true);
        }
        for snapshot in &snapshots {
            let uid = snapshot["metadata"]["uid"].as_str().unwrap_or_default();
            let given = snapshot["spec"]["source"]["volumeSnapshotContentName"].as_str();
            let name = given.map_or_else(|| format!("snapcontent-{uid}"), String::from);
            let is_its = |content: &&Value| {
                name_of(content) == name && content["spec"]["volumeSnapshotRef"]["name"] == name_of(snapshot)
            };
            let _ = match contents.iter().find(is_its) {
                content if is_deleting(snapshot) => self.end(snapshot, content),
                Some(content) => self.bind(snapshot, content),
                None if given.is_none() => self.ask_for(snapshot, &name),
                None => Ok(()),
            };
        }
        Ok(())
    }

    fn set_finalizer(&self, collection: &str, object: &Value, name: &str, is_wanted: bool) -> Result<()> {
        let (own, metadata) = (json!(format!("{PREFIX}/{name}")), &object["metadata"]);
        let mut finalizers = metadata["finalizers"].as_array().cloned().unwrap_or_default();
        if finalizers.contains(&own) == is_wanted {
            return Ok(());
        }
        finalizers.retain(|other| *other != own);
        finalizers.extend(is_wanted.then_some(own));
        let patch = json!({ "metadata": { "resourceVersion": metadata["resourceVersion"], "finalizers": finalizers } });
        self.api.patch(collection, name_of(object), &patch).map(drop)
    }

    fn claims(&self) -> String {
        format!("/api/v1/namespaces/{}/persistentvolumeclaims", self.namespace)
    }

    fn ask_for(&self, snapshot: &Value, name: &str) -> Result<()> {
        self.set_finalizer(&snapshots_in(&self.namespace), snapshot, "volumesnapshot-bound-protection", true)?;
        let claim = snapshot["spec"]["source"]["persistentVolumeClaimName"].as_str().context("it has no source")?;
        let claim = self.api.get(&self.claims(), claim)?;
        let pv = self
            .api
            .get("/api/v1/persistentvolumes", claim["spec"]["volumeName"].as_str().context("it is unbound")?)?;
        let csi = &pv["spec"]["csi"];
        let is_chosen = |class: &Value| match snapshot["spec"]["volumeSnapshotClassName"].as_str() {
            Some(name) => name_of(class) == name,
            None => {
                class["driver"] == csi["driver"]
                    && class["metadata"]["annotations"][format!("{PREFIX}/is-default-class")] == "true"
            }
        };
        let class = self.api.list(SNAPSHOT_CLASSES, "")?.into_iter().find(is_chosen).context("it has no class")?;
        let spec = json!({
            "driver": class["driver"],
            "deletionPolicy": class["deletionPolicy"],
            "volumeSnapshotClassName": name_of(&class),
            "source": { "volumeHandle": csi["volumeHandle"].as_str().context("its PV is no csi PV")? },
            "sourceVolumeMode": pv["spec"]["volumeMode"],
            "volumeSnapshotRef": { "namespace": self.namespace, "name": name_of(snapshot), "uid": snapshot["metadata"]["uid"] },
        });
        let metadata =
            json!({ "name": name, "finalizers": [format!("{PREFIX}/volumesnapshotcontent-bound-protection")] });
        let content =
            json!({ "apiVersion": VERSION, "kind": "VolumeSnapshotContent", "metadata": metadata, "spec": spec });
        self.api.create(CONTENTS, &content).map(drop)
    }

    fn bind(&self, snapshot: &Value, content: &Value) -> Result<()> {
        let (snapshots, uid) = (snapshots_in(&self.namespace), &snapshot["metadata"]["uid"]);
        self.set_finalizer(&snapshots, snapshot, "volumesnapshot-bound-protection", true)?;
        if content["spec"]["volumeSnapshotRef"]["uid"].is_null() {
            self.api.patch(CONTENTS, name_of(content), &json!({ "spec": { "volumeSnapshotRef": { "uid": uid } } }))?;
        }
        let told = &content["status"];
        let time = told["creationTime"].as_i64().and_then(|nanos| Timestamp::from_second(nanos / 1_000_000_000).ok());
        let status = json!({
            "boundVolumeSnapshotContentName": name_of(content),
            "readyToUse": told["readyToUse"] == true,
            "restoreSize": told["restoreSize"].as_u64().map(|bytes| bytes.to_string()),
            "creationTime": time,
            "error": told["error"],
        });
        if status.as_object().into_iter().flatten().any(|(key, value)| snapshot["status"][key] != *value) {
            self.api.patch(&snapshots, &format!("{}/status", name_of(snapshot)), &json!({ "status": status }))?;
        }
        Ok(())
    }

    fn end(&self, snapshot: &Value, content: Option<&Value>) -> Result<()> {
        let restores_it = |claim: &Value| {
            claim["status"]["phase"] == "Pending" && claim["spec"]["dataSource"]["name"] == name_of(snapshot)
        };
        if self.api.list(&self.claims(), "")?.iter().any(restores_it) {
            return Ok(());
        }
        if let Some(content) = content {
            let annotations = json!({ format!("{PREFIX}/volumesnapshot-being-deleted"): "yes" });
            self.api.patch(CONTENTS, name_of(content), &json!({ "metadata": { "annotations": annotations } }))?;
            if content["spec"]["deletionPolicy"] == "Delete" {
                return self.api.delete(CONTENTS, name_of(content)).map(drop);
            }
        }
        self.set_finalizer(&snapshots_in(&self.namespace), snapshot, "volumesnapshot-bound-protection", false)
    }
}
