//! Makes running code look at its deadline, and lets an idle host sleep.

use std::thread::{self, Thread};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(100);
/// It ticks unasked too, in case the tick that was asked for came before the code began to wait for one.
const IDLE_TICK: Duration = Duration::from_secs(2);

/// Its thread ends after the engine.
#[derive(Clone)]
pub struct Ticker(Thread);

impl Ticker {
    pub fn start(engine: &wasmtime::Engine) -> std::io::Result<Self> {
        let engine = engine.weak();
        let tick = move || {
            while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                thread::park_timeout(IDLE_TICK);
                thread::sleep(TICK);
            }
        };
        Ok(Self(thread::Builder::new().name("wasm-epoch".into()).spawn(tick)?.thread().clone()))
    }

    pub fn ask_for_tick(&self) {
        self.0.unpark();
    }
}
