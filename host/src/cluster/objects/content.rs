//! A VolumeSnapshotContent: what snapshot-controller, or an administrator, asks of a driver.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{ClusterResourceScope, Metadata, Resource};
use serde::Deserialize;
use serde_json::Value;
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::request::{ClaimRef, Policy};
use wharfinger_storage::model::snapshot;

use super::csi::NODE;

pub const CONTENT_FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
pub const BEING_CREATED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-created";
const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";

#[derive(Clone, Debug, Deserialize)]
pub struct VolumeSnapshotContent {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl Resource for VolumeSnapshotContent {
    const API_VERSION: &str = "snapshot.storage.k8s.io/v1";
    const GROUP: &str = "snapshot.storage.k8s.io";
    const KIND: &str = "VolumeSnapshotContent";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "volumesnapshotcontents";
    type Scope = ClusterResourceScope;
}

impl Metadata for VolumeSnapshotContent {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub driver: String,
    /// The name of the snapshot that it has, or is to get.
    pub snapshot: String,
    /// Where that lies. `None` if its handle is none of ours, or names a volume in place of a snapshot. Also if
    /// it is let go before it has got one, so that any host can release it.
    pub store: Option<String>,
    /// The volume that it asks for a snapshot of. `None` if it names a snapshot that exists.
    pub volume: Option<String>,
    pub class: Option<String>,
    pub is_retained: bool,
    /// Its VolumeSnapshot. The UID is empty until the two are bound.
    pub owner: ClaimRef,
    /// The one node that has the snapshot, as that node's host has noted.
    pub node: Option<String>,
    pub finalizers: Vec<String>,
    pub is_being_created: bool,
    /// It is being deleted, and no VolumeSnapshot needs it any more.
    pub is_let_go: bool,
    pub status: ContentStatus,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContentStatus {
    pub handle: Option<String>,
    pub is_ready: bool,
    pub bytes: Option<u64>,
    /// In nanoseconds since 1970.
    pub cut: Option<u64>,
    pub error: Option<String>,
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(String::from)
}

impl From<VolumeSnapshotContent> for Content {
    fn from(VolumeSnapshotContent { metadata, spec, status }: VolumeSnapshotContent) -> Self {
        let (uid, annotations) = (metadata.uid.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let finalizers = metadata.finalizers.unwrap_or_default();
        let part = |key: &str| text(&spec["volumeSnapshotRef"][key]).unwrap_or_default();
        let owner = ClaimRef { namespace: part("namespace"), name: part("name"), uid: part("uid") };

        let given = text(&spec["source"]["snapshotHandle"]);
        let is_unbound = given.is_some() && owner.uid.is_empty();
        let volume = spec["source"]["volumeHandle"].as_str().and_then(CsiHandle::parse).filter(|_| given.is_none());
        let handle = match given.or_else(|| text(&status["snapshotHandle"])) {
            Some(handle) => CsiHandle::parse(&handle).filter(|handle| snapshot::is_name(&handle.name)),
            None => volume.clone().map(|volume| CsiHandle { name: snapshot::name_for(&uid), ..volume }),
        };
        let is_held = finalizers.iter().any(|name| name == CONTENT_FINALIZER);
        let is_let_go = metadata.deletion_timestamp.is_some()
            && (annotations.contains_key(BEING_DELETED) || is_unbound || !is_held);
        let is_being_created = annotations.contains_key(BEING_CREATED);
        // A host stores nothing before it has annotated the content, and takes that back only once it has told a handle.
        let never_got_any = is_let_go && volume.is_some() && !is_being_created && status["snapshotHandle"].is_null();
        Self {
            name: metadata.name.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            driver: text(&spec["driver"]).unwrap_or_default(),
            snapshot: handle.as_ref().map_or_else(|| snapshot::name_for(&uid), |handle| handle.name.clone()),
            store: handle.filter(|_| !never_got_any).map(|handle| handle.store),
            volume: volume.map(|volume| volume.name),
            class: text(&spec["volumeSnapshotClassName"]),
            is_retained: Policy::from_name(spec["deletionPolicy"].as_str()) == Policy::Retain,
            owner,
            node: annotations.get(NODE).cloned(),
            is_being_created,
            is_let_go,
            status: ContentStatus {
                handle: text(&status["snapshotHandle"]),
                is_ready: status["readyToUse"] == true,
                bytes: status["restoreSize"].as_u64(),
                cut: status["creationTime"].as_u64(),
                error: text(&status["error"]["message"]),
            },
            finalizers,
            uid,
        }
    }
}

impl Content {
    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name == CONTENT_FINALIZER)
    }

    /// One that is on its way out without the finalizer is no order: someone may have taken that off to prevent it.
    pub fn orders_deletion(&self) -> bool {
        self.is_let_go && self.has_finalizer() && !self.is_retained
    }

    /// Whether someone waits for the host.
    pub fn is_due(&self) -> bool {
        if self.is_let_go { self.has_finalizer() } else { !self.status.is_ready || self.is_being_created }
    }

    /// Who is told of trouble: its tenant, while there is one.
    pub fn audience(&self) -> ObjectReference {
        let (kind, namespace, name, uid) = match self.is_let_go || self.owner.uid.is_empty() {
            true => (VolumeSnapshotContent::KIND, None, &self.name, &self.uid),
            false => ("VolumeSnapshot", Some(self.owner.namespace.clone()), &self.owner.name, &self.owner.uid),
        };
        ObjectReference {
            api_version: Some(VolumeSnapshotContent::API_VERSION.into()),
            kind: Some(kind.into()),
            namespace,
            name: Some(name.clone()),
            uid: Some(uid.clone()),
            ..Default::default()
        }
    }

    pub fn failure_reason(&self) -> &'static str {
        if self.is_let_go { "SnapshotDeleteError" } else { "SnapshotCreationFailed" }
    }
}
