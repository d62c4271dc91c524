//! The code of every loaded plugin, by digest: from memory, else from the cache, else from the compiler.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustix::fs::OFlags;
use tracing::{info, warn};
use wasmtime::component::Component;
use wharfinger_storage::config::RuntimeConfig;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::size;

use super::cache::Cache;
use super::compiled::{Compiled, sha256_of};
use super::entry::Key;
use super::footprint::Footprint;
use super::parent;
use crate::runtime::memory::{Budget, Holder, Reservation};

pub const MAX_FILE_BYTES: u64 = 64 << 20;
/// A file this small is first tried with little memory, so that it need not wait for a large one.
const SMALL_FILE_BYTES: u64 = 1 << 20;
const SMALL_COMPILE_BYTES: u64 = 16 << 20;
/// Past this many digests, those that are not in use are forgotten.
const MAX_DIGESTS: usize = 128;

pub struct Library {
    engine: wasmtime::Engine,
    budget: Budget,
    writes_cache: bool,
    /// Each is locked while it is loaded, so that a second backend waits for the first.
    digests: Mutex<HashMap<String, Arc<Mutex<Known>>>>,
}

#[derive(Default)]
struct Known {
    loaded: Weak<Loaded>,
    /// With the limits under which it would fail again.
    failure: Option<(RuntimeConfig, Error)>,
}

pub struct Loaded {
    pub digest: String,
    pub component: Component,
    pub footprint: Footprint,
    _memory: Reservation,
}

impl Library {
    pub fn new(engine: wasmtime::Engine, budget: Budget, writes_cache: bool) -> Self {
        Self { engine, budget, writes_cache, digests: Mutex::default() }
    }

    /// Blocks, and needs a tokio runtime.
    pub fn load(&self, path: &Path, pins: &[String], config: &RuntimeConfig) -> Result<Arc<Loaded>> {
        let (file, length, digest) = open(path).map_err(|error| Kind::Invalid.error(error.to_string()))?;
        if !pins.is_empty() && !pins.contains(&digest) {
            let pins = pins.join(" and ");
            let problem = format!("its sha256 is {digest}, but the config pins {pins}: replace the file or the pin");
            return Err(Kind::Invalid.error(problem));
        }
        let known = self.known(&digest);
        let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(loaded) = known.loaded.upgrade() {
            return Ok(loaded);
        }
        if let Some((_, failure)) = known.failure.as_ref().filter(|(limits, _)| limits == config) {
            return Err(failure.clone());
        }
        let engine = BuildHasherDefault::<DefaultHasher>::new().hash_one(self.engine.precompile_compatibility_hash());
        let key = Key { plugin: digest, engine: format!("{engine:016x}") };
        let cache = self.open_cache(config);
        if let Some(cached) = self.load_cached(cache.as_ref(), &key)? {
            let loaded = Arc::new(cached);
            known.loaded = Arc::downgrade(&loaded);
            return Ok(loaded);
        }
        let (compiled, memory) = self.compile(&file, length, &key.plugin, config).inspect_err(|error| {
            known.failure = error.kind.is_final().then(|| (config.clone(), error.clone()));
        })?;
        if let Some(Err(error)) = cache.filter(|_| self.writes_cache).map(|cache| cache.store(&key, &compiled)) {
            warn!("cannot add to runtime.cache, so the next start compiles this plugin again: {error}");
        }
        let memory = memory.keep_as_code(compiled.footprint.code_bytes)?;
        let component = compiled.load(&self.engine);
        let component = component.map_err(|error| Kind::Retry.error(format!("cannot map its code: {error:#}")))?;
        let loaded = Arc::new(Loaded { digest: key.plugin, component, footprint: compiled.footprint, _memory: memory });
        known.loaded = Arc::downgrade(&loaded);
        Ok(loaded)
    }

    fn known(&self, digest: &str) -> Arc<Mutex<Known>> {
        let mut digests = self.digests.lock().unwrap_or_else(PoisonError::into_inner);
        if digests.len() > MAX_DIGESTS {
            digests.retain(|_, known| {
                Arc::strong_count(known) > 1 || known.try_lock().is_ok_and(|known| known.loaded.strong_count() > 0)
            });
        }
        digests.entry(digest.into()).or_default().clone()
    }

    fn reserve(&self, digest: &str, bytes: u64) -> Result<Reservation> {
        tokio::runtime::Handle::current().block_on(self.budget.reserve(Holder::Loader(digest.into()), "", bytes))
    }

    fn open_cache(&self, config: &RuntimeConfig) -> Option<Cache> {
        if !self.writes_cache {
            return Cache::open(config.cache.as_ref()?).ok();
        }
        let cache = match &config.cache {
            Some(folder) => Cache::create(folder).map_err(|error| format!("{}: {error}", folder.display())),
            None => Err("a grant reaches the default folder".into()),
        };
        cache
            .inspect_err(|problem| {
                warn!("there is no cache, so each start compiles this plugin ({problem}): set runtime.cache");
            })
            .ok()
    }

    /// `None` if it has to be compiled.
    fn load_cached(&self, cache: Option<&Cache>, key: &Key) -> Result<Option<Loaded>> {
        let pass_over = |problem: &dyn std::fmt::Display| {
            warn!(sha256 = key.plugin, "this plugin's cache entry is not used, so it is compiled again: {problem}");
            Ok(None)
        };
        let entry = match cache.map_or(Ok(None), |cache| cache.find(key)) {
            Ok(Some(entry)) => entry,
            Ok(None) => return Ok(None),
            Err(error) => return pass_over(&error),
        };
        let footprint = entry.footprint();
        let memory = self.reserve(&key.plugin, footprint.code_bytes)?.keep_as_code(footprint.code_bytes)?;
        match entry.read_code().map_err(wasmtime::Error::from).and_then(|compiled| compiled.load(&self.engine)) {
            Ok(component) => Ok(Some(Loaded { digest: key.plugin.clone(), component, footprint, _memory: memory })),
            Err(error) => pass_over(&error),
        }
    }

    /// The reservation covers the code.
    fn compile(
        &self,
        file: &File,
        length: u64,
        digest: &str,
        config: &RuntimeConfig,
    ) -> Result<(Compiled, Reservation)> {
        info!(sha256 = digest, "compiling a plugin");
        let attempts = (length <= SMALL_FILE_BYTES).then_some(SMALL_COMPILE_BYTES).into_iter().chain([u64::MAX]);
        let mut given = 0;
        for bytes in attempts {
            let memory = self.reserve(digest, bytes)?;
            given = memory.bytes();
            let compiled = parent::compile(file, digest, given, config.compile_time)?;
            if let Some(compiled) = compiled.filter(|compiled| compiled.footprint.code_bytes <= given) {
                return Ok((compiled, memory));
            }
        }
        let given = size::roughly(given);
        Err(Kind::Invalid
            .error(format!("compiling it takes more than {given} of memory: make it smaller, or raise runtime.memory")))
    }
}

/// The file, its length and its digest. The host never holds a plugin's bytes, let alone parses them.
fn open(path: &Path) -> io::Result<(File, u64, String)> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if found.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than the limit of {}", size::format(MAX_FILE_BYTES))));
    }
    let digest = sha256_of((&file).take(MAX_FILE_BYTES))?;
    Ok((file, found.len(), digest))
}
