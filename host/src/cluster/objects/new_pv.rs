//! The PV that a mark stands for. A CSI volume's is written as external-provisioner writes it.

use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::{Value, json};
use wharfinger_storage::exports;
use wharfinger_storage::exports::PvSource;
use wharfinger_storage::model::csi::Purpose;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::{Mark, Offer};
use wharfinger_storage::model::request::{TopologyTerm, VolumeMode};
use wharfinger_storage::model::secret::SecretRef;
use wharfinger_storage::model::size;
use wharfinger_storage::model::source::Source;

use super::claim::claim_reference;
use super::csi::{DELETION_SECRET, NODE};
use super::node::{HOSTNAME_LABEL, Node};
use super::own_csi::{self, Mounter};
use super::pv::{FINALIZER, LOCATION_LABEL, PROVISIONED_BY, PvRecord, RECORD};

const SIZE_ENFORCED: &str = "wharfinger.dev/size-enforced";
const MODIFY_SECRET: &str = "volume.kubernetes.io/controller-modify-secret";
const IDENTITY: &str = "storage.kubernetes.io/csiProvisionerIdentity";

/// The PV for an offered volume. `is_node_bound` says that no other node reaches its store.
pub fn new_pv(
    mark: &Mark,
    node: &Node,
    location: &str,
    is_node_bound: bool,
    mounter: Mounter,
) -> Result<PersistentVolume> {
    let (Some(place), Some(offer)) = (&mark.place, &mark.offer) else { return Err(incomplete()) };
    let request = &mark.request;
    let record = PvRecord {
        version: PvRecord::VERSION,
        volume: mark.volume.clone(),
        cluster: mark.cluster.clone(),
        backend: mark.backend.clone(),
        store: mark.store.clone(),
        node: is_node_bound.then(|| node.name.clone()),
        created: is_node_bound.then(|| mark.created.clone()),
        place: place.clone(),
        source: offer.source.clone(),
    };
    let this_node = [TopologyTerm::from([(HOSTNAME_LABEL.into(), vec![node.hostname().into()])])];
    let source = source_in_spec(&record, &mark.provisioner, mounter).ok_or_else(incomplete)?;
    let mut pv = outline(mark, offer.bytes, if source.is_local { &this_node } else { &request.topology });
    pv["spec"][source.kind] = source.fields;
    pv["metadata"]["labels"][LOCATION_LABEL] = location.into();
    pv["metadata"]["annotations"][RECORD] = json!(record).to_string().into();
    pv["metadata"]["annotations"][SIZE_ENFORCED] = offer.size_enforced.to_string().into();
    finish(pv)
}

/// `None` if the record's source cannot be mounted in that way.
pub fn source_in_spec(record: &PvRecord, provisioner: &str, mounter: Mounter) -> Option<PvSource> {
    let own = exports::pv_source(&record.source)?;
    match mounter {
        Mounter::Kubelet => Some(own),
        Mounter::Host => {
            let fields = own_csi::fields(provisioner, &record.handle(), &record.source)?;
            Some(PvSource { kind: "csi".into(), fields, ..own })
        }
    }
}

/// `node` is given under node scope.
pub fn new_csi_pv(mark: &Mark, identity: &str, node: Option<&str>) -> Result<PersistentVolume> {
    let (Some(terms), Some(Offer { bytes, source: Source::Csi(made), .. })) = (&mark.csi, &mark.offer) else {
        return Err(incomplete());
    };
    let ask = terms.ask.as_ref().ok_or_else(incomplete)?;
    let secret = |purpose| terms.secrets.get(&purpose);
    let mut attributes = made.context.clone();
    attributes.entry(IDENTITY.into()).or_insert_with(|| identity.into());
    let mut pv = outline(mark, *bytes, &made.topology);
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
    finish(pv)
}

/// What every PV of ours has, whatever its source.
fn outline(mark: &Mark, bytes: u64, topology: &[TopologyTerm]) -> Value {
    let request = &mark.request;
    json!({
        "metadata": { "name": mark.volume, "annotations": { PROVISIONED_BY: mark.provisioner }, "finalizers": [FINALIZER] },
        "spec": {
            "capacity": { "storage": size::format(bytes) },
            "accessModes": request.access_modes,
            "volumeMode": request.mode,
            "persistentVolumeReclaimPolicy": request.policy,
            "storageClassName": request.class,
            "mountOptions": request.mount_options,
            "claimRef": claim_reference(&request.claim),
            "nodeAffinity": affinity(topology),
        },
    })
}

fn finish(pv: Value) -> Result<PersistentVolume> {
    serde_json::from_value(pv).map_err(|error| Kind::Retry.error(format!("cannot build the PV: {error}")))
}

fn incomplete() -> Error {
    Kind::Retry.error("the volume's mark is incomplete: restore it from a backup")
}

fn affinity(topology: &[TopologyTerm]) -> Option<Value> {
    let expression = |(key, values): (&String, &Vec<String>)| json!({ "key": key, "operator": "In", "values": values });
    let term = |term: &TopologyTerm| json!({ "matchExpressions": term.iter().map(expression).collect::<Value>() });
    let terms: Value = topology.iter().map(term).collect();
    (!topology.is_empty()).then(|| json!({ "required": { "nodeSelectorTerms": terms } }))
}
