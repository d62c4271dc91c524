//! A root, and all its volumes.

use tracing::{debug, warn};

use super::copy;
use super::import::DirImporter;
use super::limits;
use super::snapshots::DirSnapshotter;
use super::storage::DirStorage;
use crate::access::Access;
use crate::config::grants::{DirsGrant, Grants, Quota, Shares};
use crate::exports::nfs;
use crate::features::{Cloning, Features, MarkHome, Snapshots};
use crate::health::{Finding, Pool, StoreHealth};
use crate::import::Importer;
use crate::model::error::{Error, Result};
use crate::model::fill::{Fill, Usage};
use crate::model::mark::{Mark, State};
use crate::model::place::Place;
use crate::snapshots::Snapshotter;
use crate::storage::Storage;
use crate::store::{Chaps, Lender, Listed, Reading, Store};
use crate::stores::roots;
use crate::system::root::{self, Root, RootEntry};
use crate::system::{ceph, mounts, quota};

pub struct DirStore {
    path: String,
}

impl DirStore {
    pub fn new(grant: &DirsGrant) -> Self {
        Self { path: grant.root.clone() }
    }

    fn repair(&self, access: &Access, volume: &str) -> Result<()> {
        RootEntry::take(roots::open(&self.path, access)?, volume)?.repair()
    }
}

impl Store for DirStore {
    fn name(&self) -> &str {
        &self.path
    }

    fn features(&self, _: &Grants) -> Features {
        Features {
            marks: MarkHome::BesideStorage,
            cloning: Cloning::ByHost,
            snapshots: Snapshots::LiveCopy,
            can_be_mistaken: true,
            has_archives: true,
        }
    }

    fn needs_root_user(&self, grants: &Grants) -> bool {
        grants.quota() == Quota::Xfs
    }

    fn health(&self, grants: &Grants) -> StoreHealth {
        const CEPH: &str = "a CephFS mount";
        let path = &self.path;
        let mut findings = Vec::new();
        if grants.quota() == Quota::Ceph {
            match ceph::check_mounted(path) {
                Ok(()) => findings.push(Finding::new(CEPH, Ok(()))),
                Err(error) => return StoreHealth::lacking(CEPH, error),
            }
        }
        let ids = roots::ids(path);
        findings.push(Finding::new(format!("the root {path}"), ids.clone().and_then(|_| root::check_writable(path))));
        if grants.quota() == Quota::Xfs {
            findings.push(Finding::tool("xfs_quota", "xfsprogs"));
            findings.push(Finding::new("project quotas", quota::check_enforced(path).map(drop)));
        }
        let mut health = StoreHealth::new(ids, findings);
        if let Ok(disk) = rustix::fs::statvfs(path) {
            health.room = disk.f_bavail.saturating_mul(disk.f_frsize);
            health.pools.push(Pool {
                name: path.clone(),
                free: health.room,
                bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
                metadata: None,
            });
        }
        health
    }

    fn folder(&self) -> Option<&str> {
        Some(&self.path)
    }

    fn unusable_marks(&self) -> Result<Vec<Error>> {
        roots::unusable_marks(&self.path)
    }

    fn initialise(&self) -> Result<String> {
        roots::initialise(&self.path)
    }

    fn marks(&self, access: &Access, _: Reading, is_wanted: &dyn Fn(&Mark) -> bool) -> Result<Vec<Mark>> {
        Ok(roots::marks(&roots::open(&self.path, access)?, access)?.filter(is_wanted).collect())
    }

    fn peek_mark(&self, access: &Access, volume: &str) -> Result<Option<Mark>> {
        roots::peek_mark(&self.path, access, volume)
    }

    fn sweep(&self, access: &Access, cluster: &str, _: &str, _: &Chaps) -> Result<Vec<Listed>> {
        let root = roots::open(&self.path, access)?;
        root.sweep()?;
        let is_served = nfs::restore_root(&root, &access.backend).inspect_err(|error| warn!("{error}")).is_ok();
        let quota = access.backend.grants.quota();
        let (mut listed, mut places, mut contested) = (Vec::new(), Vec::new(), Vec::new());
        for mark in roots::marks(&root, access)?.filter(|mark| mark.cluster == cluster) {
            if let Some(snapshot) = Listed::if_snapshot(&mark) {
                places.push(None);
                listed.push(snapshot);
                continue;
            }
            // Here too, since no worker comes for a volume that has no PV.
            if root.needs_repair(&mark) != Ok(false) && self.repair(access, &mark.volume).is_err() {
                contested.extend(mark.path_in_root().cloned());
            }
            let is_whole = mark.state == State::Published
                && mark.place.as_ref().is_some_and(|place| root.has(place) == Ok(true))
                && !limits::is_lost(&root, &mark, quota);
            let usage = if is_whole { fill(&root, &mark, quota).map(Usage::Filesystem) } else { None };
            places.push(mark.place.clone());
            listed.push(Listed::new(mark, is_served && is_whole, usage));
        }
        // Of two volumes that overlap, one may have its link. Both are to get a Warning.
        for (volume, place) in listed.iter_mut().zip(places) {
            volume.is_sound &= !place.is_some_and(|place| contested.iter().any(|path| place.overlaps(path)));
        }
        Ok(listed)
    }

    fn lock(&self, access: &Access, volume: &str) -> Result<Box<dyn Storage>> {
        let mut entry = RootEntry::take(roots::open(&self.path, access)?, volume)?;
        entry.nests_shares = access.backend.grants.shares() == Shares::Nested;
        // Whatever is then done with a volume that is still amiss fails, and says why.
        if let Err(error) = entry.repair() {
            debug!(volume, "{error}");
        }
        Ok(Box::new(DirStorage { entry, backend: access.backend.clone(), is_limited: false }))
    }

    fn snapshotter(&self) -> Option<&'static dyn Snapshotter> {
        Some(&DirSnapshotter)
    }

    fn lender(&self) -> Option<Lender> {
        Some(copy::lend_origin)
    }

    fn importer(&self) -> Option<&'static dyn Importer> {
        Some(&DirImporter)
    }
}

/// Only a quota makes this cheap to learn.
fn fill(root: &Root, mark: &Mark, quota: Quota) -> Option<Fill> {
    let Some(Place::Directory(path)) = &mark.place else { return None };
    if quota == Quota::Ceph {
        return Some(Fill { used: ceph::used(&path.below(&root.path))?, bytes: mark.offer.as_ref()?.bytes });
    }
    mark.project.and_then(|_| mounts::fill(&path.below(&root.path)))
}
