//! What is known of a CSI volume, apart from the request that every volume has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::request::{Parameters, TopologyTerm};
use super::secret::SecretRef;

/// Node labels, each with one value.
pub type Segment = BTreeMap<String, String>;

/// Enough to send the same CreateVolume again, and to build the PV.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Terms {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<Purpose, SecretRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes_class: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: Parameters,
    /// Set before the first CreateVolume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ask: Option<Ask>,
}

/// The plugin's part of a CreateVolume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Ask {
    pub parameters: Parameters,
    /// By their numbers in the CSI spec.
    pub modes: Vec<i32>,
    pub fs_type: String,
    pub read_only: bool,
}

/// What a Secret is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    Provisioner,
    ControllerPublish,
    ControllerExpand,
    ControllerModify,
    NodeStage,
    NodePublish,
    NodeExpand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OriginKind {
    Claim,
    Snapshot,
}

/// What the volume is to be a copy of. It lies in the claim's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    pub kind: OriginKind,
    pub name: String,
    pub handle: String,
}

/// Where the volume may lie. A table, since it may have a row for each of a thousand nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spread {
    keys: Vec<String>,
    rows: Vec<Vec<Option<String>>>,
    /// The most preferred row. The others follow in a circle.
    first: usize,
}

impl Spread {
    pub fn new(segments: &[Segment], first: usize) -> Self {
        let mut keys: Vec<String> = segments.iter().flat_map(Segment::keys).cloned().collect();
        keys.sort();
        keys.dedup();
        let row = |segment: &Segment| keys.iter().map(|key| segment.get(key).cloned()).collect();
        Self { rows: segments.iter().map(row).collect(), keys, first }
    }

    pub fn requisite(&self) -> Vec<Segment> {
        let segment = |row: &Vec<Option<String>>| {
            self.keys.iter().zip(row).filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
        };
        self.rows.iter().map(segment).collect()
    }

    pub fn preferred(&self) -> Vec<Segment> {
        let mut segments = self.requisite();
        segments.rotate_left(self.first.min(self.rows.len()));
        segments
    }
}

/// A volume as the driver described it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Made {
    pub handle: String,
    pub context: Parameters,
    pub topology: Vec<TopologyTerm>,
}

/// A Secret's data. It has no `Debug` and no `Display`, so that it cannot reach a log.
#[derive(Clone, Default)]
pub struct Credentials(pub BTreeMap<String, String>);

impl Credentials {
    /// A driver may quote what it was sent, whole, in part or escaped.
    pub fn scrub(&self, text: &str) -> String {
        let spellings = |value: &String| {
            let lines = value.lines().map(|line| line.trim().to_string()).filter(|line| line.len() >= 4);
            let escaped = value.escape_debug().to_string();
            lines.chain([value.trim().into(), escaped]).collect::<Vec<_>>()
        };
        let mut all: Vec<String> = self.0.values().flat_map(spellings).filter(|value| !value.is_empty()).collect();
        // One may hold another.
        all.sort_by_key(|value| std::cmp::Reverse(value.len()));
        all.iter().fold(text.into(), |text, value| text.replace(value, "***"))
    }
}
