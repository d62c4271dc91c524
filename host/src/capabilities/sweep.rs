//! One pass over all of a backend's marks, which puts back mounts, exports and targets.
//!
//! It reports no volume's failure. Such a volume comes out as not sound, and gets a worker of its own.

use std::collections::HashMap;
use std::sync::Arc;

use tracing::{debug, warn};

use super::volume::Backing;
use super::{Access, Volume, nfs};
use crate::config::grants::Quota;
use crate::model::chap::Chap;
use crate::model::error::Result;
use crate::model::mark::{Mark, MarkSummary, Place, State};
use crate::model::source::{SecretRef, Source};
use crate::system::lvm::{self, Lv, Lvm};
use crate::system::root::Root;
use crate::system::{ceph, mounts};

pub type Chaps = HashMap<SecretRef, Chap>;

pub struct Listed {
    pub volume: String,
    pub state: State,
    /// Published, present and served.
    pub is_sound: bool,
    pub summary: MarkSummary,
    /// Where that is cheap to learn.
    pub used: Option<u64>,
}

/// A mark that cannot be read is logged, and holds up nothing.
fn ours(mark: Result<Option<Mark>>, name: &str, access: &Access) -> Option<Mark> {
    let mark = mark.inspect_err(|error| warn!("{error}")).ok()??;
    // An imported LV is marked before it is renamed.
    let is_named = mark.volume == name || mark.state == State::Importing;
    (access.backend.owns(&mark) && is_named && access.ids.contains(&mark.store)).then_some(mark)
}

impl Listed {
    fn new(mark: Mark, is_sound: bool, used: Option<u64>) -> Self {
        Self { summary: MarkSummary::of(&mark), volume: mark.volume, state: mark.state, is_sound, used }
    }
}

/// Of any cluster.
pub(super) fn in_root<'a>(root: &'a Root, access: &'a Access) -> Result<impl Iterator<Item = Mark> + 'a> {
    let current = root.volumes()?.into_iter().filter_map(|name| ours(root.mark(&name), &name, access));
    let archived = root.archives()?.into_iter().filter_map(|name| ours(root.archived_mark(&name), &name, access));
    Ok(current.chain(archived.map(|mark| Mark { state: State::Kept, ..mark })))
}

pub(super) fn root(root: &Root, access: &Access, cluster: &str) -> Result<Vec<Listed>> {
    root.sweep()?;
    let is_served = nfs::restore_root(root, &access.backend).inspect_err(|error| warn!("{error}")).is_ok();
    let is_ceph = access.backend.grants.dirs.as_ref().is_some_and(|dirs| dirs.quota == Quota::Ceph);
    let list = |mark: Mark| {
        let place =
            mark.place.as_ref().filter(|place| mark.state == State::Published && root.has(place).unwrap_or(false));
        let used = match place {
            Some(Place::Directory(path)) if is_ceph => ceph::used(&path.below(&root.path)),
            Some(Place::Directory(path)) if mark.project.is_some() => mounts::used(&path.below(&root.path)),
            _ => None,
        };
        let is_sound = is_served && place.is_some();
        Listed::new(mark, is_sound, used)
    };
    Ok(in_root(root, access)?.filter(|mark| mark.cluster == cluster).map(list).collect())
}

/// Runs no command for a volume that is at hand.
pub(super) fn state(
    open: impl Fn() -> Result<Root>,
    access: &Access,
    cluster: &str,
    chaps: &Chaps,
) -> Result<Vec<Listed>> {
    let root = open()?;
    root.sweep()?;
    let restore = |mark: &Mark| -> Result<bool> {
        let chap = mark.source().and_then(Source::secret).map(|secret| chaps.get(secret).cloned());
        let mut volume = Volume::load(Backing::Made(open()?.lock_volume(&mark.volume)?), access.clone())?;
        // The mark may have moved on before the lock was taken.
        let can_be_restored =
            volume.mark()?.state == State::Published && !matches!(chap, Some(None)) && volume.tool()?.is_at_hand()?;
        Ok(can_be_restored && volume.restore(chap.flatten()).map(|_| true)?)
    };
    let list = |mark: Mark| {
        let is_sound = mark.state == State::Published
            && restore(&mark).inspect_err(|error| debug!(volume = mark.volume, "{error}")) == Ok(true);
        let used = mark.mount.as_deref().filter(|_| is_sound).and_then(mounts::used);
        Listed::new(mark, is_sound, used)
    };
    Ok(in_root(&root, access)?.filter(|mark| mark.cluster == cluster).map(list).collect())
}

/// Of any cluster.
pub(super) fn marked(report: &lvm::Report, access: &Access) -> Result<Vec<(Lv, Mark)>> {
    report.require(&access.ids)?;
    let lvs = report.groups.iter().flat_map(|group| &group.lvs);
    Ok(lvs.filter_map(|lv| Some((lv.clone(), ours(lvm::mark_of(lv), &lv.name, access)?))).collect())
}

/// Runs lvm at most three times, however many volumes there are.
pub(super) fn groups(lvm: &Arc<Lvm>, access: &Access, cluster: &str, chaps: &Chaps) -> Result<Vec<Listed>> {
    let _sweeping = lvm.lock_sweep();
    let mut report = lvm.begin_sweep()?;
    let list_ours = |report: &lvm::Report| -> Result<Vec<_>> {
        Ok(marked(report, access)?.into_iter().filter(|(_, mark)| mark.cluster == cluster).collect())
    };
    let mut volumes = list_ours(&report)?;
    let is_asleep = |(lv, mark): &&(Lv, Mark)| !lv.is_active && mark.state == State::Published;
    if volumes.iter().any(|volume| is_asleep(&volume)) {
        if let Err(error) = lvm.activate(volumes.iter().filter(is_asleep).map(|(lv, _)| lv), None) {
            warn!("{error}");
        }
        report = lvm.begin_sweep()?;
        volumes = list_ours(&report)?;
    }
    let restore = |lv: &Lv, mark: &Mark| -> Result<bool> {
        let chap = mark.source().and_then(Source::secret).map(|secret| chaps.get(secret).cloned());
        let record = lvm::LockedLv::lock_volume(lvm.clone(), &access.ids, &lv.name, Some(report.clone()))?;
        // A lost Secret needs the API server, and the report is stale for a volume that has changed.
        if !lv.is_active || matches!(chap, Some(None)) || lvm.has_changed(&lv.name) {
            return Ok(false);
        }
        let has_spare = record.spare()?.is_some();
        Volume::load(Backing::Lv(record.into()), access.clone())?.restore(chap.flatten()).map(|_| !has_spare)
    };
    let list = |(lv, mark): (Lv, Mark)| {
        let is_restored = || restore(&lv, &mark).inspect_err(|error| debug!(volume = lv.name, "{error}")) == Ok(true);
        let is_sound = mark.state == State::Published && is_restored();
        let used = mark.mount.as_deref().filter(|_| is_sound).and_then(mounts::used).or(lv.used);
        Listed::new(mark, is_sound, used)
    };
    Ok(volumes.into_iter().map(list).collect())
}
