//! Kubernetes' wish that a node be able to reach a volume.

use std::collections::BTreeMap;

use k8s_openapi::api::storage::v1::VolumeAttachment;

/// It holds back the next node's attachment until this one's node is shut out.
pub const ATTACHMENT_FINALIZER: &str = "wharfinger.dev/fence";

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub driver: String,
    pub volume: Option<String>,
    pub node: String,
    pub is_deleting: bool,
    pub has_finalizer: bool,
    /// What its node has been told. `None` until it is attached.
    pub told: Option<BTreeMap<String, String>>,
    pub error: Option<String>,
}

impl From<VolumeAttachment> for Attachment {
    fn from(VolumeAttachment { metadata, spec, status }: VolumeAttachment) -> Self {
        let status = status.unwrap_or_default();
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            driver: spec.attacher,
            volume: spec.source.persistent_volume_name,
            node: spec.node_name,
            is_deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer: metadata.finalizers.iter().flatten().any(|name| name == ATTACHMENT_FINALIZER),
            told: status.attached.then(|| status.attachment_metadata.unwrap_or_default()),
            error: status.attach_error.and_then(|error| error.message),
        }
    }
}

impl Attachment {
    /// Whether someone waits for the host.
    pub fn is_due(&self) -> bool {
        if self.is_deleting { self.has_finalizer } else { self.told.is_none() }
    }
}
