//! Live reads and writes of VolumeAttachments.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::request::Parameters;

use super::api::{KubeApi, ask, find, list};
use super::objects::{ATTACHMENT_FINALIZER, Attachment};

impl KubeApi {
    fn attachment_api(&self) -> Api<VolumeAttachment> {
        Api::all(self.client.clone())
    }

    pub async fn attachments(&self, is_wanted: impl Fn(&Attachment) -> bool) -> Result<Vec<Attachment>> {
        let keep = |found| Some(Attachment::from(found)).filter(&is_wanted);
        list("list the VolumeAttachments", &self.attachment_api(), "", keep).await
    }

    /// An `iscsi` PV has no attachment, and a pod that was deleted by force is gone before its volume is unmounted.
    pub async fn node_that_uses(&self, iqn: &str, lun: i32) -> Result<Option<String>> {
        let has_it = |node: Node| {
            let is_it = |name: &String| name.ends_with(&format!("{iqn}:{lun}"));
            node.status.as_ref()?.volumes_in_use.as_ref()?.iter().any(is_it).then(|| node.name_any())
        };
        Ok(list("list the nodes", &Api::all(self.client.clone()), "", has_it).await?.into_iter().next())
    }

    /// Fails if it has changed or gone since it was read.
    pub async fn hold_attachment(&self, found: &Attachment) -> Result<()> {
        let metadata = json!({ "resourceVersion": found.version, "finalizers": [ATTACHMENT_FINALIZER] });
        let patch = Patch::Strategic(json!({ "metadata": metadata }));
        ask("hold the attachment", self.attachment_api().patch(&found.name, &Default::default(), &patch))
            .await
            .map(drop)
    }

    pub async fn release_attachment(&self, found: &Attachment) -> Result<()> {
        let metadata = json!({ "uid": found.uid, "$deleteFromPrimitiveList/finalizers": [ATTACHMENT_FINALIZER] });
        let patch = Patch::Strategic(json!({ "metadata": metadata }));
        find("release the attachment", self.attachment_api().patch(&found.name, &Default::default(), &patch))
            .await
            .map(drop)
    }

    pub async fn mark_attached(&self, found: &Attachment, told: &Parameters) -> Result<()> {
        let outdated = found.told.iter().flatten().map(|(key, _)| (key.clone(), Value::Null));
        let told: Value = outdated.chain(told.iter().map(|(key, value)| (key.clone(), json!(value)))).collect();
        self.patch_attachment(found, json!({ "attached": true, "attachmentMetadata": told, "attachError": null })).await
    }

    /// Kubernetes shows it in the events of the pod.
    pub async fn refuse_attachment(&self, found: &Attachment, message: &str) -> Result<()> {
        self.patch_attachment(found, json!({ "attachError": { "message": message, "time": Timestamp::now() } })).await
    }

    /// The next attachment of that volume and node has the same name.
    async fn patch_attachment(&self, found: &Attachment, status: Value) -> Result<()> {
        let patch = Patch::Merge(json!({ "metadata": { "uid": found.uid }, "status": status }));
        let (api, params) = (self.attachment_api(), Default::default());
        find("update the attachment", api.patch_status(&found.name, &params, &patch)).await.map(drop)
    }
}
