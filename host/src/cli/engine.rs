//! Loading plugins outside a running host.

use anyhow::Result;
use wharfinger_storage::config::RuntimeConfig;

use crate::runtime::Engine;

pub fn with_engine<T>(config: &RuntimeConfig, work: impl FnOnce(&Engine) -> Result<T>) -> Result<T> {
    in_runtime(|| work(&Engine::for_command(config)?))
}

/// `work` may block.
pub fn in_runtime<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let _inside = runtime.enter();
    work()
}
