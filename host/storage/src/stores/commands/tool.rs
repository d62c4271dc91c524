//! The commands that the host runs for itself: which pool is there, and whether a volume is.

use std::path::Path;
use std::time::Instant;

use super::execution::{Execution, execute};
use crate::config::BackendConfig;
use crate::config::grants::{CommandsGrant, Template};
use crate::model::error::{Error, IoResult, Kind, Result};
use crate::model::mark::{Made, Mark};
use crate::model::place::Place;
use crate::model::text::clip;
use crate::system::root::RootEntry;
use crate::system::{device_links, filesystem, mounts};

/// What the grant's `store` prints.
pub fn pool(grant: &CommandsGrant, deadline: Instant) -> Result<String> {
    let finished = execute("store", grant.store.fill(&[], &[]).unwrap_or_default(), None, deadline)?;
    match (finished.report_failure(), finished.stdout.trim()) {
        (None, pool) if (1..=256).contains(&pool.len()) => Ok(pool.into()),
        (None, _) => {
            Err(Kind::Retry.error("the `store` command must print 1 to 256 bytes that name the pool: correct it"))
        }
        (Some(failure), _) => Err(Kind::Retry.error(format!("the pool is not there, so bring it back: {failure}"))),
    }
}

/// The grant, applied to one volume.
pub struct Tool<'a> {
    pub grant: &'a CommandsGrant,
    pub entry: &'a RootEntry,
    pub path: String,
    made: Option<&'a Made>,
    pub deadline: Instant,
}

impl<'a> Tool<'a> {
    pub fn new(backend: &'a BackendConfig, entry: &'a RootEntry, mark: Option<&'a Mark>) -> Result<Self> {
        let grant = backend.grants.commands.as_ref();
        let grant = grant.ok_or_else(|| Error::ungranted(&backend.name, "commands", CommandsGrant::EXAMPLE))?;
        let path = grant.path(&entry.volume);
        if let Some(Place::Made(earlier)) = mark.and_then(|mark| mark.place.as_ref())
            && *earlier != path
        {
            return Err(Kind::Denied
                .error(format!("the volume lies at {earlier}, and the grant now says {path}: put that back")));
        }
        let made = mark.and_then(|mark| mark.made.as_ref());
        Ok(Self { grant, entry, path, made, deadline: Instant::now() + backend.limits.timeout })
    }

    /// Returns the pool, provided that it is the volume's.
    pub fn check_pool(&self) -> Result<String> {
        match (pool(self.grant, self.deadline)?, self.made) {
            (found, Some(made)) if found != made.pool => Err(Kind::Retry.error(format!(
                "the volume lies in pool {}, and {} is there: bring it back",
                made.pool,
                clip(&found, 100)
            ))),
            (found, _) => Ok(found),
        }
    }

    pub fn probe(&self) -> Result<bool> {
        if self.run_own("probe", &self.grant.probe)?.finds("volume", &self.grant.absent)? {
            return Ok(true);
        }
        // Absence counts only in the volume's own pool.
        self.check_pool().map(|_| false)
    }

    /// Runs no command if the volume is at hand.
    pub fn bring_up(&self) -> Result<()> {
        if self.is_at_hand()? {
            return Ok(());
        }
        if !self.probe()? {
            return Err(Kind::Missing.error(format!("{} is gone: restore it from a backup", self.path)));
        }
        if let Some(activate) = &self.grant.activate {
            self.check_pool()?;
            self.run_own("activate", activate)?
                .report_failure()
                .map_or(Ok(()), |failure| Err(Kind::Retry.error(failure)))?;
        }
        let lack =
            || Kind::Retry.error(format!("the volume exists, but is not at {}: activate or mount it", self.path));
        self.is_at_hand()?.then_some(()).ok_or_else(lack)
    }

    /// A directory on another mount than its own is a bare mount point.
    pub fn is_at_hand(&self) -> Result<bool> {
        if self.grant.makes_device {
            self.relink()?;
            return Ok(filesystem::device_size(&self.path)?.is_some());
        }
        let found = std::fs::symlink_metadata(&self.path).if_found().during(format_args!("look at {}", self.path))?;
        Ok(match (found.is_some_and(|found| found.is_dir()), self.made.and_then(|made| made.mountpoint.as_ref())) {
            (true, Some(mountpoint)) => mounts::holding(&self.path)?.path == *mountpoint,
            (is_there, _) => is_there,
        })
    }

    /// Under a grant with `locate`, has the volume's path lead to its device of the moment, or to nothing.
    pub fn relink(&self) -> Result<()> {
        let Some(locate) = &self.grant.locate else { return Ok(()) };
        let finished = self.run_own("locate", locate)?;
        if let Some(failure) = finished.report_failure() {
            return Err(Kind::Retry.error(format!("cannot tell which device the volume has: {failure}")));
        }
        match finished.stdout.trim() {
            "" => device_links::set(&self.path, None),
            device if device.starts_with("/dev/") && !device.contains(char::is_whitespace) => {
                device_links::set(&self.path, Some(Path::new(device)))
            }
            _ => Err(Kind::Retry.error(
                "the `locate` command must print one path below /dev, or nothing: correct it, or detach the volume's \
                 second device",
            )),
        }
    }

    fn run_own(&self, name: &str, template: &Template) -> Result<Execution> {
        let argv = template.fill(&[("volume", &self.entry.volume), ("path", &self.path)], &[]);
        execute(name, argv.map_err(|problem| Kind::Invalid.error(problem))?, Some(&self.entry.lock), self.deadline)
    }
}
