use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use wharfinger_storage::model::class_match::ClassMatch;
use wharfinger_storage::model::csi::OriginKind;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::parameters::PREFIX;
use wharfinger_storage::model::request::{ClaimRef, Parameters};
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::{clip, is_dns_name};

use super::caps::{self, OUR_ANNOTATIONS};
use super::quantity::storage;
use super::resize::Resize;

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const IMPORT: &str = "wharfinger.dev/import";
pub const CLONE_FINALIZER: &str = "provisioner.storage.kubernetes.io/cloning-protection";
const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const BETA_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
/// All that the host reads.
pub const KUBERNETES_ANNOTATIONS: [&str; 4] = [SELECTED_NODE, PROVISIONER, BETA_PROVISIONER, BETA_CLASS];

/// What a claim's annotations may take up in the cache, where each costs about `ENTRY_BYTES` more than its text.
const CACHED_BYTES: usize = 2 << 10;
const ENTRY_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub id: ClaimRef,
    pub version: String,
    pub spec: ClaimSpec,
    /// The PV that it is bound to, or is to be.
    pub volume: Option<String>,
    pub is_deleting: bool,
    /// `None` until it is Bound.
    pub resize: Option<Resize>,
    /// Whether it has [`CLONE_FINALIZER`].
    pub is_protected: bool,
    /// Kept only while it waits.
    pub annotations: BTreeMap<String, String>,
    /// Whether it lacks its annotations, and must be read live before it is served.
    pub is_abridged: bool,
}

/// What the claim asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimSpec {
    pub provisioner: String,
    pub class: String,
    pub size: String,
    pub limit: Option<String>,
    pub access_modes: Vec<String>,
    pub mode: Option<String>,
    /// Whether it has one that some PV could fail.
    pub has_selector: bool,
    pub attributes_class: Option<String>,
    pub data_source: Option<DataSource>,
    pub selected_node: Option<String>,
    /// From the annotation `wharfinger.dev/node`.
    pub node: Option<String>,
    /// From [`IMPORT`], whatever its value.
    pub awaits_import: bool,
    /// From `wharfinger.dev/fresh`: an empty volume will do, even if old data has the claim's name.
    pub is_fresh: bool,
    /// From our other annotations.
    pub parameters: Parameters,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DataSource {
    /// By its name, in the claim's namespace.
    Copy(OriginKind, String),
    /// A claim or a snapshot in another namespace.
    Abroad,
    /// Any other kind, which another controller fills.
    Populator,
}

pub fn volume_name(claim_uid: &str) -> String {
    format!("pvc-{claim_uid}")
}

/// Charts often write `selector: {}`, which every PV matches.
fn narrows(LabelSelector { match_labels, match_expressions }: LabelSelector) -> bool {
    match_labels.is_some_and(|labels| !labels.is_empty()) || match_expressions.is_some_and(|rules| !rules.is_empty())
}

impl From<PersistentVolumeClaim> for Claim {
    fn from(claim: PersistentVolumeClaim) -> Self {
        let (metadata, spec) = (claim.metadata, claim.spec.unwrap_or_default());
        let annotations = metadata.annotations.unwrap_or_default();
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let annotation = |key: &str| given(annotations.get(key).cloned());
        let ours =
            annotations.iter().filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?.into(), value.clone())));
        let ours: Parameters = ours.collect();
        let is_abroad = (spec.data_source_ref.iter().filter_map(|source| source.namespace.as_ref()))
            .any(|namespace| !namespace.is_empty() && Some(namespace) != metadata.namespace.as_ref());
        let source = spec.data_source_ref.map(|source| (source.api_group, source.kind, source.name));
        let source = source.or(spec.data_source.map(|source| (source.api_group, source.kind, source.name)));
        let data_source = source.map(|(group, kind, name)| {
            let kind = match (group.as_deref().unwrap_or_default(), kind.as_str()) {
                ("", _) => OriginKind::Claim,
                ("snapshot.storage.k8s.io", "VolumeSnapshot") => OriginKind::Snapshot,
                _ => return DataSource::Populator,
            };
            if is_abroad { DataSource::Abroad } else { DataSource::Copy(kind, name) }
        });
        let resources = spec.resources.unwrap_or_default();
        let mut wanted = ClaimSpec {
            provisioner: annotation(PROVISIONER).or_else(|| annotation(BETA_PROVISIONER)).unwrap_or_default(),
            class: annotation(BETA_CLASS).or(spec.storage_class_name).unwrap_or_default(),
            size: storage(resources.requests).unwrap_or_default(),
            limit: storage(resources.limits),
            access_modes: spec.access_modes.unwrap_or_default(),
            mode: spec.volume_mode,
            has_selector: spec.selector.is_some_and(narrows),
            attributes_class: given(spec.volume_attributes_class_name),
            data_source,
            selected_node: annotation(SELECTED_NODE),
            ..Default::default()
        };
        wanted.annotate(ours);
        let volume = given(spec.volume_name);
        Self {
            is_protected: metadata.finalizers.iter().flatten().any(|finalizer| finalizer == CLONE_FINALIZER),
            annotations: if volume.is_none() { annotations } else { BTreeMap::new() },
            is_abridged: false,
            id: ClaimRef {
                namespace: metadata.namespace.unwrap_or_default(),
                name: metadata.name.unwrap_or_default(),
                uid: metadata.uid.unwrap_or_default(),
            },
            version: metadata.resource_version.unwrap_or_default(),
            spec: wanted,
            volume,
            is_deleting: metadata.deletion_timestamp.is_some(),
            resize: claim.status.filter(|status| status.phase.as_deref() == Some("Bound")).map(Resize::from),
        }
    }
}

impl ClaimSpec {
    /// Takes in annotations of ours, without their prefix. What it has already, it keeps.
    fn annotate(&mut self, mut ours: Parameters) {
        let node = ours.remove("node").map(|node| node.trim().to_string()).filter(|node| !node.is_empty());
        self.node = self.node.take().or(node);
        self.awaits_import |= ours.remove("import").is_some();
        self.is_fresh |= ours.remove("fresh").is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
        ours.append(&mut self.parameters);
        self.parameters = ours;
    }

    /// For comparing only. A size that cannot be read is refused elsewhere.
    pub fn bytes(&self) -> u64 {
        size::parse(&self.size).unwrap_or(u64::MAX)
    }
}

impl Claim {
    /// For the cache, which holds every claim that waits.
    pub(super) fn abridged(mut self) -> Self {
        let entries = self.annotations.iter().chain(&self.spec.parameters);
        if entries.map(|(key, value)| key.len() + value.len() + ENTRY_BYTES).sum::<usize>() > CACHED_BYTES {
            self.annotations.clear();
            self.spec.parameters.clear();
            // Placement needs it. No node has a name that is this long.
            self.spec.node = self.spec.node.map(|node| clip(&node, 300));
            self.is_abridged = true;
        }
        self
    }

    /// Refuses a claim of which more would be needed than is read.
    pub fn check(&self, class_match: &ClassMatch) -> Result<()> {
        if OUR_ANNOTATIONS.is_passed(&self.annotations) {
            return Err(Kind::Invalid
                .error(format!("the claim has too many annotations under {PREFIX}: leave {OUR_ANNOTATIONS}")));
        }
        for (alias, _) in class_match.aliases.iter().filter(|(_, target)| target.starts_with(PREFIX)) {
            caps::other_annotation(&self.annotations, alias).map_err(|problem| Kind::Invalid.error(problem))?;
        }
        match &self.spec.data_source {
            // The API server takes any text here, which would go into a URL.
            Some(DataSource::Copy(_, name)) if !is_dns_name(name) => Err(Kind::Invalid
                .error(format!("the data source {:?} is no valid name: make the claim again", clip(name, 100)))),
            Some(_) | None => Ok(()),
        }
    }

    pub fn without_aliases(mut self, class_match: &ClassMatch) -> Self {
        self.spec.annotate(class_match.annotations(&self.annotations));
        self
    }

    pub fn is_waiting(&self) -> bool {
        self.volume.is_none() && !self.is_deleting
    }

    pub fn is_clone_of(&self, source: &ClaimRef) -> bool {
        let names_it =
            matches!(&self.spec.data_source, Some(DataSource::Copy(OriginKind::Claim, name)) if *name == source.name);
        names_it && self.id.namespace == source.namespace
    }

    /// Whether it asks for more than it has, or its status says that it did.
    pub fn is_resizing(&self) -> bool {
        let Some(resize) = self.resize.as_ref().filter(|_| !self.is_deleting) else { return false };
        let has = resize.capacity.as_deref().and_then(|capacity| size::parse(capacity).ok());
        resize.is_under_way() || has.is_some_and(|has| self.spec.bytes() > has)
    }
}

pub fn claim_reference(claim: &ClaimRef) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("PersistentVolumeClaim".into()),
        namespace: Some(claim.namespace.clone()),
        name: Some(claim.name.clone()),
        uid: Some(claim.uid.clone()),
        ..Default::default()
    }
}
