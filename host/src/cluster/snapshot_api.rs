//! Live reads and writes of Kubernetes' snapshot objects. They are custom resources, so a cluster may lack them.

use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch};
use serde_json::{Value, json};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::text::is_dns_name;

use super::api::{KubeApi, ask, find, list};
use super::objects::caps::MORE;
use super::objects::{CONTENT_FINALIZER, Content, ContentStatus, VolumeSnapshotContent};

pub const GROUP: &str = "snapshot.storage.k8s.io";

fn resource(kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, "v1", kind), plural)
}

/// `None` is for all namespaces.
pub fn snapshots(kube: &KubeApi, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource = resource("VolumeSnapshot", "volumesnapshots");
    match namespace {
        Some(namespace) => Api::namespaced_with(kube.client.clone(), namespace, &resource),
        None => Api::all_with(kube.client.clone(), &resource),
    }
}

/// For fields that [`Content`] lacks.
pub fn contents(kube: &KubeApi) -> Api<DynamicObject> {
    Api::all_with(kube.client.clone(), &resource("VolumeSnapshotContent", "volumesnapshotcontents"))
}

pub async fn are_installed(kube: &KubeApi) -> Result<bool> {
    let probe = async {
        match contents(kube).list(&ListParams::default().limit(1)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            listed => listed.map(|_| true),
        }
    };
    ask("list the VolumeSnapshotContents", probe).await
}

impl KubeApi {
    pub fn content_api(&self) -> Api<VolumeSnapshotContent> {
        Api::all(self.client.clone())
    }

    pub async fn snapshot(&self, namespace: &str, name: &str) -> Result<Option<DynamicObject>> {
        find("read the VolumeSnapshot", snapshots(self, Some(namespace)).get(name)).await
    }

    pub async fn content(&self, name: &str) -> Result<Option<Content>> {
        Ok(find("read the VolumeSnapshotContent", self.content_api().get(name)).await?.map(Content::from))
    }

    /// None if the cluster lacks their CRD.
    pub async fn contents_of(&self, driver: &str) -> Result<Vec<Content>> {
        if !are_installed(self).await? {
            return Ok(Vec::new());
        }
        let keep = |found| Some(Content::from(found)).filter(|content| content.driver == driver);
        list("list the VolumeSnapshotContents", &self.content_api(), "", keep).await
    }

    pub async fn snapshot_parameters(&self, class: &str) -> Result<Parameters> {
        let classes = Api::<DynamicObject>::all_with(
            self.client.clone(),
            &resource("VolumeSnapshotClass", "volumesnapshotclasses"),
        );
        let found =
            if is_dns_name(class) { find("read the VolumeSnapshotClass", classes.get(class)).await? } else { None };
        let found = found
            .ok_or_else(|| Kind::Failed.error(format!("VolumeSnapshotClass {class:?} does not exist: create it")))?;
        Ok(serde_json::from_value(found.data["parameters"].clone()).unwrap_or_default())
    }

    /// Fails if the content has changed since it was read, as do the other writes.
    pub async fn patch_content(&self, content: &Content, mut patch: Value) -> Result<Content> {
        patch["metadata"]["resourceVersion"] = json!(content.version);
        let (api, params) = (self.content_api(), Default::default());
        ask("update the content", api.patch(&content.name, &params, &Patch::Merge(patch))).await.map(Content::from)
    }

    /// What `status` leaves out stays as it is, but for an error.
    pub async fn write_content_status(&self, content: &Content, status: &ContentStatus) -> Result<Content> {
        let mut fields =
            json!({ "snapshotHandle": status.handle, "restoreSize": status.bytes, "creationTime": status.cut });
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        fields["readyToUse"] = json!(status.is_ready);
        fields["error"] =
            json!(status.error.as_ref().map(|message| json!({ "message": message, "time": Timestamp::now() })));
        let patch = Patch::Merge(json!({ "metadata": { "resourceVersion": content.version }, "status": fields }));
        let (api, params) = (self.content_api(), Default::default());
        ask("update the content's status", api.patch_status(&content.name, &params, &patch)).await.map(Content::from)
    }

    pub async fn release_content(&self, content: &Content) -> Result<()> {
        // They are written back as one list.
        if content.finalizers.iter().any(|name| name == MORE) {
            return Err(Kind::Invalid.error("the content has more finalizers than the host reads: remove some"));
        }
        let others: Vec<&String> = content.finalizers.iter().filter(|name| *name != CONTENT_FINALIZER).collect();
        let patch = Patch::Merge(json!({ "metadata": { "resourceVersion": content.version, "finalizers": others } }));
        find("release the content", self.content_api().patch(&content.name, &Default::default(), &patch))
            .await
            .map(drop)
    }
}
