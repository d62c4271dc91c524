use std::sync::Arc;

use k8s_openapi::api::core::v1::{
    ISCSIPersistentVolumeSource, ObjectReference, PersistentVolume, PersistentVolumeSpec,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wharfinger_storage::exports::local::NEVER_FORMATTED;
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::holder::{Holder, PvVersion};
use wharfinger_storage::model::mark;
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::request::{ClaimRef, Policy, VolumeMode};
use wharfinger_storage::model::secret::SecretRef;
use wharfinger_storage::model::source::{FsType, Iscsi, Source};

use super::csi::CsiPv;
use super::leads::{Address, Leads, Recorded};
use super::moves::MOVE;
use super::own_csi::{self, Mounter};
use super::quantity::storage;

pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
/// A hash of where the store lies, by which a host finds the PVs that expect a store there.
pub const LOCATION_LABEL: &str = "wharfinger.dev/location";
pub(super) const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub(super) const RECORD: &str = "wharfinger.dev/record";

/// What a PV says of its storage. Anyone who can write a PV can write this, so the mark decides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PvRecord {
    pub(super) version: u32,
    pub volume: String,
    pub cluster: String,
    pub backend: String,
    pub store: String,
    /// Set if only this node reaches the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The mark's, along with `node`. Nodes that were cloned from one image have stores with the same id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<String>,
    pub place: Place,
    pub source: Source,
}

impl From<&PvRecord> for Recorded {
    fn from(record: &PvRecord) -> Self {
        let PvRecord { volume, store, node, created, place, .. } = record.clone();
        Self { volume, store, node, created, place }
    }
}

impl PvRecord {
    pub(super) const VERSION: u32 = 1;

    pub fn handle(&self) -> CsiHandle {
        CsiHandle { name: self.volume.clone(), store: self.store.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pv {
    pub name: String,
    pub uid: String,
    pub version: String,
    /// Whoever made it. For a CSI volume that was made by hand, its driver.
    pub provisioner: String,
    pub is_static: bool,
    /// `invalid` if the PV has none, or one that was written for another PV.
    pub record: Result<PvRecord>,
    pub source: Option<Source>,
    pub mounter: Mounter,
    /// Set if another's CSI driver mounts it.
    pub csi: Option<Box<CsiPv>>,
    pub leads: Arc<Leads>,
    pub capacity: String,
    pub policy: Policy,
    pub phase: String,
    pub claim: Option<ClaimRef>,
    /// `namespace/name`, if it waits for whichever claim comes to have that.
    pub reserved_for: Option<String>,
    pub is_terminating: bool,
    pub has_finalizer: bool,
    /// As it is written. See [`super::moves::Order`].
    pub move_order: Option<String>,
}

impl From<PersistentVolume> for Pv {
    fn from(pv: PersistentVolume) -> Self {
        let (metadata, spec) = (pv.metadata, pv.spec.unwrap_or_default());
        let mut annotations = metadata.annotations.unwrap_or_default();
        let name = metadata.name.unwrap_or_default();
        let read = |json: &String| mark::decode(json.as_bytes(), PvRecord::VERSION, &format!("the PV's {RECORD}"));
        let missing = || Err(Pv::not_ours(&format!("it has no {RECORD} annotation")));
        let record: Result<PvRecord> = annotations.get(RECORD).map_or_else(missing, read);
        let maker = annotations.remove(PROVISIONED_BY);
        let mounter = match (&spec.csi, &maker, &record) {
            (Some(csi), Some(maker), Ok(record)) if own_csi::is_of(csi, maker, &record.handle(), &record.source) => {
                Mounter::Host
            }
            _ => Mounter::Kubelet,
        };
        let source = match record.as_ref().map(|record| &record.source) {
            Ok(source) if mounter == Mounter::Host => Some(source.clone()),
            Ok(source @ Source::Published(part)) if holds(&json!(spec), part) => Some(source.clone()),
            _ => source_of(&spec),
        };
        let check = |record: PvRecord| {
            let is_its_own = record.volume == name && Some(&record.source) == source.as_ref();
            is_its_own.then_some(record).ok_or_else(|| Pv::not_ours(&format!("its {RECORD} is that of another volume")))
        };
        let csi = CsiPv::of(&spec, &annotations).filter(|_| mounter == Mounter::Kubelet).map(Box::new);
        let mut leads = Leads::of(&name, &spec, record.as_ref().ok().map(Recorded::from));
        if let (Mounter::Host, Some(source)) = (mounter, &source) {
            leads.addresses.extend(Address::of_source(&name, source));
        }
        Self {
            leads: leads.into(),
            move_order: annotations.remove(MOVE),
            mounter,
            record: record.and_then(check),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            is_static: maker.is_none(),
            provisioner: maker.or_else(|| Some(csi.as_ref()?.driver.clone())).unwrap_or_default(),
            csi,
            capacity: storage(spec.capacity).unwrap_or_default(),
            policy: Policy::from_name(spec.persistent_volume_reclaim_policy.as_deref()),
            phase: pv.status.and_then(|status| status.phase).unwrap_or_default(),
            reserved_for: (spec.claim_ref.as_ref().filter(|claim| claim.uid.as_ref().is_none_or(String::is_empty)))
                .and_then(|claim| Some(format!("{}/{}", claim.namespace.as_ref()?, claim.name.as_ref()?))),
            claim: spec.claim_ref.and_then(|claim| {
                let uid = claim.uid.filter(|uid| !uid.is_empty())?;
                Some(ClaimRef { namespace: claim.namespace?, name: claim.name?, uid })
            }),
            is_terminating: metadata.deletion_timestamp.is_some(),
            has_finalizer: metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER),
            name,
            source,
        }
    }
}

impl Pv {
    pub fn not_ours(reason: &str) -> Error {
        Kind::Invalid.error(format!(
            "Wharfinger will not touch this PV's storage, because {reason}. To remove the PV and leave the storage, \
             set its reclaim policy to Retain and delete it"
        ))
    }

    /// Whether this PV is an order to destroy its storage. One that is on its way out without our
    /// finalizer is not: either that has been done, or someone took the finalizer off to prevent it.
    pub fn orders_deletion(&self) -> bool {
        let is_due =
            self.phase == "Released" && self.policy == Policy::Delete && (!self.is_static || self.has_finalizer);
        is_due && (self.has_finalizer || !self.is_terminating)
    }

    /// The one node that reaches its storage, if it names one.
    pub fn node(&self) -> Option<&String> {
        let recorded = self.record.as_ref().ok().and_then(|record| record.node.as_ref());
        recorded.or_else(|| self.csi.as_ref()?.node.as_ref())
    }

    /// Whether kubelet does the node's part of an expansion. It does none for an `iscsi` PV.
    pub fn is_grown_by_kubelet(&self) -> bool {
        self.csi.is_some() || self.mounter == Mounter::Host || matches!(self.source, Some(Source::Device { .. }))
    }

    pub fn is_bound(&self) -> bool {
        self.phase == "Bound"
    }

    /// Its version, if it is under Retain, and its claim is gone or has been taken off it.
    pub fn retained_at(&self) -> Option<PvVersion> {
        let is_retained = self.policy == Policy::Retain && (self.phase == "Released" || self.claim.is_none());
        is_retained.then(|| PvVersion { uid: self.uid.clone(), resource_version: self.version.clone() })
    }

    /// What its mark should say, if it is Bound, or Released under Retain.
    pub fn holder(&self) -> Option<Holder> {
        let retained_at = self.retained_at();
        let claim = self.claim.clone().filter(|_| retained_at.is_some() || self.is_bound())?;
        Some(Holder { claim, retained_at })
    }

    pub fn lies_in(&self, stores: &[String]) -> bool {
        self.record.as_ref().is_ok_and(|record| stores.contains(&record.store))
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("PersistentVolume".into()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..Default::default()
        }
    }
}

/// The API server may have added defaults.
fn holds(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(entries) => entries.iter().all(|(key, value)| holds(&whole[key], value)),
        _ => whole == part,
    }
}

fn source_of(spec: &PersistentVolumeSpec) -> Option<Source> {
    let local = spec.local.as_ref().map(|local| {
        let path = local.path.clone();
        if spec.volume_mode.as_deref() == Some("Block") {
            Source::Device { path, mode: VolumeMode::Block }
        } else if local.fs_type.as_deref() == Some(NEVER_FORMATTED) {
            Source::Device { path, mode: VolumeMode::Filesystem }
        } else {
            Source::Local { path }
        }
    });
    let nfs = spec.nfs.as_ref().map(|nfs| Source::Nfs { server: nfs.server.clone(), path: nfs.path.clone() });
    local.or(nfs).or_else(|| iscsi_of(spec.iscsi.clone()?).map(Source::Iscsi))
}

fn iscsi_of(source: ISCSIPersistentVolumeSource) -> Option<Iscsi> {
    Some(Iscsi {
        portal: source.target_portal.parse().ok()?,
        iqn: source.iqn,
        fs_type: source.fs_type.and_then(|name| FsType::parse(&name).ok()),
        read_only: source.read_only.unwrap_or(false),
        secret: source
            .secret_ref
            .and_then(|secret| Some(SecretRef { namespace: secret.namespace?, name: secret.name? })),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_record_is_read_whole() {
        let sample = include_str!("../../../../tests/fixtures/pv-record-v1.json");
        let record: PvRecord = mark::decode(sample.as_bytes(), PvRecord::VERSION, "the record").unwrap();
        assert_eq!(json!(record), serde_json::from_str::<Value>(sample).unwrap());
    }
}
