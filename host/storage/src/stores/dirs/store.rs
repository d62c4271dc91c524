//! A root, and all its volumes.

use std::sync::{Mutex, PoisonError};

use tracing::debug;

use super::copy;
use super::import::DirImporter;
use super::snapshots::DirSnapshotter;
use super::storage::DirStorage;
use super::sweep::{self, Memory};
use crate::access::Access;
use crate::config::grants::{DirsGrant, Grants, Quota, Shares};
use crate::features::{Cloning, Features, MarkHome, Snapshots};
use crate::health::{Finding, Pool, StoreHealth};
use crate::import::Importer;
use crate::model::error::{Error, Result};
use crate::model::mark::Mark;
use crate::snapshots::Snapshotter;
use crate::storage::Storage;
use crate::store::{Chaps, Lender, Listed, Reading, Store};
use crate::stores::roots;
use crate::system::root::{self, RootEntry};
use crate::system::{ceph, quota};

pub struct DirStore {
    path: String,
    memory: Mutex<Memory>,
}

impl DirStore {
    pub fn new(grant: &DirsGrant) -> Self {
        Self { path: grant.root.clone(), memory: Mutex::default() }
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

    fn marks_among(
        &self,
        access: &Access,
        is_picked: &dyn Fn(&str) -> bool,
        is_wanted: &dyn Fn(&Mark) -> bool,
    ) -> Result<Vec<Mark>> {
        Ok(roots::marks_among(&roots::open(&self.path, access)?, access, is_picked)?.filter(is_wanted).collect())
    }

    fn peek_mark(&self, access: &Access, volume: &str) -> Result<Option<Mark>> {
        roots::peek_mark(&self.path, access, volume)
    }

    fn sweep(&self, access: &Access, cluster: &str, _: &str, _: &Chaps) -> Result<Vec<Listed>> {
        // A sweep that hangs must hold up no later one, which then does without.
        let memory = || self.memory.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = std::mem::take(&mut *memory());
        let listed = sweep::sweep(&self.path, access, cluster, &mut known)?;
        *memory() = known;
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
