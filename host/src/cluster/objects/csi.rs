//! The objects that concern a CSI driver.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolumeSpec};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode};
use serde_json::json;
use wharfinger_storage::model::request::{AccessMode, TopologyTerm, VolumeMode};
use wharfinger_storage::model::secret::SecretRef;

pub(super) const DELETION_SECRET: &str = "volume.kubernetes.io/provisioner-deletion-secret";
/// Under node scope, the node whose driver made the volume.
pub const NODE: &str = "wharfinger.dev/node";

/// What deleting or growing a CSI volume needs of its PV.
#[derive(Clone, Debug, PartialEq)]
pub struct CsiPv {
    pub driver: String,
    pub handle: String,
    pub fs_type: String,
    pub class: String,
    pub mode: VolumeMode,
    pub access_modes: Vec<AccessMode>,
    pub mount_options: Vec<String>,
    pub topology: Vec<TopologyTerm>,
    pub node: Option<String>,
    pub expand_secret: Option<SecretRef>,
    /// `None` if the PV is too old to say whether it has one.
    pub deletion_secret: Option<Option<SecretRef>>,
}

impl CsiPv {
    pub(super) fn of(spec: &PersistentVolumeSpec, annotations: &BTreeMap<String, String>) -> Option<Self> {
        let source = spec.csi.as_ref()?;
        let secret = |namespace: Option<&String>, name: Option<&String>| {
            let secret = SecretRef { namespace: namespace?.clone(), name: name?.clone() };
            Some(Some(secret).filter(|secret| !secret.namespace.is_empty() && !secret.name.is_empty()))
        };
        let deletion = |part: &str| annotations.get(&format!("{DELETION_SECRET}-{part}"));
        let expand = source.controller_expand_secret_ref.as_ref();
        let terms = spec.node_affinity.iter().flat_map(|affinity| &affinity.required);
        let modes = spec.access_modes.iter().flatten();
        Some(Self {
            driver: source.driver.clone(),
            handle: source.volume_handle.clone(),
            fs_type: source.fs_type.clone().unwrap_or_default(),
            class: spec.storage_class_name.clone().unwrap_or_default(),
            mode: if spec.volume_mode.as_deref() == Some("Block") { VolumeMode::Block } else { VolumeMode::Filesystem },
            access_modes: modes.filter_map(|mode| serde_json::from_value(json!(mode)).ok()).collect(),
            mount_options: spec.mount_options.clone().unwrap_or_default(),
            topology: terms.flat_map(|required| &required.node_selector_terms).filter_map(term).collect(),
            node: annotations.get(NODE).cloned(),
            expand_secret: expand.and_then(|found| secret(found.namespace.as_ref(), found.name.as_ref())?),
            deletion_secret: secret(deletion("namespace"), deletion("name")),
        })
    }
}

/// `None` unless it is of the kind that a provisioner writes.
fn term(term: &NodeSelectorTerm) -> Option<TopologyTerm> {
    let expressions = term.match_expressions.as_ref().filter(|expressions| !expressions.is_empty())?;
    expressions
        .iter()
        .map(|rule| Some((rule.key.clone(), rule.values.clone().filter(|_| rule.operator == "In")?)))
        .collect()
}

#[derive(PartialEq)]
pub struct CsiNode {
    pub name: String,
    /// By driver.
    pub topology_keys: BTreeMap<String, Vec<String>>,
}

impl From<CSINode> for CsiNode {
    fn from(node: CSINode) -> Self {
        let drivers = node.spec.drivers.into_iter();
        Self {
            name: node.metadata.name.unwrap_or_default(),
            topology_keys: drivers.map(|driver| (driver.name, driver.topology_keys.unwrap_or_default())).collect(),
        }
    }
}

#[derive(PartialEq)]
pub struct CsiDriver {
    pub wants_capacity: bool,
}

impl From<CSIDriver> for CsiDriver {
    fn from(driver: CSIDriver) -> Self {
        Self { wants_capacity: driver.spec.storage_capacity == Some(true) }
    }
}
