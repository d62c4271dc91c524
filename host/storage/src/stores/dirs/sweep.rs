//! The pass over all of a root's volumes at each resync.
//!
//! A volume that was sound stays so while its mark's file is unchanged and its directory is there. The rest of it is
//! checked when the [`Rota`] gives it its turn.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tracing::warn;

use super::limits;
use crate::access::Access;
use crate::config::BackendConfig;
use crate::config::grants::Quota;
use crate::exports::nfs;
use crate::model::error::Result;
use crate::model::fill::{Fill, Usage};
use crate::model::mark::{Mark, State};
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::model::request::ClaimRef;
use crate::model::summary::MarkSummary;
use crate::rota::Rota;
use crate::store::{Listed, Measured};
use crate::stores::roots;
use crate::system::root::{MarkStamp, Root, RootEntry};
use crate::system::{ceph, mounts};

/// What the last sweep found, and on which terms.
#[derive(Default)]
pub struct Memory {
    backend: Weak<BackendConfig>,
    /// The root's id, and the cluster's.
    ids: (String, String),
    sweeps: u64,
    sound: HashMap<String, Sound>,
}

struct Sound {
    stamp: MarkStamp,
    place: Place,
    summary: MarkSummary,
    /// Kept only if the volume's usage is measured.
    claim: Option<Box<ClaimRef>>,
}

struct Sweep<'a> {
    root: Root,
    access: &'a Access,
    listed: Vec<Listed>,
    /// One for each of `listed`.
    places: Vec<Option<Place>>,
    /// The paths of the volumes that could not be repaired.
    contested: Vec<SubPath>,
}

pub fn sweep(path: &str, access: &Access, cluster: &str, memory: &mut Memory) -> Result<Vec<Listed>> {
    let root = roots::open(path, access)?;
    root.sweep()?;
    let is_served = nfs::restore_root(&root, &access.backend).inspect_err(|error| warn!("{error}")).is_ok();
    let (ids, backend) = ((root.id.clone(), cluster.to_string()), Arc::downgrade(&access.backend));
    if memory.ids != ids || !memory.backend.ptr_eq(&backend) {
        *memory = Memory { backend, ids, ..Default::default() };
    }
    memory.sweeps += 1;

    let (volumes, mut earlier) = (root.volumes()?, std::mem::take(&mut memory.sound));
    let rota = Rota::new(memory.sweeps, volumes.len());
    let mut sweep = Sweep { root, access, listed: Vec::new(), places: Vec::new(), contested: Vec::new() };
    for volume in volumes {
        // Before the mark is read, so that a write in between shows next time.
        let stamp = sweep.root.mark_stamp(&volume);
        let is_as_before = |sound: &Sound| {
            !rota.includes(&volume) && Some(sound.stamp) == stamp && sweep.root.seems_to_have(&sound.place)
        };
        let sound = match earlier.remove(&volume).filter(is_as_before) {
            Some(sound) => Some(sweep.recall(&volume, sound)),
            None => access
                .own_mark(sweep.root.mark(&volume), &volume)
                .filter(|mark| mark.cluster == cluster)
                .and_then(|mark| sweep.examine(mark, stamp)),
        };
        memory.sound.extend(sound.map(|sound| (volume, sound)));
    }
    let archived = Vec::from_iter(roots::archived_marks(&sweep.root, access, &|_| true)?);
    for mark in archived.into_iter().filter(|mark| mark.cluster == cluster) {
        sweep.examine(mark, None);
    }

    // Of two volumes that overlap, one may have its link. Both are to get a Warning.
    let Sweep { mut listed, places, contested, .. } = sweep;
    for (volume, place) in listed.iter_mut().zip(places).filter(|(volume, _)| volume.snapshot_bytes.is_none()) {
        volume.is_sound &= is_served && !place.is_some_and(|place| contested.iter().any(|path| place.overlaps(path)));
    }
    Ok(listed)
}

impl Sweep<'_> {
    fn quota(&self) -> Quota {
        self.access.backend.grants.quota()
    }

    /// Lists the volume. Returns what to remember of it, if it is sound.
    fn examine(&mut self, mark: Mark, stamp: Option<MarkStamp>) -> Option<Sound> {
        self.places.push(mark.place.clone());
        if let Some(snapshot) = Listed::if_snapshot(&mark) {
            self.listed.push(snapshot);
            return None;
        }
        // Here too, since no worker comes for a volume that has no PV.
        let is_repaired = self.root.needs_repair(&mark) == Ok(false) || self.repair(&mark.volume).is_ok();
        if !is_repaired {
            self.contested.extend(mark.path_in_root().cloned());
        }
        let place = mark.place.clone().filter(|place| {
            mark.state == State::Published
                && self.root.has(place) == Ok(true)
                && !limits::is_lost(&self.root, &mark, self.quota())
        });
        // Only a quota makes it cheap to learn.
        let is_measured = mark.project.is_some() || self.quota() == Quota::Ceph;
        let claim = is_measured.then(|| Box::new(mark.holder().claim));
        let offered = mark.offer.as_ref().map(|offer| offer.bytes);
        let usage = place.as_ref().filter(|_| is_measured).and_then(|place| self.usage(place, offered?));
        let found = Listed::new(mark, place.is_some(), usage);
        let (is_sound, summary) = (found.is_sound && is_repaired, found.summary);
        self.listed.push(found);
        Some(Sound { stamp: stamp?, place: place.filter(|_| is_sound)?, summary, claim })
    }

    fn recall(&mut self, volume: &str, sound: Sound) -> Sound {
        let measure = |claim: &ClaimRef| {
            Some(Box::new(Measured { usage: self.usage(&sound.place, sound.summary.bytes)?, claim: claim.clone() }))
        };
        self.listed.push(Listed {
            volume: volume.into(),
            state: State::Published,
            is_sound: true,
            summary: sound.summary,
            snapshot_bytes: None,
            measured: sound.claim.as_deref().and_then(measure),
        });
        self.places.push(Some(sound.place.clone()));
        sound
    }

    fn repair(&self, volume: &str) -> Result<()> {
        RootEntry::take(roots::open(&self.root.path, self.access)?, volume)?.repair()
    }

    fn usage(&self, place: &Place, bytes: u64) -> Option<Usage> {
        let Place::Directory(path) = place else { return None };
        let path = path.below(&self.root.path);
        let fill =
            if self.quota() == Quota::Ceph { Fill { used: ceph::used(&path)?, bytes } } else { mounts::fill(&path)? };
        Some(Usage::Filesystem(fill))
    }
}
