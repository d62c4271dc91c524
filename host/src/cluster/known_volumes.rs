//! What tells a volume that the cluster has let go from one that it has forgotten.
//!
//! A volume is entered here before its PV can go under Retain, and before its mark follows another claim. The list
//! lies in the cluster, so it goes back in time with that, while the marks do not.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Api;
use kube::api::Patch;
use serde_json::{Value, json};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::Mark;
use wharfinger_storage::model::request::ClaimRef;
use wharfinger_storage::model::text::sha256;

use super::api::{KubeApi, ask, find, list};
use super::verified_store::is_node_bound;
use crate::backend::Backend;

/// A hash of the backend and its store.
const LABEL: &str = "wharfinger.dev/known-volumes";
const VERSION_KEY: &str = "wharfinger.dev/version";
const VERSION: &str = "1";

/// A backend's lists, one for each of its stores. Each entry is an annotation's key, so that adding one never
/// conflicts. The first digit of an entry picks one of 16 Leases, since an object's annotations hold only 256 KiB.
pub struct KnownVolumes {
    leases: Api<Lease>,
    owner: String,
}

/// Each entry, with the name of its Lease.
#[derive(Debug, Default)]
pub struct Known(BTreeMap<String, String>);

fn volume_digest(volume: &str) -> String {
    sha256(volume)[..12].into()
}

fn entry(volume: &str, claim_uid: &str) -> String {
    format!("{}.{:.8}", volume_digest(volume), sha256(claim_uid))
}

impl KnownVolumes {
    /// The lists must outlast any edit of the config that leaves the backend its marks.
    pub fn of(kube: &KubeApi, backend: &Backend, node: &str) -> Self {
        let config = &backend.config;
        let name = if config.class_match.when.is_empty() { "" } else { &config.name };
        // Nodes that were cloned from one image have stores with the same id.
        let node = if is_node_bound(backend) { node } else { "" };
        Self {
            leases: Api::default_namespaced(kube.client.clone()),
            owner: format!("{} {name} {node}", config.provisioner),
        }
    }

    pub async fn read(&self, stores: &[String]) -> Result<Known> {
        if stores.is_empty() {
            return Ok(Known::default());
        }
        let ids: Vec<String> = stores.iter().map(|store| self.id(store)).collect();
        let labels = format!("{LABEL} in ({})", ids.join(","));
        Known::of(list("list the known volumes", &self.leases, &labels, |lease| Some(lease.metadata)).await?)
    }

    pub async fn add(&self, store: &str, volume: &str, claim_uid: &str) -> Result<()> {
        const WHAT: &str = "note the volume as known";
        let (id, entry) = (self.id(store), entry(volume, claim_uid));
        let name = format!("wharfinger-known-volumes-{id}-{entry:.1}");
        let labels = BTreeMap::from([(LABEL.into(), id)]);
        let mut lease = Lease::default();
        lease.metadata.name = Some(name.clone());
        lease.metadata.labels = Some(labels);
        lease.metadata.annotations =
            Some([(VERSION_KEY.into(), VERSION.into()), (entry.clone(), String::new())].into());
        let (params, patch) =
            (Default::default(), Patch::Merge(json!({ "metadata": { "annotations": { entry: "" } } })));
        if find(WHAT, self.leases.patch(&name, &params, &patch)).await?.is_some() {
            return Ok(());
        }
        match ask(WHAT, self.leases.create(&Default::default(), &lease)).await {
            Err(error) if error.kind == Kind::Busy => {
                ask(WHAT, self.leases.patch(&name, &params, &patch)).await.map(drop)
            }
            created => created.map(drop),
        }
    }

    /// Removes the entries of volumes that have no mark. `known` must have been read before the marks.
    pub async fn prune(&self, known: &Known, marked: impl Iterator<Item = &str>) -> Result<()> {
        let marked: BTreeSet<String> = marked.map(volume_digest).collect();
        let mut patches: BTreeMap<&String, Value> = BTreeMap::new();
        for (entry, lease) in &known.0 {
            if entry.split_once('.').is_some_and(|(volume, _)| !marked.contains(volume)) {
                patches.entry(lease).or_default()["metadata"]["annotations"][entry] = Value::Null;
            }
        }
        for (name, patch) in patches {
            find("prune the known volumes", self.leases.patch(name, &Default::default(), &Patch::Merge(patch))).await?;
        }
        Ok(())
    }

    fn id(&self, store: &str) -> String {
        sha256(format!("{} {store}", self.owner))[..32].into()
    }
}

impl Known {
    fn of(leases: Vec<ObjectMeta>) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for lease in leases {
            let (name, annotations) = (lease.name.unwrap_or_default(), lease.annotations.unwrap_or_default());
            if annotations.get(VERSION_KEY).is_some_and(|version| version != VERSION) {
                return Err(Kind::Retry.error("the list of known volumes is a later release's: upgrade the host"));
            }
            entries.extend(annotations.into_keys().filter(|key| !key.contains('/')).map(|key| (key, name.clone())));
        }
        Ok(Self(entries))
    }

    /// Whether the cluster knows the volume with the claim that its mark has.
    pub fn has(&self, mark: &Mark) -> bool {
        self.0.contains_key(&entry(&mark.volume, &mark.holder().claim.uid))
    }

    /// For a published volume that has no PV.
    pub fn has_lost(&self, mark: &Mark) -> bool {
        mark.is_tracked() && !self.has(mark)
    }

    /// Whether a PV with this claim is from before the volume went to the claim that its mark has.
    pub fn is_behind(&self, mark: &Mark, claim: &ClaimRef, is_bound: bool) -> bool {
        let known = mark.holder().claim;
        // Under its own name, the claim has its data all the same.
        if mark.is_held_by(claim) || (is_bound && claim.full_name() == known.full_name()) {
            return false;
        }
        let has_moved = mark.rebound_to.is_some() || !mark.was_made_for(&known.uid);
        let is_recorded = !known.uid.is_empty() && !mark.was_made_for(&known.uid);
        (has_moved && mark.was_made_for(&claim.uid)) || (is_recorded && !self.has(mark))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> ObjectMeta {
        let lease: Lease = serde_json::from_str(include_str!("../../../tests/fixtures/known-volumes-v1.json")).unwrap();
        lease.metadata
    }

    #[test]
    fn a_list_of_version_1_knows_the_sample_mark_and_a_later_one_is_refused() {
        let mark: Mark = serde_json::from_str(include_str!("../../../tests/fixtures/mark-v1-retained.json")).unwrap();
        assert!(!Known::of(vec![sample()]).unwrap().has_lost(&mark));
        assert!(Known::default().has_lost(&mark));

        let mut later = sample();
        later.annotations.as_mut().unwrap().insert(VERSION_KEY.into(), "2".into());
        assert!(Known::of(vec![later]).unwrap_err().message.contains("upgrade the host"));
    }
}
