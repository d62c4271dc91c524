//! What each host tells the others and the operator about one backend, in a Lease of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wharfinger_storage::Features;
use wharfinger_storage::model::class_match::ClassMatch;
use wharfinger_storage::model::description::{Description, Parameter};
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::text::sha256;
use wharfinger_storage::model::{class_match, parameters};

use super::lease::Lease;
use super::moves::Mover;
use crate::runtime::Plugin;

/// A hash of the provisioner's name.
pub const ADVERT_LABEL: &str = "wharfinger.dev/provisioner";
/// A hash of the node's name, by which a host watches its own Leases.
pub const ADVERTISER_LABEL: &str = "wharfinger.dev/advertiser";
/// On a version of the Lease that tells the peers nothing new. Their watches leave such versions out.
pub const QUIET_LABEL: &str = "wharfinger.dev/quiet";
const ANNOTATION: &str = "wharfinger.dev/host";

/// Hosts of different releases read each other's, so every field is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Advert {
    pub node: String,
    pub provisioner: String,
    /// Why it cannot serve.
    pub problem: Option<String>,
    /// What placement goes by, on every host. See [`Self::room_to_tell`].
    pub room: u64,
    /// As it was last measured.
    #[serde(rename = "exactRoom", skip_serializing_if = "Option::is_none")]
    pub exact_room: Option<u64>,
    /// Its peers do not see it renew, and a witness tells them if it stops.
    #[serde(rename = "quiet", skip_serializing_if = "std::ops::Not::not")]
    pub renews_quietly: bool,
    /// The classes whose allowedTopologies leave its node out.
    pub outside: Vec<String>,
    /// The volumes that it has been making for a while.
    pub making: Vec<String>,
    /// The kinds of claim that it has lately had no room or no grant for.
    pub refusals: BTreeMap<String, Refusal>,
    pub backend: String,
    /// Set under cluster scope, where hosts choose by Lease and not by advert.
    #[serde(rename = "standing")]
    pub leadership: Option<Leadership>,
    /// The host's version.
    pub release: String,
    pub plugin: Option<Offered>,
    #[serde(rename = "dialect", skip_serializing_if = "ClassMatch::is_plain")]
    pub class_match: ClassMatch,
    #[serde(skip_serializing_if = "Awaited::is_empty")]
    pub awaited: Awaited,
    /// It has yet to list the cluster again and hold its marks against that, so `awaited` may lack claims.
    #[serde(rename = "behind", skip_serializing_if = "std::ops::Not::not")]
    pub is_behind: bool,
    /// `None` from a host of a release that takes no notice of cordons.
    #[serde(rename = "cordoned", skip_serializing_if = "Option::is_none")]
    pub is_cordoned: Option<bool>,
    /// The first few volumes with a PV whose storage is missing, or cannot be served.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unhealthy: Vec<String>,
    /// How many of those there are in all.
    #[serde(rename = "unhealthyCount")]
    pub unhealthy_count: usize,
    /// Its volumes are directories that nothing holds to their size.
    #[serde(rename = "noQuota", skip_serializing_if = "std::ops::Not::not")]
    pub has_no_quota: bool,
    #[serde(rename = "csiDriver", skip_serializing_if = "std::ops::Not::not")]
    pub is_csi_driver: bool,
    /// Set if it can send and receive this backend's volumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moves: Option<Mover>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leadership {
    Leading,
    Following,
    /// Nobody serves the backend.
    Vacant,
}

/// The claims for which a store holds another cluster's data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Awaited {
    digests: BTreeSet<String>,
    /// There are too many to tell, so any claim may be one.
    has_more: bool,
}

pub fn claim_digest(full_name: impl AsRef<[u8]>) -> String {
    sha256(full_name)[..10].into()
}

impl Awaited {
    const MOST: usize = 5000;

    pub fn new(claims: impl Iterator<Item = String>) -> Self {
        match claims.map(claim_digest).collect::<BTreeSet<_>>() {
            digests if digests.len() > Self::MOST => Self { has_more: true, ..Default::default() },
            digests => Self { digests, has_more: false },
        }
    }

    pub fn is_empty(&self) -> bool {
        self.digests.is_empty() && !self.has_more
    }

    pub fn and(mut self, other: Self) -> Self {
        self.digests.extend(other.digests);
        Self { has_more: self.has_more || other.has_more, ..self }
    }

    pub fn includes(&self, digest: &str) -> bool {
        self.has_more || self.lists(digest)
    }

    pub fn lists(&self, digest: &str) -> bool {
        self.digests.contains(digest)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Offered {
    pub name: String,
    pub version: String,
    pub digest: String,
    /// Why it serves on as the last good version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setback: Option<String>,
    /// Each with its choices. `None` if there are too many to tell every host about.
    parameters: Option<BTreeMap<String, Vec<String>>>,
    /// Each former name, which is among `parameters` too, with the present one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    renamed: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    deprecated: BTreeMap<String, String>,
    accepts_unknown: bool,
    is_csi: bool,
}

impl Offered {
    const MAX_BYTES: usize = 4096;

    pub fn new(Plugin { description, digest, setback, .. }: &Plugin, features: Features) -> Self {
        let brief = Self {
            name: description.name.clone(),
            version: description.version.clone(),
            digest: digest.clone(),
            setback: setback.borrow().clone(),
            accepts_unknown: description.accepts_unknown_parameters,
            is_csi: features.is_forwarded(),
            ..Default::default()
        };
        let (mut full, mut choices) = (brief.clone(), BTreeMap::new());
        for known in &description.parameters {
            choices.insert(known.name.clone(), known.choices.clone());
            full.deprecated.extend(known.deprecated.clone().map(|advice| (known.name.clone(), advice)));
            for old in known.former_names.iter().filter(|old| description.present_name(old) == known.name) {
                choices.insert(old.clone(), known.choices.clone());
                full.renamed.insert(old.clone(), known.name.clone());
            }
        }
        let fits = json!([&choices, &full.renamed, &full.deprecated]).to_string().len() <= Self::MAX_BYTES;
        if fits { Self { parameters: Some(choices), ..full } } else { brief }
    }

    /// As far as it goes for parameters.
    fn description(&self) -> Option<Description> {
        let known = |(name, choices): (String, _)| Parameter {
            former_names: self.renamed.iter().filter(|(_, new)| **new == name).map(|(old, _)| old.clone()).collect(),
            deprecated: self.deprecated.get(&name).cloned(),
            name,
            choices,
            ..Default::default()
        };
        let present = self.parameters.clone()?.into_iter().filter(|(name, _)| !self.renamed.contains_key(name));
        Some(Description {
            parameters: present.map(known).collect(),
            accepts_unknown_parameters: self.accepts_unknown,
            ..Default::default()
        })
    }

    /// What is wrong with a class's parameters. `None` if that cannot be told.
    pub fn check(&self, class: &Parameters, class_match: &ClassMatch) -> Option<Vec<String>> {
        let plugin = self.description()?;
        let mut class = class_match.parameters(class);
        class.retain(|name, _| !class_match.only_picks(name, &plugin));
        let ours = class.iter().filter(|(name, _)| !self.is_csi || !parameters::READ_BY_HOST.contains(&name.as_str()));
        let problems = ours.filter_map(|(name, value)| parameters::check(&plugin, name, value).err());
        Some(problems.chain(parameters::check_named_once(&plugin, &class).err()).collect())
    }

    /// The class's parameters that are renamed or deprecated.
    pub fn notices(&self, class: &Parameters, class_match: &ClassMatch) -> Vec<String> {
        parameters::notices(&self.description().unwrap_or_default(), class_match.parameters(class).keys())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// This size or more.
    pub bytes: u64,
    pub reason: String,
}

/// For a provisioner's name, or a node's.
pub fn advert_label(name: &str) -> String {
    sha256(name)[..32].into()
}

/// A valid name that people can read, and that differs for any two `words`.
pub fn lease_name(words: &str) -> String {
    let readable = words.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("wharfinger-{readable:.100}-{:.8}", sha256(words))
}

impl Advert {
    pub const RENEW_AFTER: Duration = Duration::from_secs(10);

    /// A host that has not renewed for this long counts as gone.
    pub const DURATION: Duration = Duration::from_secs(40);
    /// The field manager that writes it.
    pub const MANAGER: &str = "wharfinger";

    pub fn read(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()
    }

    /// Without what is only for people. A change of the rest goes to every peer.
    pub fn for_peers(self) -> Self {
        Self { plugin: None, exact_room: None, unhealthy: Vec::new(), unhealthy_count: 0, ..self }
    }

    /// Free space changes all the time. So `told` stays until it is off by a twentieth, or weighs otherwise.
    pub fn room_to_tell(told: u64, measured: u64) -> u64 {
        let is_near = told.abs_diff(measured) <= told / 20 && told.checked_ilog2() == measured.checked_ilog2();
        if is_near { told } else { measured }
    }

    pub fn is_silent(age: i64) -> bool {
        age > Self::DURATION.as_secs().cast_signed()
    }

    pub fn is_making(&self, volume: &str) -> bool {
        self.making.iter().any(|making| making == volume)
    }

    pub fn is_standing_by(&self) -> bool {
        self.leadership.is_some_and(|leadership| leadership != Leadership::Leading)
    }

    pub fn lease_name(&self) -> String {
        Self::lease_of(&self.node, &class_match::backend_key(&self.provisioner, &self.class_match.when))
    }

    pub fn lease_of(node: &str, backend_key: &str) -> String {
        lease_name(&format!("host {node} {backend_key}"))
    }

    pub fn lease(&self) -> Value {
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self.lease_name(),
                "labels": { ADVERT_LABEL: advert_label(&self.provisioner), ADVERTISER_LABEL: advert_label(&self.node) },
                "annotations": { ANNOTATION: json!(self).to_string() },
            },
            "spec": {
                "holderIdentity": self.node,
                "leaseDurationSeconds": Self::DURATION.as_secs(),
                "renewTime": Lease::now(),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_hear_of_room_only_when_it_has_changed_enough() {
        let cases = [(1000, 960, 1000), (1000, 940, 940), (800, 841, 841), (1020, 1030, 1030), (5, 0, 0), (0, 1, 1)];
        for (told, measured, expected) in cases {
            assert_eq!(Advert::room_to_tell(told, measured), expected, "{told} and {measured}");
        }
    }
}
