//! A claim's status during expansion, kept as external-resizer keeps it.

use k8s_openapi::api::core::v1::{PersistentVolumeClaimCondition as Condition, PersistentVolumeClaimStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use wharfinger_storage::model::error::Error;
use wharfinger_storage::model::text::clip;

use super::quantity::storage;

const RESIZING: &str = "Resizing";
const ERROR: &str = "ControllerResizeError";
const FILESYSTEM_PENDING: &str = "FileSystemResizePending";
const NODE_ERROR: &str = "NodeResizeError";
const CONDITIONS: [&str; 4] = [RESIZING, ERROR, FILESYSTEM_PENDING, NODE_ERROR];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resize {
    pub capacity: Option<String>,
    allocated: Option<String>,
    stage: Option<String>,
    conditions: Vec<Condition>,
}

impl From<PersistentVolumeClaimStatus> for Resize {
    fn from(status: PersistentVolumeClaimStatus) -> Self {
        Self {
            capacity: storage(status.capacity),
            allocated: storage(status.allocated_resources),
            stage: status.allocated_resource_statuses.and_then(|mut stages| stages.remove("storage")),
            conditions: status.conditions.unwrap_or_default(),
        }
    }
}

impl Resize {
    pub fn is_under_way(&self) -> bool {
        self.stage.is_some() || self.has(RESIZING) || self.has(ERROR)
    }

    /// Another try at the same size changes nothing, so that retries write nothing.
    pub fn started(mut self, size: &str) -> Self {
        // Before Kubernetes 1.32 only the conditions are kept.
        if !self.has(RESIZING) || self.allocated.as_deref().is_some_and(|allocated| allocated != size) {
            self = self.cleared();
        }
        self.allocated = Some(size.into());
        self.stage.get_or_insert_with(|| "ControllerResizeInProgress".into());
        self.with(RESIZING, None)
    }

    pub fn failed(mut self, error: &Error) -> Self {
        if error.kind.waits_for_change() {
            self.stage = Some("ControllerResizeInfeasible".into());
        }
        if error.kind.is_final() { self.with(ERROR, Some(clip(&error.message, 1024))) } else { self }
    }

    /// What kubelet has said of an earlier try stays.
    pub fn left_to_node(mut self, is_for_kubelet: bool) -> Self {
        let actor = if is_for_kubelet { "kubelet" } else { "a host with growAttached" };
        let message = format!("Waiting for {actor}, on a node where a pod uses the volume.");
        self.conditions.retain(|condition| ![RESIZING, ERROR].contains(&condition.type_.as_str()));
        Self { stage: Some("NodeResizePending".into()), ..self }.with(FILESYSTEM_PENDING, Some(message))
    }

    /// Whether kubelet has given up, and will try again only once the controller has checked its own part.
    pub fn is_handed_back(&self) -> bool {
        match self.stage.as_deref() {
            Some("NodeResizeInfeasible") => true,
            // That check failed.
            Some("ControllerResizeInfeasible") => self.has(FILESYSTEM_PENDING),
            _ => false,
        }
    }

    pub fn allocated(&self) -> Option<&String> {
        self.allocated.as_ref()
    }

    pub fn with_allocated(self, size: &str) -> Self {
        Self { allocated: Some(size.into()), ..self }
    }

    pub fn waits_for_node(&self) -> bool {
        self.has(FILESYSTEM_PENDING) || self.stage.as_ref().is_some_and(|stage| stage.starts_with("NodeResize"))
    }

    pub fn finished(self, capacity: String) -> Self {
        Self { capacity: Some(capacity), ..self.cleared() }
    }

    /// A merge patch for the claim's status.
    pub fn patch(&self) -> Value {
        let by_resource = |value: &Option<String>| json!({ "storage": value });
        let mut patch = json!({ "status": {
            "capacity": by_resource(&self.capacity),
            "allocatedResources": by_resource(&self.allocated),
            "allocatedResourceStatuses": by_resource(&self.stage),
            "conditions": self.conditions,
        }});
        // Tells kubelet that it has no part in this expansion.
        let is_done = self.stage.is_none().then_some("true");
        patch["metadata"]["annotations"]["volume.kubernetes.io/node-expansion-not-required"] = json!(is_done);
        patch
    }

    fn cleared(mut self) -> Self {
        self.conditions.retain(|condition| !CONDITIONS.contains(&condition.type_.as_str()));
        Self { stage: None, ..self }
    }

    fn has(&self, kind: &str) -> bool {
        self.conditions.iter().any(|condition| condition.type_ == kind)
    }

    fn with(mut self, kind: &str, message: Option<String>) -> Self {
        match self.conditions.iter_mut().find(|condition| condition.type_ == kind) {
            Some(condition) => condition.message = message,
            None => self.conditions.push(Condition {
                type_: kind.into(),
                status: "True".into(),
                last_transition_time: Some(Time(Timestamp::now())),
                message,
                ..Default::default()
            }),
        }
        self
    }
}
