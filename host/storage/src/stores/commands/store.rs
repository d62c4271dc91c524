//! A state folder, and all the volumes whose marks it holds.

use std::collections::BTreeSet;
use std::time::Instant;

use tracing::debug;

use super::snapshots::CommandSnapshotter;
use super::storage::{CommandStorage, tool_of};
use super::tool;
use crate::access::Access;
use crate::config::grants::{CommandsGrant, Grants};
use crate::features::{Cloning, Features, MarkHome, Snapshots};
use crate::health::{Finding, StoreHealth};
use crate::model::error::{Error, IoResult, Result};
use crate::model::mark::{Mark, State};
use crate::snapshots::Snapshotter;
use crate::storage::Storage;
use crate::store::{Chaps, Listed, Reading, Store};
use crate::stores::roots;
use crate::system::mounts;
use crate::system::root::{self, RootEntry};
use crate::threads::PATIENCE;
use crate::{exports, mounted};

pub struct CommandStore {
    state: String,
}

impl CommandStore {
    pub fn new(grant: &CommandsGrant) -> Self {
        Self { state: grant.state.clone() }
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
        if volume.mark()?.state != State::Published || !tool_of(&volume)?.is_at_hand()? {
            return Ok(false);
        }
        exports::restore_with_known_chap(&mut volume, chaps)
    }
}

impl Store for CommandStore {
    fn name(&self) -> &str {
        &self.state
    }

    fn features(&self, grants: &Grants) -> Features {
        let can_copy = grants.commands.as_ref().is_some_and(CommandsGrant::can_copy);
        let cloning = if can_copy { Cloning::ByHost } else { Cloning::Ungranted };
        let has_snapshots = grants.commands.as_ref().is_some_and(|grant| grant.snapshots.is_some());
        let snapshots = if has_snapshots { Snapshots::ByTemplates } else { Snapshots::None };
        Features { marks: MarkHome::BesideStorage, cloning, snapshots, can_be_mistaken: true, has_archives: false }
    }

    fn needs_root_user(&self, _: &Grants) -> bool {
        false
    }

    fn health(&self, grants: &Grants) -> StoreHealth {
        let mut findings = Vec::new();
        if let Some(grant) = &grants.commands {
            let programs: BTreeSet<&str> = grant.programs().collect();
            findings.extend(programs.into_iter().map(|program| Finding::tool(program, "it")));
            findings.push(Finding::new("the pool", tool::pool(grant, Instant::now() + PATIENCE / 2).map(drop)));
        }
        let ids = self.ids();
        let is_usable = ids.clone().and_then(|_| root::check_writable(&self.state));
        findings.push(Finding::new(format!("the state folder {}", self.state), is_usable));
        StoreHealth::new(ids, findings)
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
        Some(&CommandSnapshotter)
    }

    fn lock(&self, access: &Access, volume: &str) -> Result<Box<dyn Storage>> {
        let entry = RootEntry::take(roots::open(&self.state, access)?, volume)?;
        Ok(Box::new(CommandStorage { entry, backend: access.backend.clone(), is_limited: false }))
    }
}
