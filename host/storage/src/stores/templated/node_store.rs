//! A state folder, and all the volumes whose marks it holds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use tracing::debug;

use super::link::Link;
use super::node_storage::NodeStorage;
use super::runner::Runner;
use super::snapshots::TemplateSnapshotter;
use super::work::Work;
use crate::access::Access;
use crate::cluster::Cluster;
use crate::config::grants::{CommandsGrant, Grants};
use crate::features::{Cloning, Features, MarkHome, Snapshots};
use crate::health::{Finding, StoreHealth};
use crate::model::error::{Error, IoResult, Result};
use crate::model::mark::{Mark, State};
use crate::snapshots::Snapshotter;
use crate::storage::Storage;
use crate::store::{Chaps, Listed, Reader, Reading, Store};
use crate::stores::roots;
use crate::system::mounts;
use crate::system::root::{self, RootEntry};
use crate::threads::PATIENCE;
use crate::{exports, mounted};

pub struct NodeStore {
    state: String,
    link: Arc<Link>,
}

impl NodeStore {
    pub fn new(grant: &CommandsGrant, cluster: Arc<dyn Cluster>) -> Self {
        Self { state: grant.state.clone(), link: Link::new(cluster) }
    }

    /// The folder is made with its id.
    fn ids(&self) -> Result<Vec<String>> {
        let is_there = std::fs::exists(&self.state).during(format_args!("look for {}", self.state))?;
        if is_there { roots::ids(&self.state) } else { Ok(Vec::new()) }
    }

    /// Returns whether the volume is sound. Runs no command but `locate`.
    fn restore(&self, access: &Access, name: &str, chaps: &Chaps) -> Result<bool> {
        let mut volume = self.open_volume(access, name)?;
        // The mark may have moved on before the lock was taken.
        if volume.mark()?.state != State::Published || !volume.storage::<NodeStorage>()?.is_at_hand(volume.mark()?)? {
            return Ok(false);
        }
        exports::restore_with_known_chap(&mut volume, chaps)
    }
}

pub(super) fn features(grants: &Grants) -> Features {
    let templates = grants.templates();
    let cloning = if templates.is_some_and(|all| all.can_copy()) { Cloning::ByHost } else { Cloning::Ungranted };
    let has_snapshots = templates.is_some_and(|all| all.snapshots.is_some());
    let snapshots = if has_snapshots { Snapshots::ByTemplates } else { Snapshots::None };
    Features { marks: MarkHome::BesideStorage, cloning, snapshots, can_be_mistaken: true, has_archives: false }
}

/// One for each program that the templates run.
pub(super) fn findings(grants: &Grants) -> Vec<Finding> {
    let programs: BTreeSet<&str> = grants.actions().into_iter().filter_map(|(_, action)| action.program()).collect();
    programs.into_iter().map(|program| Finding::tool(program, "it")).collect()
}

impl Store for NodeStore {
    fn name(&self) -> &str {
        &self.state
    }

    fn features(&self, grants: &Grants) -> Features {
        features(grants)
    }

    fn needs_root_user(&self, _: &Grants) -> bool {
        false
    }

    fn health(&self, grants: &Grants) -> StoreHealth {
        let mut findings = findings(grants);
        let pool = Runner::new(grants, &self.link, Instant::now() + PATIENCE / 2).and_then(|runner| runner.pool());
        findings.push(Finding::new("the pool", pool.map(drop)));
        let ids = self.ids();
        let is_usable = ids.clone().and_then(|_| root::check_writable(&self.state));
        findings.push(Finding::new(format!("the state folder {}", self.state), is_usable));
        StoreHealth::new(ids, findings)
    }

    fn reader(&self, grants: &Grants, deadline: Instant) -> Result<Option<Box<dyn Reader>>> {
        Ok(Some(Box::new(Runner::new(grants, &self.link, deadline)?)))
    }

    fn folder(&self) -> Option<&str> {
        Some(&self.state)
    }

    fn unusable_marks(&self) -> Result<Vec<Error>> {
        if self.ids()?.is_empty() { Ok(Vec::new()) } else { roots::unusable_marks(&self.state) }
    }

    fn initialise(&self) -> Result<String> {
        std::fs::create_dir_all(&self.state).during(format_args!("make {}", self.state))?;
        roots::initialise(&self.state)
    }

    fn marks(&self, access: &Access, _: Reading, is_wanted: &dyn Fn(&Mark) -> bool) -> Result<Vec<Mark>> {
        Ok(roots::marks(&roots::open(&self.state, access)?, access)?.filter(is_wanted).collect())
    }

    fn peek_mark(&self, access: &Access, volume: &str) -> Result<Option<Mark>> {
        roots::peek_mark(&self.state, access, volume)
    }

    fn sweep(&self, access: &Access, cluster: &str, _: &str, chaps: &Chaps) -> Result<Vec<Listed>> {
        let root = roots::open(&self.state, access)?;
        root.sweep()?;
        let mounts = mounts::list()?;
        let mut listed = Vec::new();
        for mark in roots::marks(&root, access)?.filter(|mark| mark.cluster == cluster) {
            if let Some(snapshot) = Listed::if_snapshot(&mark) {
                listed.push(snapshot);
                continue;
            }
            let is_sound = mark.state == State::Published
                && self
                    .restore(access, &mark.volume, chaps)
                    .inspect_err(|error| debug!(volume = mark.volume, "{error}"))
                    == Ok(true);
            let usage = if is_sound { mounted::usage(&mark, &mounts) } else { None };
            listed.push(Listed::new(mark, is_sound, usage));
        }
        Ok(listed)
    }

    fn snapshotter(&self) -> Option<&'static dyn Snapshotter> {
        Some(&TemplateSnapshotter)
    }

    fn lock(&self, access: &Access, volume: &str) -> Result<Box<dyn Storage>> {
        let entry = RootEntry::take(roots::open(&self.state, access)?, volume)?;
        let work =
            Work::new(access, volume, &self.link, Some(entry.lock.duplicate().during("share the volume's lock")?));
        Ok(Box::new(NodeStorage { entry, work, is_limited: false }))
    }
}
