//! The objects that concern a CSI driver. Its PVs are written as external-provisioner writes them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeSpec};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, VolumeAttachment};
use serde_json::json;
use wharfinger_storage::model::csi::Purpose;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::mark::{Mark, Offer};
use wharfinger_storage::model::request::{AccessMode, TopologyTerm, VolumeMode};
use wharfinger_storage::model::secret::SecretRef;
use wharfinger_storage::model::source::Source;

use super::pv;

const DELETION_SECRET: &str = "volume.kubernetes.io/provisioner-deletion-secret";
const MODIFY_SECRET: &str = "volume.kubernetes.io/controller-modify-secret";
const IDENTITY: &str = "storage.kubernetes.io/csiProvisionerIdentity";
/// Under node scope, the node whose driver made the volume.
const NODE: &str = "wharfinger.dev/node";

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

/// `node` is given under node scope.
pub fn new_csi_pv(mark: &Mark, identity: &str, node: Option<&str>) -> Result<PersistentVolume> {
    let (Some(terms), Some(Offer { bytes, source: Source::Csi(made), .. })) = (&mark.csi, &mark.offer) else {
        return Err(pv::incomplete());
    };
    let ask = terms.ask.as_ref().ok_or_else(pv::incomplete)?;
    let secret = |purpose| terms.secrets.get(&purpose);
    let mut attributes = made.context.clone();
    attributes.entry(IDENTITY.into()).or_insert_with(|| identity.into());
    let mut pv = pv::outline(mark, *bytes, &made.topology);
    pv["spec"]["volumeAttributesClassName"] = json!(terms.attributes_class);
    pv["spec"]["csi"] = json!({
        "driver": mark.store,
        "volumeHandle": made.handle,
        "volumeAttributes": attributes,
        "fsType": (mark.request.mode == VolumeMode::Filesystem).then_some(&ask.fs_type),
        "readOnly": ask.read_only,
        "controllerPublishSecretRef": secret(Purpose::ControllerPublish),
        "controllerExpandSecretRef": secret(Purpose::ControllerExpand),
        "nodeStageSecretRef": secret(Purpose::NodeStage),
        "nodePublishSecretRef": secret(Purpose::NodePublish),
        "nodeExpandSecretRef": secret(Purpose::NodeExpand),
    });
    // Empty values say that there is none, so that nobody falls back on the class.
    let none = SecretRef { namespace: String::new(), name: String::new() };
    let annotations = &mut pv["metadata"]["annotations"];
    let secrets = [
        (DELETION_SECRET, secret(Purpose::Provisioner).or(Some(&none))),
        (MODIFY_SECRET, secret(Purpose::ControllerModify)),
    ];
    for (key, secret) in secrets.into_iter().filter_map(|(key, secret)| Some((key, secret?))) {
        annotations[format!("{key}-namespace")] = json!(secret.namespace);
        annotations[format!("{key}-name")] = json!(secret.name);
    }
    if let Some(node) = node {
        annotations[NODE] = json!(node);
    }
    pv::finish(pv)
}

#[derive(PartialEq)]
pub struct Attachment {
    pub name: String,
    pub driver: String,
    pub volume: Option<String>,
    pub node: String,
}

impl From<VolumeAttachment> for Attachment {
    fn from(VolumeAttachment { metadata, spec, .. }: VolumeAttachment) -> Self {
        let name = metadata.name.unwrap_or_default();
        Self { name, driver: spec.attacher, volume: spec.source.persistent_volume_name, node: spec.node_name }
    }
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
