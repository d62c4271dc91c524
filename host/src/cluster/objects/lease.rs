//! A Lease whose times are never parsed. They are by another machine's clock, and may be beyond what jiff can hold.

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub metadata: ObjectMeta,
    pub spec: LeaseSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub holder_identity: Option<String>,
    pub lease_duration_seconds: Option<i32>,
    pub lease_transitions: Option<i32>,
    pub acquire_time: Value,
    pub renew_time: Value,
}

impl Lease {
    /// For people, and for hosts of release 0.1.0.
    pub fn now() -> Value {
        json!(MicroTime(Timestamp::now()))
    }

    /// When this field manager last changed it, or else when it was made, by the API server's clock.
    pub fn written_by(&self, manager: &str) -> Option<Timestamp> {
        let mut entries = self.metadata.managed_fields.iter().flatten();
        let written = entries.find(|entry| entry.manager.as_deref() == Some(manager)).and_then(|own| own.time.as_ref());
        written.or(self.metadata.creation_timestamp.as_ref()).map(|time| time.0)
    }

    /// It grows with each write, unless etcd is restored.
    pub fn revision(&self) -> Option<u64> {
        self.metadata.resource_version.as_ref()?.parse().ok()
    }
}

impl k8s_openapi::Resource for Lease {
    const API_VERSION: &'static str = "coordination.k8s.io/v1";
    const GROUP: &'static str = "coordination.k8s.io";
    const KIND: &'static str = "Lease";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "leases";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Lease {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
