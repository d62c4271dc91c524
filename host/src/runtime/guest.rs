//! The state of one instance, and its limits.

use std::time::Instant;

use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, Store, UpdateDeadline, bail};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wharfinger_storage::model::source::Source;
use wharfinger_storage::model::{error, size};

use super::audit::Audit;
use super::compile::Loaded;
use super::memory::{Allowance, Reservation};
use super::output::Output;
use super::ticker::Ticker;
use super::trace::{Tracer, Transcript};
use crate::capabilities::{Call, StoreCall};

/// The most that one host call may copy out of the plugin.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;
/// The most text that the host keeps for one instance.
const MAX_KEPT_BYTES: usize = 256 << 10;
const MAX_HANDLES: usize = 1024;
/// These include the plugin's handles to resources of its own.
const MAX_COMPONENT_HANDLES: usize = 16 * MAX_HANDLES;

pub struct Guest {
    pub table: ResourceTable,
    pub output: Output,
    /// `None` in a call that has no volume.
    pub call: Option<Call>,
    /// Set in `measure` and `check`.
    pub store_call: Option<StoreCall>,
    pub audit: Audit,
    /// Only under `plugin test`.
    pub trace: Option<(Tracer, Transcript)>,
    /// Those of the next host call, for the trace.
    pub arguments: Option<String>,
    wasi: WasiCtx,
    instances: usize,
    kept_bytes: usize,
    memory: Allowance,
}

impl Guest {
    pub fn store(
        code: &Loaded,
        call: Option<Call>,
        memory: Allowance,
        deadline: Instant,
        ticker: Ticker,
    ) -> Store<Self> {
        let output = Output::default();
        let wasi = WasiCtx::builder()
            .stdout(output.clone())
            .stderr(output.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(MAX_ARGUMENT_BYTES as u64)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let guest = Self {
            table,
            output,
            call,
            store_call: None,
            audit: Audit::new(&code.digest),
            trace: None,
            arguments: None,
            wasi,
            instances: code.footprint.instances,
            kept_bytes: 0,
            memory,
        };
        let mut store = Store::new(code.component.engine(), guest);
        store.limiter(|guest| guest);
        store.set_hostcall_fuel(MAX_ARGUMENT_BYTES);
        store.set_max_component_handles(MAX_COMPONENT_HANDLES);
        store.set_epoch_deadline(1);
        ticker.ask_for_tick();
        store.epoch_deadline_callback(move |_| {
            ticker.ask_for_tick();
            Ok(if Instant::now() < deadline { UpdateDeadline::Continue(1) } else { UpdateDeadline::Interrupt })
        });
        store
    }

    pub fn call(&mut self) -> wasmtime::Result<&mut Call> {
        match &mut self.call {
            Some(call) => Ok(call),
            None => bail!("this call has no volume, and may use no capability"),
        }
    }

    /// Counts text that the plugin has the host keep.
    pub fn keep(&mut self, text: String) -> wasmtime::Result<String> {
        self.kept_bytes += size_of::<String>() + text.len();
        if self.kept_bytes > MAX_KEPT_BYTES {
            bail!("it handed the host more than {} of text", size::format(MAX_KEPT_BYTES as u64));
        }
        Ok(text)
    }

    /// Keeps the memory for that text, and gives back the rest.
    pub fn keep_text(self) -> error::Result<Reservation> {
        // The lists that hold it take as much again, and have room to spare.
        self.memory.keep_as_code(4 * self.kept_bytes as u64)
    }

    /// Counts what a driver sent as the plugin's own memory. A driver may echo the plugin, which may hold many copies.
    pub fn count_copy(&mut self, source: Option<&Source>) -> wasmtime::Result<()> {
        // A map of short texts takes that much more room than its JSON.
        const UNPACKED: usize = 16;
        self.count_bytes(serde_json::to_vec(&source)?.len() * UNPACKED)
    }

    /// Counts what the host keeps behind a handle as the plugin's own memory.
    pub fn count_bytes(&mut self, bytes: usize) -> wasmtime::Result<()> {
        self.grow(bytes).map(drop)
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.memory.grow(bytes as u64)?;
        Ok(true)
    }
}

impl ResourceLimiter for Guest {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        self.instances
    }

    fn tables(&self) -> usize {
        64
    }

    /// Each reserves 4 GiB of address space, however small it is.
    fn memories(&self) -> usize {
        4
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}
