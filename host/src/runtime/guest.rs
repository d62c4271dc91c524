//! The state of one instance, and its limits.

use std::time::Instant;

use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, Store, UpdateDeadline, bail};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wharfinger_storage::model::size;

use super::audit::Audit;
use super::output::Output;
use crate::capabilities::Call;

/// The most that one host call may copy out of the plugin.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;
/// The most text that the host keeps for one instance.
const MAX_KEPT_BYTES: usize = 256 << 10;
const MAX_HANDLES: usize = 1024;

pub struct Guest {
    pub table: ResourceTable,
    pub output: Output,
    /// `None` in `describe`.
    pub call: Option<Call>,
    pub audit: Audit,
    wasi: WasiCtx,
    memory_limit: u64,
    memory_used: u64,
    kept_bytes: usize,
}

impl Guest {
    pub fn store(
        engine: &wasmtime::Engine,
        digest: &str,
        call: Option<Call>,
        memory_limit: u64,
        deadline: Instant,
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
        let guest =
            Self { table, output, call, audit: Audit::new(digest), wasi, memory_limit, memory_used: 0, kept_bytes: 0 };
        let mut store = Store::new(engine, guest);
        store.limiter(|guest| guest);
        store.set_hostcall_fuel(MAX_ARGUMENT_BYTES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |_| {
            Ok(if Instant::now() < deadline { UpdateDeadline::Continue(1) } else { UpdateDeadline::Interrupt })
        });
        store
    }

    pub fn call(&mut self) -> wasmtime::Result<&mut Call> {
        match &mut self.call {
            Some(call) => Ok(call),
            None => bail!("describe has no volume, and may use no capability"),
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

    /// One budget covers all memories and tables, since a component may have many.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.memory_used = self.memory_used.saturating_add(bytes as u64);
        if self.memory_used > self.memory_limit {
            bail!("it asked for more than {} of memory (limits.memory)", size::format(self.memory_limit));
        }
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
        256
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
