//! The compiler and the linker that all plugins share.

use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::{Component, HasSelf, InstancePre, Linker};

use super::guest::Guest;
use super::imports;

/// How often running code looks at its deadline.
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Engine(Arc<Linker<Guest>>);

impl Engine {
    pub fn new() -> anyhow::Result<Self> {
        let engine = wasmtime::Engine::new(wasmtime::Config::new().epoch_interruption(true))?;
        let weak = engine.weak();
        std::thread::Builder::new().name("wasm-epoch".into()).spawn(move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                std::thread::sleep(TICK);
            }
        })?;
        // Everything is linked for every plugin, since some toolchains import the whole world.
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        imports::Host_::add_to_linker::<Guest, HasSelf<Guest>>(&mut linker, |guest| guest)?;
        Ok(Self(Arc::new(linker)))
    }

    pub(super) fn compile(&self, bytes: &[u8]) -> wasmtime::Result<InstancePre<Guest>> {
        self.0.instantiate_pre(&Component::new(self.0.engine(), bytes)?)
    }
}
