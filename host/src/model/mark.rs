//! The record kept with each volume's storage: proof that it is ours, and the intent of work under way.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::csi::Terms;
use super::error::{Kind, Result};
use super::path::SubPath;
use super::request::Request;
use super::source::{FsType, Source};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    pub version: u32,
    pub state: State,
    pub volume: String,
    pub cluster: String,
    pub host: String,
    pub provisioner: String,
    pub store: String,
    pub request: Request,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub notes: String,
    /// Set before the storage is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// The XFS project that holds the directory to its size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zeroed: Option<Zeroed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<FsType>,
    /// Where the host keeps that filesystem mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mount: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub csi: Option<Box<Terms>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made: Option<Made>,
    /// Set from `offered` on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<Offer>,
}

impl Mark {
    pub const VERSION: u32 = 1;

    /// For a volume that is yet to be made, in whichever of the host's stores it ends up.
    pub fn new(volume: &str, cluster: &str, host: &str, provisioner: &str, request: Request) -> Self {
        Self {
            version: Self::VERSION,
            state: State::Making,
            volume: volume.into(),
            cluster: cluster.into(),
            host: host.into(),
            provisioner: provisioner.into(),
            store: String::new(),
            request,
            notes: String::new(),
            place: None,
            project: None,
            zeroed: None,
            filesystem: None,
            mount: None,
            csi: None,
            made: None,
            offer: None,
        }
    }

    pub fn source(&self) -> Option<&Source> {
        self.offer.as_ref().map(|offer| &offer.source)
    }
}

/// What is known of storage that commands made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Made {
    /// What the grant's `store` command printed.
    pub pool: String,
    /// 32 hex digits that are its for life: its SCSI serial, or its fsid.
    pub identity: String,
    /// Where the filesystem that holds the directory is mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mountpoint: Option<String>,
}

/// How far the zeroing of an LV has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Zeroed {
    /// Its UUID.
    pub lv: String,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// No PV has been asked for.
    Making,
    /// A PV may exist.
    Offered,
    /// A PV exists, or did.
    Published,
    /// Being removed, having never had a PV, or on an operator's purge.
    Undoing,
    /// Being removed, on the order of a Released PV.
    Deleting,
    /// Left for the operator: deleted under `keepData`, or a CSI volume that may hold data and has no PV.
    Kept,
}

impl State {
    pub fn may_become(self, next: Self) -> bool {
        use State::*;
        self == next
            || matches!(
                (self, next),
                (Making, Offered | Undoing) | (Offered, Published | Undoing) | (Published, Deleting) | (Deleting, Kept)
            )
    }
}

/// Where in its store a volume lies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    Directory(SubPath),
    Share(SubPath),
    /// An LV, named as the volume, in this volume group.
    Group(String),
    /// A CSI volume, by its id.
    Handle(String),
    /// The directory or the device that commands made.
    Made(String),
}

impl Place {
    pub fn path(&self) -> Result<&SubPath> {
        match self {
            Self::Directory(path) | Self::Share(path) => Ok(path),
            _ => Err(Kind::Failed.error("the volume is no directory in a root")),
        }
    }
}

/// What the PV says of the storage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub bytes: u64,
    pub size_enforced: bool,
    pub source: Source,
}

/// Reads one of our stored JSON formats, and refuses a version other than `version`.
pub fn decode<T: DeserializeOwned>(json: &[u8], version: u32, what: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |error| Kind::Retry.error(format!("{what} is damaged ({error}): restore it from a backup"));
    match serde_json::from_slice::<Versioned>(json).map_err(damaged)?.version {
        found if found == version => serde_json::from_slice(json).map_err(damaged),
        found => Err(Kind::Retry
            .error(format!("{what} has format version {found}, and this host reads {version}: upgrade the host"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../tests/fixtures/mark-v1.json");

    #[test]
    fn a_version_1_mark_is_read_whole() {
        for sample in [
            SAMPLE,
            include_str!("../../../tests/fixtures/mark-v1-iscsi.json"),
            include_str!("../../../tests/fixtures/intent-v1.json"),
        ] {
            let mark: Mark = decode(sample.as_bytes(), Mark::VERSION, "the mark").unwrap();
            assert_eq!(serde_json::json!(mark), serde_json::from_str::<serde_json::Value>(sample).unwrap());
        }
    }

    #[test]
    fn a_newer_or_damaged_mark_is_an_unknown_outcome() {
        for (json, hint) in [(r#"{"version":2}"#, "upgrade the host"), (&SAMPLE[..80], "damaged")] {
            let error = decode::<Mark>(json.as_bytes(), Mark::VERSION, "the mark").unwrap_err();
            assert!(error.kind == Kind::Retry && error.message.contains(hint), "{error}");
        }
    }

    #[test]
    fn a_published_volume_is_never_undone_and_a_removal_never_reversed() {
        use State::*;
        assert!(!Published.may_become(Undoing) && !Published.may_become(Making) && !Making.may_become(Deleting));
        for state in [Making, Offered, Published] {
            assert!(!Undoing.may_become(state) && !Deleting.may_become(state));
        }
    }
}
