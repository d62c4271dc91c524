//! What all plugins share: the linker, the loaded code and the memory.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use wasmtime::component::{HasSelf, Linker};
use wharfinger_storage::config::RuntimeConfig;
use wharfinger_storage::model::error::Result;

use super::compile::{Library, Loaded, engine_config};
use super::guest::Guest;
use super::imports;
use super::memory::Budget;
use super::ticker::Ticker;
use super::trace::{MAX_FRAMES, Tracer};

#[derive(Clone)]
pub struct Engine {
    pub(super) linker: Arc<Linker<Guest>>,
    pub(super) budget: Budget,
    pub(super) tracer: Option<Tracer>,
    pub(super) ticker: Ticker,
    library: Arc<Library>,
    config: RuntimeConfig,
}

impl Engine {
    pub fn for_host(config: &RuntimeConfig) -> anyhow::Result<Self> {
        Self::new(config, true, None)
    }

    /// It reads the cache, and adds nothing to it.
    pub fn for_command(config: &RuntimeConfig) -> anyhow::Result<Self> {
        Self::new(config, false, None)
    }

    /// Like a command's, but it tells `tracer` of every call.
    pub fn for_test(config: &RuntimeConfig, tracer: Tracer) -> anyhow::Result<Self> {
        Self::new(config, false, Some(tracer))
    }

    fn new(config: &RuntimeConfig, writes_cache: bool, tracer: Option<Tracer>) -> anyhow::Result<Self> {
        let frames = tracer.as_ref().and(NonZeroUsize::new(MAX_FRAMES));
        let engine = wasmtime::Engine::new(engine_config().wasm_backtrace_max_frames(frames))?;
        let ticker = Ticker::start(&engine)?;
        // Everything is linked for every plugin, since some toolchains import the whole world.
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        imports::Host_::add_to_linker::<Guest, HasSelf<Guest>>(&mut linker, |guest| guest)?;
        let budget = Budget::new(config.memory);
        let library = Arc::new(Library::new(engine, budget.clone(), writes_cache));
        Ok(Self { linker: Arc::new(linker), budget, tracer, ticker, library, config: config.clone() })
    }

    pub fn config(&self) -> &RuntimeConfig {
        &self.config
    }

    /// Loads that are under way finish with the old one.
    pub fn reconfigure(&mut self, config: &RuntimeConfig) {
        self.budget.resize(config.memory);
        self.config = config.clone();
    }

    pub(super) fn load(&self, file: &Path, pins: &[String]) -> Result<Arc<Loaded>> {
        self.library.load(file, pins, &self.config)
    }
}
