//! Runs `lvm`, and keeps its latest report.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::report::{self, Group, Lv};
use crate::model::error::{Cause, Kind, Result};
use crate::model::text::clip;
use crate::system::command::{self, Finished};
use crate::system::lock::Lock;
use crate::system::{sysfs, tenants};

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Report {
    pub groups: Vec<Group>,
    /// What lvm said, if it failed. A group that it did list was read whole.
    pub failure: Option<String>,
    started: Instant,
}

impl Report {
    /// Passes only if these very groups were read, since absence counts nowhere else.
    pub fn require(&self, uuids: &[String]) -> Result<()> {
        match uuids.iter().find(|uuid| !self.groups.iter().any(|group| group.uuid == **uuid)) {
            Some(uuid) => Err(Kind::Retry.error(self.explain_missing(&format!("with UUID {uuid}")))),
            None => Ok(()),
        }
    }

    pub fn explain_missing(&self, group: &str) -> String {
        match &self.failure {
            Some(failure) => format!("cannot read the volume group {group}: {failure}"),
            None => format!(
                "lvm shows no volume group {group}, or two: make it with vgcreate, or check its disks, lvm's filter or \
                 devices file (`lvm vgimportdevices`), and its system ID (`vgs --foreign`)"
            ),
        }
    }
}

pub struct Lvm {
    granted: Vec<String>,
    latest: Mutex<Option<Arc<Report>>>,
    /// The volumes changed since [`Self::begin_sweep`].
    changed: Mutex<HashSet<String>>,
    sweeping: Mutex<()>,
    /// A filter setting that lvm.conf leaves unset, once it has been looked for.
    free_filter: Mutex<Option<Option<&'static str>>>,
}

impl Lvm {
    pub fn new(granted: &[String]) -> Self {
        Self {
            granted: granted.into(),
            latest: Mutex::default(),
            changed: Mutex::default(),
            sweeping: Mutex::default(),
            free_filter: Mutex::default(),
        }
    }

    /// A report that began after this call did. Callers that wait together share one.
    pub fn report(&self) -> Result<Arc<Report>> {
        let asked = Instant::now();
        let mut latest = locked(&self.latest);
        if let Some(report) = latest.as_ref().filter(|report| report.started > asked) {
            return Ok(report.clone());
        }
        let started = Instant::now();
        let arguments: Vec<&str> = report::ARGUMENTS.split_whitespace().collect();
        // It fails if any group on the node is broken, ours or not, so its status alone decides nothing.
        let Finished { stdout, failure, .. } = self.attempt(&arguments, None)?;
        let tenants = tenants::devices().iter().map(|name| sysfs::number_of(name)).collect();
        let groups = report::parse(&stdout, &self.granted, &tenants);
        let groups = groups.map_err(|error| failure.as_ref().map_or(error, |failure| Kind::Retry.error(failure)))?;
        Ok(latest.insert(Arc::new(Report { groups, failure, started })).clone())
    }

    /// The latest report, however old.
    pub fn last_report(&self) -> Result<Arc<Report>> {
        let latest = locked(&self.latest).clone();
        latest.map_or_else(|| self.report(), Ok)
    }

    /// A sweep that a reload gave up on runs on, and must end before the next begins.
    pub fn lock_sweep(&self) -> MutexGuard<'_, ()> {
        locked(&self.sweeping)
    }

    /// One report for a pass over all volumes. It stays true of those that have not [changed](Self::has_changed).
    pub fn begin_sweep(&self) -> Result<Arc<Report>> {
        locked(&self.changed).clear();
        *locked(&self.free_filter) = None;
        self.report()
    }

    pub(super) fn note_change(&self, volume: &str) {
        locked(&self.changed).insert(volume.into());
    }

    pub fn has_changed(&self, volume: &str) -> bool {
        locked(&self.changed).contains(volume)
    }

    pub fn activate<'a>(&self, lvs: impl IntoIterator<Item = &'a Lv>, lock: Option<&Lock>) -> Result<()> {
        let names: Vec<String> = lvs.into_iter().map(Lv::full_name).collect();
        let arguments: Vec<&str> =
            ["lvchange", "--activate=y"].into_iter().chain(names.iter().map(String::as_str)).collect();
        self.run(&arguments, lock)
    }

    pub(super) fn run(&self, arguments: &[&str], lock: Option<&Lock>) -> Result<()> {
        let Finished { failure: Some(failure), stderr, .. } = self.attempt(arguments, lock)? else { return Ok(()) };
        let says = |words: &str| stderr.to_lowercase().contains(words);
        Err(if says("insufficient free space") || says("insufficient suitable") {
            Kind::NoSpace.error("the volume group has too few free extents").because(Cause::NoExtents)
        } else if says("exceeds maximum metadata size") || says("too large for circular buffer") {
            Kind::NoSpace.error("the volume group's metadata area is full: use another group, made with --metadatasize")
        } else {
            Kind::Retry.error(failure)
        })
    }

    fn attempt(&self, arguments: &[&str], lock: Option<&Lock>) -> Result<Finished> {
        let mut settings = Vec::from_iter(self.filter(&tenants::devices())?);
        // That is how a mark changes, several times for each volume, and an archive is a copy of all the group's
        // marks. `--autobackup=n` would leave the group's backup stale too.
        if arguments.first() == Some(&"lvchange") {
            settings.push("backup { archive=0 }".into());
        }
        let config = (!settings.is_empty()).then(|| format!("--config={}", settings.join(" ")));
        let argv: Vec<&str> = ["lvm"].into_iter().chain(arguments.iter().copied()).chain(config.as_deref()).collect();
        let mut finished = command::attempt(&argv, lock)?;
        if let Some(failure) = &mut finished.failure {
            let errors = report::errors_in_log(&finished.stdout);
            *failure = format!("{} {}", failure.trim_end(), clip(&errors, 500)).trim_end().into();
            finished.stderr += &errors;
        }
        Ok(finished)
    }

    /// Keeps lvm away from tenants' devices: one may hold a group with our name, or hang when read.
    fn filter(&self, rejected: &BTreeSet<String>) -> Result<Option<String>> {
        if rejected.is_empty() {
            return Ok(None);
        }
        let mut free = locked(&self.free_filter);
        if free.is_none() {
            let set = command::run(&["lvm", "config"], None)?;
            let is_free = |name: &&str| !set.lines().any(|line| line.trim().starts_with(&format!("{name}=")));
            *free = Some(["global_filter", "filter"].into_iter().find(is_free));
        }
        let rules: Vec<String> = rejected.iter().map(|name| format!("\"r|^/dev/{name}$|\"")).collect();
        Ok(free.flatten().map(|name| format!("devices {{ {name}=[{}] }}", rules.join(","))))
    }
}
