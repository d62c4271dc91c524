//! What each kind of store does with all its volumes.

use std::any::Any;
use std::collections::HashMap;
use std::time::Instant;

use crate::access::Access;
use crate::config::grants::Grants;
use crate::features::Features;
use crate::health::StoreHealth;
use crate::import::Importer;
use crate::model::chap::Chap;
use crate::model::error::{Error, Kind, Result};
use crate::model::fill::Usage;
use crate::model::mark::{Mark, State};
use crate::model::reply::Reply;
use crate::model::request::ClaimRef;
use crate::model::secret::SecretRef;
use crate::model::summary::MarkSummary;
use crate::parts::Data;
use crate::snapshots::Snapshotter;
use crate::storage::Storage;
use crate::system::csi::Socket;
use crate::volume::Volume;

pub type Chaps = HashMap<SecretRef, Chap>;

/// Gives the data and the mark of a volume's origin. It stores the volume's own mark if it has to make something.
pub type Lender = fn(&mut Volume) -> Result<(Data, Mark)>;

/// Where a backend's volumes lie. Every call may block. A store outlives a reload of its grants.
pub trait Store: Any + Send + Sync {
    /// For people. PVs carry a hash of it, so it must never change.
    fn name(&self) -> &str;

    fn features(&self, grants: &Grants) -> Features;

    fn needs_root_user(&self, grants: &Grants) -> bool;

    /// Changes nothing.
    fn health(&self, grants: &Grants) -> StoreHealth;

    /// Runs the grant's `read` templates until `deadline`. `None` for a store that has no templates.
    fn reader(&self, _grants: &Grants, _deadline: Instant) -> Result<Option<Box<dyn Reader>>> {
        Ok(None)
    }

    /// The folder that holds the marks, if one does. Its filesystem may be frozen.
    fn folder(&self) -> Option<&str> {
        None
    }

    /// Why some marks are of no use to any host. Each stops only its own volume.
    fn unusable_marks(&self) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// Gives a blank store an id, and returns that.
    fn initialise(&self) -> Result<String> {
        Err(Kind::Failed.error(format!("{} cannot be given an id", self.name())))
    }

    /// Those of the backend's marks that `is_wanted` picks, whichever cluster's. An archive's is `kept`.
    fn marks(&self, access: &Access, reading: Reading, is_wanted: &dyn Fn(&Mark) -> bool) -> Result<Vec<Mark>>;

    /// Like [`Self::marks`] after a health check, for the volumes whose names are picked. The others need not be read.
    fn marks_among(
        &self,
        access: &Access,
        is_picked: &dyn Fn(&str) -> bool,
        is_wanted: &dyn Fn(&Mark) -> bool,
    ) -> Result<Vec<Mark>> {
        self.marks(access, Reading::AfterHealthCheck, &|mark| is_picked(&mark.volume) && is_wanted(mark))
    }

    /// Takes no lock, so it waits for no work on the volume.
    fn peek_mark(&self, access: &Access, volume: &str) -> Result<Option<Mark>> {
        Ok(self.marks(access, Reading::Fresh, &|mark| mark.volume == volume)?.pop())
    }

    /// Lists this cluster's volumes, and puts back the mounts, exports and targets that have drifted. A volume that
    /// fails is listed as not sound, and so gets a worker of its own. `node` is this host's.
    fn sweep(&self, access: &Access, cluster: &str, node: &str, chaps: &Chaps) -> Result<Vec<Listed>>;

    /// `busy` if another holder has the volume. Fails unless the store has one of the ids of `access`.
    fn lock(&self, access: &Access, volume: &str) -> Result<Box<dyn Storage>>;

    /// `None` if storage that exists cannot be made into a volume.
    fn importer(&self) -> Option<&'static dyn Importer> {
        None
    }

    /// `None` unless its features include snapshots.
    fn snapshotter(&self) -> Option<&'static dyn Snapshotter> {
        None
    }

    /// `None` if only a clone that the plugin makes can be read on behalf of another node.
    fn lender(&self) -> Option<Lender> {
        None
    }

    /// For a store that [is forwarded](Features::is_forwarded).
    fn csi_socket(&self) -> Option<&Socket> {
        None
    }

    /// Locks a volume, and reads its mark.
    fn open_volume(&self, access: &Access, volume: &str) -> Result<Volume> {
        Volume::load(self.lock(access, volume)?, self.features(&access.backend.grants), access)
    }
}

/// What a plugin's call with no volume may do.
pub trait Reader: Send {
    /// Runs a template that has the effect `read`, and needs no volume.
    fn read(&self, name: &str, values: &[(String, String)]) -> Result<Reply>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Fresh,
    /// What the health check just read will do, where reading is dear.
    AfterHealthCheck,
}

/// A volume, as a sweep found it.
pub struct Listed {
    pub volume: String,
    pub state: State,
    /// Published, present and served.
    pub is_sound: bool,
    pub summary: MarkSummary,
    /// Its size, if it is a snapshot. That is sound once it is published.
    pub snapshot_bytes: Option<u64>,
    /// Where that is cheap to learn.
    pub measured: Option<Box<Measured>>,
}

pub struct Measured {
    pub usage: Usage,
    /// The last that the volume had.
    pub claim: ClaimRef,
}

impl Listed {
    /// The rest are for an operator to see to.
    pub fn is_for_a_host(&self) -> bool {
        !matches!(self.state, State::Kept | State::Importing)
    }

    pub(crate) fn new(mark: Mark, is_sound: bool, usage: Option<Usage>) -> Self {
        let measured = usage.map(|usage| Measured { usage, claim: mark.holder().claim }.into());
        Self {
            // Its host is to see what has become of its move.
            is_sound: is_sound && !mark.is_leaving(),
            summary: MarkSummary::of(&mark),
            snapshot_bytes: None,
            volume: mark.volume,
            state: mark.state,
            measured,
        }
    }

    /// `None` for a volume. A snapshot is not served, so a sweep has nothing to put back.
    pub(crate) fn if_snapshot(mark: &Mark) -> Option<Self> {
        mark.snapshot.as_ref()?;
        Some(Self {
            snapshot_bytes: Some(mark.request.bytes),
            ..Self::new(mark.clone(), mark.state == State::Published, None)
        })
    }
}
