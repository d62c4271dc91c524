//! The key `runtime`: what all plugins share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::backend::BackendConfig;
use super::field::Field;
use super::problem::Problem;
use crate::model::size;

const CHART_MEMORY_LIMIT: u64 = 512 << 20;
/// What is left of the pod's limit for the host itself, and for the tools that it runs.
const HOST_MEMORY: u64 = 128 << 20;
const MIN_MEMORY: u64 = 128 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeConfig {
    /// The folder for compiled plugins, and for pulled ones. `None` if a grant reaches the default one.
    pub cache: Option<PathBuf>,
    /// For the compiler, the loaded code and all calls together.
    pub memory: u64,
    /// The CPU time of one compile.
    pub compile_time: Duration,
}

impl RuntimeConfig {
    /// For a look at a plugin, away from any host.
    pub const GENEROUS: Self = Self { cache: None, memory: 4 << 30, compile_time: Duration::from_mins(10) };

    /// Whether or not a grant reaches it.
    pub(super) fn cache_folder(field: Option<&Field>) -> Result<PathBuf, Problem> {
        let entries = field.map(Field::entries).transpose()?.unwrap_or_default();
        let given = entries.iter().find(|(key, _)| *key == "cache").map(|(_, cache)| cache.absolute_path());
        Ok(given.transpose()?.map_or_else(default_cache, PathBuf::from))
    }

    /// Without the key, `field` is `None`.
    pub(super) fn read(field: Option<&Field>, backends: &[BackendConfig]) -> Result<Self, Problem> {
        // The largest call has to fit beside the loaded code.
        let least = backends.iter().map(|backend| 2 * backend.limits.memory).fold(MIN_MEMORY, u64::max);
        let mut runtime = Self {
            cache: Some(default_cache()).filter(|cache| check_out_of_reach(cache, backends).is_ok()),
            memory: default_memory().max(least),
            compile_time: Duration::from_secs(120),
        };
        let Some(field) = field else { return Ok(runtime) };

        let section = field.section(&["cache", "memory", "compileTime"])?;
        if let Some(cache) = section.optional("cache", Field::absolute_path)? {
            check_out_of_reach(Path::new(&cache), backends)?;
            runtime.cache = Some(cache.into());
        }
        if let Some(memory) = section.get("memory") {
            runtime.memory = memory.size(MIN_MEMORY..=1 << 40)?;
            if runtime.memory < least {
                let least = size::format(least);
                return Err(memory.problem(format!("must be twice the largest `limits.memory`: raise it to {least}")));
            }
        }
        if let Some(time) = section.get("compileTime") {
            runtime.compile_time = time.duration()?;
        }
        Ok(runtime)
    }
}

fn default_cache() -> PathBuf {
    let folder = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let home = folder("HOME").filter(|_| !rustix::process::geteuid().is_root());
    folder("XDG_CACHE_HOME").unwrap_or_else(|| caches_of(home.as_deref())).join("wharfinger")
}

/// In a container, a user's home tends to be `/`, to be missing, or to be read-only.
fn caches_of(home: Option<&Path>) -> PathBuf {
    let is_writable = |folder: &Path| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
    match home.filter(|home| *home != Path::new("/")) {
        Some(home) if is_writable(home) || is_writable(&home.join(".cache")) => home.join(".cache"),
        _ => "/var/cache".into(),
    }
}

/// The chart passes on the pod's limit, or the node's memory if there is none.
fn default_memory() -> u64 {
    let limit = std::env::var("WHARFINGER_MEMORY_LIMIT").ok().and_then(|limit| size::parse(&limit).ok());
    limit.unwrap_or(CHART_MEMORY_LIMIT).saturating_sub(HOST_MEMORY)
}

/// What lies in the cache is run as native code, with all the host's privilege.
fn check_out_of_reach(cache: &Path, backends: &[BackendConfig]) -> Result<(), Problem> {
    let overlaps = |folder: &&Path| cache.starts_with(folder) || folder.starts_with(cache);
    for backend in backends {
        if let Some(folder) = backend.grants.folders().into_iter().find(overlaps) {
            return Err(backend.problem(format!(
                "its grant of {} overlaps the cache of compiled plugins, {}, so a tenant could plant code there: \
                 move the grant, or runtime.cache",
                folder.display(),
                cache.display()
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_with_no_home_of_its_own_has_the_systems_cache() {
        let home = tempfile::tempdir().unwrap();
        assert_eq!(caches_of(Some(home.path())), home.path().join(".cache"));
        for home in [Path::new("/"), &home.path().join("nonexistent")] {
            assert_eq!(caches_of(Some(home)), Path::new("/var/cache"));
        }
    }
}
