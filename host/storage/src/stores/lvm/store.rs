//! Some volume groups, and all their volumes.

use std::sync::Arc;

use tracing::{debug, warn};

use super::import::LvImporter;
use super::long_jobs::lend_origin;
use super::snapshots::LvSnapshotter;
use super::storage::LvStorage;
use crate::access::Access;
use crate::config::grants::{Grants, LvmGrant};
use crate::features::{Cloning, Features, MarkHome, Snapshots};
use crate::health::{Finding, Pool, StoreHealth};
use crate::import::Importer;
use crate::model::error::{Error, Kind, Result};
use crate::model::fill::{Fill, Usage};
use crate::model::mark::{Mark, State};
use crate::snapshots::Snapshotter;
use crate::storage::Storage;
use crate::store::{Chaps, Lender, Listed, Reading, Store};
use crate::system::lvm::{self, Group, LockedLv, Lv, Lvm, Report};
use crate::system::mounts;
use crate::volume::Volume;
use crate::{exports, mounted};

pub struct LvmStore {
    name: String,
    groups: Vec<String>,
    lvm: Arc<Lvm>,
}

impl LvmStore {
    pub fn new(grant: &LvmGrant) -> Self {
        let groups = grant.groups.clone();
        Self { name: format!("volume group {}", groups.join(", ")), lvm: Lvm::new(&groups).into(), groups }
    }

    /// Returns whether the volume is sound. Runs no lvm, unless the LV is suspended.
    fn restore(&self, access: &Access, report: &Arc<Report>, lv: &Lv, chaps: &Chaps) -> Result<bool> {
        let mut locked = LockedLv::take(self.lvm.clone(), &access.ids, &lv.name, Some(report.clone()))?;
        // The report is stale for a volume that has changed.
        if !lv.is_active || self.lvm.has_changed(&lv.name) {
            return Ok(false);
        }
        locked.resume()?;
        let has_spare = locked.spare()?.is_some();
        let mut volume = Volume::load(Box::new(LvStorage::new(locked)), self.features(&access.backend.grants), access)?;
        Ok(exports::restore_with_known_chap(&mut volume, chaps)? && !has_spare)
    }
}

impl Store for LvmStore {
    fn name(&self) -> &str {
        &self.name
    }

    fn features(&self, _: &Grants) -> Features {
        Features {
            marks: MarkHome::OnStorage,
            cloning: Cloning::ByHost,
            snapshots: Snapshots::AtOneMoment,
            can_be_mistaken: false,
            has_archives: false,
        }
    }

    fn needs_root_user(&self, _: &Grants) -> bool {
        true
    }

    fn health(&self, grants: &Grants) -> StoreHealth {
        let tool = Finding::tool("lvm", "lvm2");
        if let Err(error) = tool.result {
            return StoreHealth::lacking(&tool.need, error);
        }
        let mut findings = vec![tool];
        let report = match self.lvm.report() {
            Ok(report) => report,
            Err(error) => {
                findings.push(Finding::new("lvm's report", Err(error.clone())));
                return StoreHealth::new(Err(error), findings);
            }
        };
        findings.extend(self.groups.iter().map(|name| check_group(&report, name)));
        let overcommit = grants.lvm.as_ref().map_or(1.0, |grant| grant.overcommit);
        let mut ids: Vec<String> = report.groups.iter().map(|group| group.uuid.clone()).collect();
        ids.sort();
        StoreHealth {
            ids: if ids.is_empty() {
                Err(Kind::Retry.error(report.explain_missing(&self.groups.join(", "))))
            } else {
                Ok(ids)
            },
            room: report.groups.iter().map(|group| room_in(group, overcommit)).max().unwrap_or(0),
            pools: report.groups.iter().flat_map(pools_of).collect(),
            findings,
        }
    }

    fn unusable_marks(&self) -> Result<Vec<Error>> {
        let report = self.lvm.last_report()?;
        Ok(report.groups.iter().flat_map(|group| &group.lvs).filter_map(|lv| lvm::mark_of(lv).err()).collect())
    }

    fn marks(&self, access: &Access, reading: Reading, is_wanted: &dyn Fn(&Mark) -> bool) -> Result<Vec<Mark>> {
        let report = match reading {
            Reading::Fresh => self.lvm.report()?,
            Reading::AfterHealthCheck => self.lvm.last_report()?,
        };
        Ok(marked(&report, access, is_wanted)?.into_iter().map(|(_, mark)| mark).collect())
    }

    /// Runs lvm at most three times, however many volumes there are. Another node may see the same group, and two
    /// that mount one filesystem ruin it, so an LV that another host marked is only listed.
    fn sweep(&self, access: &Access, cluster: &str, node: &str, chaps: &Chaps) -> Result<Vec<Listed>> {
        let _sweeping = self.lvm.lock_sweep();
        let is_ours = |mark: &Mark| mark.cluster == cluster;
        let mut report = self.lvm.begin_sweep()?;
        let mut volumes = marked(&report, access, &is_ours)?;
        let is_to_be_served =
            |mark: &Mark| mark.state == State::Published && mark.host == node && mark.snapshot.is_none();
        let is_asleep = |(lv, mark): &&(Lv, Mark)| !lv.is_active && is_to_be_served(mark);
        let asleep: Vec<&Lv> = volumes.iter().filter(is_asleep).map(|(lv, _)| lv).collect();
        if !asleep.is_empty() {
            if let Err(error) = self.lvm.activate(asleep, None) {
                warn!("{error}");
            }
            report = self.lvm.begin_sweep()?;
            volumes = marked(&report, access, &is_ours)?;
        }
        let mounts = mounts::list()?;
        let mut listed = Vec::new();
        for (lv, mark) in volumes {
            if let Some(snapshot) = Listed::if_snapshot(&mark) {
                listed.push(snapshot);
                continue;
            }
            let is_sound = is_to_be_served(&mark)
                && self.restore(access, &report, &lv, chaps).inspect_err(|error| debug!(volume = lv.name, "{error}"))
                    == Ok(true);
            let in_files = if is_sound { mounted::usage(&mark, &mounts) } else { None };
            let allocated = lv.used.map(|used| Usage::Allocated(Fill { used, bytes: lv.bytes }));
            listed.push(Listed::new(mark, is_sound, in_files.or(allocated)));
        }
        Ok(listed)
    }

    fn lock(&self, access: &Access, volume: &str) -> Result<Box<dyn Storage>> {
        let mut locked = LockedLv::take(self.lvm.clone(), &access.ids, volume, None)?;
        // Even a delete would hang on it.
        locked.resume()?;
        Ok(Box::new(LvStorage::new(locked)))
    }

    fn snapshotter(&self) -> Option<&'static dyn Snapshotter> {
        Some(&LvSnapshotter)
    }

    fn lender(&self) -> Option<Lender> {
        Some(lend_origin)
    }

    fn importer(&self) -> Option<&'static dyn Importer> {
        Some(&LvImporter)
    }
}

fn marked(report: &Report, access: &Access, is_wanted: &dyn Fn(&Mark) -> bool) -> Result<Vec<(Lv, Mark)>> {
    report.require(&access.ids)?;
    let with_mark = |lv: &Lv| {
        let mark = access.own_mark(lvm::mark_of(lv), &lv.name).filter(is_wanted)?;
        Some((lv.clone(), mark))
    };
    Ok(report.groups.iter().flat_map(|group| &group.lvs).filter_map(with_mark).collect())
}

fn check_group(report: &Report, name: &str) -> Finding {
    let need = format!("volume group {name}");
    let Some(group) = report.groups.iter().find(|group| group.name == name) else {
        return Finding::unless(need, false, report.explain_missing(name));
    };
    let lack = format!("{need} has lost a disk: bring it back, or repair the group with lvconvert and vgreduce");
    Finding::unless(need, !group.lacks_a_disk, lack)
}

fn thin_pools(group: &Group) -> impl Iterator<Item = &Lv> {
    group.lvs.iter().filter(|lv| lv.as_pool.is_some())
}

fn room_in(group: &Group, overcommit: f64) -> u64 {
    thin_pools(group).map(|pool| group.room_in_pool(pool, overcommit)).fold(group.free, u64::max)
}

fn pools_of(group: &Group) -> Vec<Pool> {
    let thin = |lv: &Lv| {
        Some(Pool {
            name: lv.full_name(),
            free: lv.bytes.saturating_sub(lv.used?),
            bytes: lv.bytes,
            metadata: lv.as_pool?.metadata,
        })
    };
    let mut pools = vec![Pool { name: group.name.clone(), free: group.free, bytes: group.bytes, metadata: None }];
    pools.extend(thin_pools(group).filter_map(thin));
    pools
}
