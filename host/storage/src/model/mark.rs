//! The record kept with each volume's storage: proof that it is ours, and the intent of work under way.

use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::csi::Terms;
use super::error::{Kind, Result};
use super::path::SubPath;
use super::place::Place;
use super::request::{Origin, Parameters, Request};
use super::secret::SecretRef;
use super::snapshot::{self, Snapshot};
use super::source::{FsType, Source};
use super::transit::{Role, Transit};

/// A host writes back all of a mark, so it must not take one with a field that it would drop.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mark {
    pub version: u32,
    pub state: State,
    pub volume: String,
    pub cluster: String,
    pub host: String,
    /// In RFC 3339. It tells apart two volumes that were made for one claim.
    pub created: String,
    pub provisioner: String,
    /// Tells apart the backends that share a provisioner's name.
    pub backend: String,
    /// The backend's, as it was then.
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub when: Parameters,
    pub store: String,
    pub request: Request,
    /// `namespace/name`, if its PV has since been bound to a claim of another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebound_to: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub notes: String,
    /// Set before the storage is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// The XFS project that holds the directory to its size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zeroed: Option<Progress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<Copying>,
    /// The LV or the directory that an operator imported, as it was named then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<FsType>,
    /// Where the host keeps that filesystem mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mount: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub csi: Option<Box<Terms>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made: Option<Made>,
    /// Set while a template may be under way, if that acts elsewhere or has a clean-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Started>,
    /// The node that may be logged in to another machine's target, to prepare the filesystem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub formatter: Option<String>,
    /// Set if its iSCSI target lets in only the nodes that it is attached to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admitted: Option<Admitted>,
    /// Set if this is a snapshot of its request's origin. It is `published` once it is whole, and has no offer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transit: Option<Transit>,
    /// Set from `offered` on, and once storage that is in transit has been made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<Offer>,
}

impl Mark {
    pub const VERSION: u32 = 1;

    /// For a volume that is yet to be made, in whichever of the host's stores it ends up.
    pub fn new(volume: &str, cluster: &str, host: &str, provisioner: &str, backend: &str, request: Request) -> Self {
        Self {
            version: Self::VERSION,
            state: State::Making,
            volume: volume.into(),
            cluster: cluster.into(),
            host: host.into(),
            created: humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string(),
            provisioner: provisioner.into(),
            backend: backend.into(),
            when: Parameters::new(),
            store: String::new(),
            request,
            rebound_to: None,
            notes: String::new(),
            place: None,
            project: None,
            zeroed: None,
            copy: None,
            imported: None,
            filesystem: None,
            mount: None,
            csi: None,
            made: None,
            started: None,
            formatter: None,
            admitted: None,
            snapshot: None,
            transit: None,
            offer: None,
        }
    }

    /// The mark of a snapshot of this volume that is yet to be taken.
    pub fn for_snapshot(&self, name: &str, host: &str, snapshot: Snapshot) -> Self {
        let claim = self.holder().claim;
        let request = Request {
            origin: Some(Origin { claim: claim.name.clone(), volume: self.volume.clone() }),
            claim,
            bytes: self.offer.as_ref().map_or(self.request.bytes, |offer| offer.bytes),
            limit: None,
            mount_options: Vec::new(),
            topology: Vec::new(),
            ..self.request.clone()
        };
        Self {
            when: self.when.clone(),
            store: self.store.clone(),
            filesystem: self.filesystem,
            snapshot: Some(snapshot),
            ..Self::new(name, &self.cluster, host, &self.provisioner, &self.backend, request)
        }
    }

    /// A backend may have other exports beside iSCSI, and those admit nobody by name.
    pub fn set_offer(&mut self, offer: Offer) {
        if !matches!(offer.source, Source::Iscsi(_)) {
            self.admitted = None;
        }
        self.offer = Some(offer);
    }

    pub fn cut(&self) -> Option<u64> {
        self.snapshot.as_ref()?.cut
    }

    /// A snapshot's first cut stands.
    pub fn note_cut(&mut self, time: u64) {
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.cut.get_or_insert(time);
        }
    }

    pub fn is_restore(&self) -> bool {
        self.request.origin.as_ref().is_some_and(|origin| snapshot::is_name(&origin.volume))
    }

    pub fn may_become(&self, next: State) -> bool {
        // Neither has a PV that may or may not have been created.
        let skips_offer = self.snapshot.is_some() || matches!(self.role(), Some(Role::Arriving { .. }));
        self.state.may_become(next) || (skips_offer && self.state == State::Making && next == State::Published)
    }

    pub fn source(&self) -> Option<&Source> {
        self.offer.as_ref().map(|offer| &offer.source)
    }

    /// Whether its storage, and whatever serves that, is another machine's.
    pub fn is_remote(&self) -> bool {
        matches!(self.place, Some(Place::Remote(_)))
    }

    /// The Secret that the host makes for it, and deletes with it. A remote volume's is the operator's.
    pub fn own_secret(&self) -> Option<&SecretRef> {
        self.source()?.secret().filter(|_| !self.is_remote())
    }

    pub fn path_in_root(&self) -> Option<&SubPath> {
        self.place.as_ref()?.path().ok()
    }

    /// Whether the storage comes with data, whose filesystem and owners are to stay as they are.
    pub fn brings_data(&self) -> bool {
        self.imported.is_some() || self.request.origin.is_some()
    }

    pub fn role(&self) -> Option<Role> {
        self.transit.as_ref().map(|transit| transit.role)
    }

    pub fn is_leaving(&self) -> bool {
        self.role() == Some(Role::Leaving)
    }

    /// Whether the PV of its name is another node's.
    pub fn has_left(&self) -> bool {
        matches!(self.role(), Some(Role::Left { .. }))
    }

    pub fn awaits_copy(&self) -> bool {
        self.request.origin.is_some() && !matches!(self.copy, Some(Copying::Done { .. }))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Admitted {
    /// One for each attachment.
    pub initiators: Vec<String>,
    /// The address that they were told. It may be newer than the offer's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub portal: Option<SocketAddr>,
}

/// One run of a template.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Started {
    pub template: String,
    /// Tells it from any other run.
    pub id: String,
    /// How long it had until its deadline.
    pub seconds: u64,
    /// The ID that the server gave its job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<serde_json::Value>,
    /// Whether it has succeeded, and the probe has yet to find what it made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unseen: bool,
}

/// What is known of storage that templates made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Made {
    /// What the grant's `store` gave.
    pub pool: String,
    /// 32 hex digits that are its for life: its SCSI serial, its fsid, or its label.
    pub identity: String,
    /// Where the filesystem that holds the directory is mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mountpoint: Option<String>,
}

impl Made {
    pub fn new(pool: String) -> Self {
        Self { pool, identity: uuid::Uuid::new_v4().simple().to_string(), mountpoint: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Copying {
    /// From this snapshot of the origin.
    From(Progress),
    Done {
        /// What came with a device.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        filesystem: Option<FsType>,
    },
}

/// How far a pass over an LV has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    /// Its UUID.
    pub lv: String,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// No PV has been asked for.
    Making,
    /// An operator's import is under way, or was cut short. No host touches it.
    Importing,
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
                (Making, Offered | Undoing)
                    | (Offered, Published | Undoing)
                    | (Importing, Published)
                    | (Published, Deleting)
                    | (Deleting, Kept)
            )
    }
}

/// What the PV says of the storage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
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
    let damaged = |error| {
        Kind::Retry.error(format!(
            "{what} is damaged, or a later release's ({error}): restore it from a backup, or upgrade the host"
        ))
    };
    match serde_json::from_slice::<Versioned>(json).map_err(damaged)?.version {
        found if found == version => serde_json::from_slice(json).map_err(damaged),
        found => Err(Kind::Retry
            .error(format!("{what} has format version {found}, and this host reads {version}: upgrade the host"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../../tests/fixtures/mark-v1.json");

    #[test]
    fn only_a_target_stays_fenced() {
        let mut mark: Mark =
            serde_json::from_str(include_str!("../../../../tests/fixtures/mark-v1-attached.json")).unwrap();
        let offer = mark.offer.clone().unwrap();
        mark.set_offer(offer.clone());
        assert!(mark.admitted.is_some());
        mark.set_offer(Offer { source: Source::Local { path: "/a".into() }, ..offer });
        assert!(mark.admitted.is_none());
    }

    #[test]
    fn every_sample_of_version_1_is_read_whole() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures")).unwrap();
        let files = folder
            .map(|entry| entry.unwrap())
            .filter(|entry| entry.file_name().to_str().unwrap().starts_with("mark-v1"));
        let mut samples: Vec<String> = files.map(|entry| std::fs::read_to_string(entry.path()).unwrap()).collect();
        let journal: serde_json::Value =
            serde_json::from_str(include_str!("../../../../tests/fixtures/journal-v1.json")).unwrap();
        samples.extend(journal["data"].as_object().unwrap().values().map(|intent| intent.as_str().unwrap().into()));
        assert!(samples.len() >= 8);
        for sample in samples {
            let mark: Mark = decode(sample.as_bytes(), Mark::VERSION, "the mark").unwrap();
            assert_eq!(serde_json::json!(mark), serde_json::from_str::<serde_json::Value>(&sample).unwrap());
        }
    }

    #[test]
    fn a_newer_or_damaged_mark_is_an_unknown_outcome() {
        for known in ["\"notes\"", "\"uid\"", "\"sizeEnforced\"", "\"server\""] {
            let later = SAMPLE.replace(known, &format!("\"novelty\": 1, {known}"));
            assert!(
                decode::<Mark>(later.as_bytes(), Mark::VERSION, "it").unwrap_err().message.contains("later release")
            );
        }
        for (json, hint) in [(r#"{"version":2}"#, "upgrade the host"), (&SAMPLE[..80], "damaged")] {
            let error = decode::<Mark>(json.as_bytes(), Mark::VERSION, "the mark").unwrap_err();
            assert!(error.kind == Kind::Retry && error.message.contains(hint), "{error}");
        }
    }

    #[test]
    fn a_published_volume_is_never_undone_and_a_removal_never_reversed() {
        use State::*;
        assert!(!Published.may_become(Undoing) && !Published.may_become(Making) && !Making.may_become(Deleting));
        assert!(!Importing.may_become(Undoing) && !Importing.may_become(Offered));
        for state in [Making, Offered, Published] {
            assert!(!Undoing.may_become(state) && !Deleting.may_become(state));
        }
    }
}
