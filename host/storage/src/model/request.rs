//! What a claim and its class asked for, in a form that outlives them both.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::snapshot;

pub type Parameters = BTreeMap<String, String>;

/// Node labels, each with the values that it may have.
pub type TopologyTerm = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    pub claim: ClaimRef,
    pub class: String,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    pub mode: VolumeMode,
    pub access_modes: Vec<AccessMode>,
    pub policy: Policy,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mount_options: Vec<String>,
    /// The nodes that may use the volume match one of these. Empty means any node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topology: Vec<TopologyTerm>,
    pub parameters: Parameters,
    /// What it is to be a copy of, unless a CSI driver does the copying.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// The claim's name, or the VolumeSnapshot's, in the namespace of the copy's own.
    pub claim: String,
    pub volume: String,
}

impl Origin {
    /// For the claim's events.
    pub fn progress(&self) -> String {
        let verb = if snapshot::is_name(&self.volume) { "Restoring snapshot" } else { "Copying claim" };
        format!("{verb} {}", self.claim)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl ClaimRef {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

// The variants below are spelled as Kubernetes spells them, and serialised into PVs as they are.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VolumeMode {
    Filesystem,
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    Delete,
    Retain,
}

impl Policy {
    /// Whatever is not plainly Delete keeps the data.
    pub fn from_name(name: Option<&str>) -> Self {
        if name == Some("Delete") { Self::Delete } else { Self::Retain }
    }
}
