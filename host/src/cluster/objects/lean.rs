//! A claim or a PV, read without its `managedFields`. Those are half of its text, and the dearest part to parse.

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use serde::{Deserialize, Deserializer};

use super::claim::Claim;
use super::pv::Pv;

#[derive(Clone, Debug)]
pub struct Lean<K>(K);

#[derive(Deserialize)]
struct Parts<Spec, Status> {
    #[serde(default)]
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
}

impl From<Metadata> for ObjectMeta {
    fn from(read: Metadata) -> Self {
        Self {
            name: read.name,
            namespace: read.namespace,
            uid: read.uid,
            resource_version: read.resource_version,
            creation_timestamp: read.creation_timestamp,
            deletion_timestamp: read.deletion_timestamp,
            annotations: read.annotations,
            finalizers: read.finalizers,
            ..Default::default()
        }
    }
}

macro_rules! lean {
    ($whole:ident => $trimmed:ident) => {
        impl<'de> Deserialize<'de> for Lean<$whole> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let Parts { metadata, spec, status } = Parts::deserialize(deserializer)?;
                Ok(Self($whole { metadata: metadata.into(), spec, status }))
            }
        }

        impl From<Lean<$whole>> for $trimmed {
            fn from(Lean(object): Lean<$whole>) -> Self {
                object.into()
            }
        }
    };
}

lean!(PersistentVolumeClaim => Claim);
lean!(PersistentVolume => Pv);

impl<K: Resource<DynamicType = ()>> Resource for Lean<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
