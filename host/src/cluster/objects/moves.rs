//! The order to move a volume, and the record that its two hosts keep of their work. docs/formats.md has both.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::PersistentVolume;
use serde::{Deserialize, Serialize};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::decode;
use wharfinger_storage::model::request::{ClaimRef, Request};
use wharfinger_storage::model::source::FsType;

use super::lease::Lease;

/// The PV's annotation, and both the label and the annotation of the record's Lease.
pub const MOVE: &str = "wharfinger.dev/move";
const VERSION: u32 = 1;

/// How a host that takes part in moves is reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mover {
    /// The SHA-256 of its public key.
    pub key: String,
    /// Set while it listens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Order {
    version: u32,
    pub id: String,
    /// A PV that comes back from a backup has another, so its order is not carried out again.
    pub pv_uid: String,
    pub to: String,
    pub options: Options,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Options {
    pub evict: bool,
    pub delete_source: bool,
    /// In bytes a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<u64>,
}

impl Options {
    /// An order that is given again takes nothing back.
    pub fn on_top_of(self, earlier: Self) -> Self {
        Self {
            evict: self.evict || earlier.evict,
            delete_source: self.delete_source || earlier.delete_source,
            bandwidth: self.bandwidth.or(earlier.bandwidth),
        }
    }
}

impl Order {
    pub fn new(pv_uid: &str, to: &str, options: Options) -> Self {
        Self { version: VERSION, id: uuid::Uuid::new_v4().to_string(), pv_uid: pv_uid.into(), to: to.into(), options }
    }

    pub fn read(json: &str) -> Result<Self> {
        let unreadable = |_| {
            Kind::Invalid.error(format!("the PV's {MOVE} is damaged, or a later release's: remove that annotation"))
        };
        decode(json.as_bytes(), VERSION, MOVE).map_err(unreadable)
    }
}

/// Each says who is to act. docs/architecture.md has the steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// The old node is to open the source of a clone.
    Asked,
    /// The new node copies the volume while it is in use.
    Copying,
    /// The old node waits for the claim's pods to end.
    Waiting,
    /// The old node takes the PV away, and shuts its copy.
    Closing,
    /// The new node copies what has changed, and compares.
    Finishing,
    /// The new copy is the volume. The new node gives it its PV.
    Committed,
    /// The old node keeps or deletes its copy.
    Switched,
    Done,
    /// The old node puts the PV back, and the move goes on from `Copying`.
    Reopening,
    /// The old node puts the PV back, and the new one undoes its copy.
    Aborting,
    Aborted,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Aborted)
    }

    pub fn may_abort(self) -> bool {
        self < Self::Committed || self == Self::Reopening
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Progress {
    /// These three are of the pass that is under way, or was last.
    pub done: u64,
    pub total: u64,
    pub bytes_per_second: u64,
    /// What crossed the network once the old copy was shut.
    pub last_bytes: u64,
}

impl Progress {
    /// Of a pass that is through.
    pub fn after(total: u64, last_bytes: u64) -> Self {
        Self { done: total, total, bytes_per_second: 0, last_bytes }
    }
}

/// A move, or if its request has an origin, a clone or a restore on another node than that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Move {
    version: u32,
    pub id: String,
    pub volume: String,
    /// From `BackendConfig::key`.
    pub backend: String,
    pub claim: ClaimRef,
    pub from: String,
    pub to: String,
    pub options: Options,
    pub phase: Phase,
    /// Counts the times that the old node has opened its copy anew.
    pub round: u32,
    /// What the new node's plugin is asked for.
    pub request: Request,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<FsType>,
    /// The old PV, from `Closing` on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pv: Option<Box<PersistentVolume>>,
    /// When the new copy's mark was created, from `Committed` on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed: Option<String>,
    /// What it waits for, or what has held it up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Why it was aborted, unless it was cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    pub progress: Progress,
}

impl Move {
    pub fn new(id: &str, volume: &str, backend: String, [from, to]: [&str; 2], request: Request) -> Self {
        Self {
            version: VERSION,
            id: id.into(),
            volume: volume.into(),
            backend,
            claim: request.claim.clone(),
            from: from.into(),
            to: to.into(),
            options: Options::default(),
            phase: if request.origin.is_some() { Phase::Asked } else { Phase::Copying },
            round: 1,
            request,
            filesystem: None,
            pv: None,
            committed: None,
            note: None,
            failure: None,
            progress: Progress::default(),
        }
    }

    pub fn read(lease: &Lease) -> Result<Self> {
        let json = lease.metadata.annotations.as_ref().and_then(|all| all.get(MOVE));
        let what = format!("Lease {}", lease.metadata.name.as_deref().unwrap_or_default());
        decode(json.map_or(&[][..], String::as_bytes), VERSION, &what)
    }

    pub fn is_clone(&self) -> bool {
        self.request.origin.is_some()
    }

    /// What the new node asks for. Under an old one it could take a copy in use for the one that is shut.
    pub fn ticket(&self) -> String {
        format!("{}/{}", self.id, self.round)
    }

    /// Whether neither host has a new step to take.
    pub fn is_as_far_as(&self, other: &Self) -> bool {
        (&self.id, &self.to, self.phase, self.round) == (&other.id, &other.to, other.phase, other.round)
    }

    pub fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.note = None;
    }
}

/// A record as the watch has shown it. `None` if it cannot be read.
#[derive(Debug, PartialEq)]
pub struct SeenMove(pub Option<Move>);

impl From<Lease> for SeenMove {
    fn from(lease: Lease) -> Self {
        Self(Move::read(&lease).ok().map(|found| Move { pv: None, ..found }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_samples_of_version_1_are_read_whole_and_later_ones_are_refused() {
        let sample = include_str!("../../../../tests/fixtures/move-v1.json");
        let lease = |text: &str| -> Lease {
            serde_json::from_value(json!({ "metadata": { "annotations": { MOVE: text } } })).unwrap()
        };
        let found = Move::read(&lease(sample)).unwrap();
        assert_eq!(json!(found), serde_json::from_str::<Value>(sample).unwrap());
        let later = json!(Move { version: 2, ..found.clone() }).to_string();
        assert!(Move::read(&lease(&later)).unwrap_err().message.contains("upgrade the host"));

        let order = &found.pv.unwrap().metadata.annotations.unwrap()[MOVE];
        assert_eq!(json!(Order::read(order).unwrap()), serde_json::from_str::<Value>(order).unwrap());
        assert!(Order::read(&order.replace("\"version\":1", "\"version\":2")).is_err());
    }
}
