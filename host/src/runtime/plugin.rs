//! A plugin that has been loaded.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use wharfinger_storage::config::{BackendConfig, Limits};
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::error::{Cause, Error, Kind, Result};
use wharfinger_storage::model::parameters;
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::text::clip;

use super::code::{Code, Refusal};
use super::component::Component;
use super::engine::Engine;
use super::memory::{Allowance, CallMemory};

pub struct Plugin {
    pub description: Description,
    pub digest: String,
    pub code: Box<dyn Code>,
    pub memory: CallMemory,
    /// Why it serves on as the last good version, if it does.
    pub setback: watch::Sender<Option<String>>,
}

impl Plugin {
    /// With `pins`, the file must have one of these digests.
    ///
    /// Blocks, and needs a tokio runtime. After an error of the kind `retry`, the same file may yet load.
    pub fn load(engine: &Engine, file: &Path, pins: &[String], limits: Limits) -> Result<Self> {
        let name_file = |error: Error| error.kind.error(format!("cannot load {}: {error}", file.display()));
        Self::load_unnamed(engine, file, pins, limits).map_err(name_file)
    }

    /// For a file whose path means nothing to people. The caller says in the error where it came from.
    pub fn load_unnamed(engine: &Engine, file: &Path, pins: &[String], limits: Limits) -> Result<Self> {
        let load = || -> Result<Self> {
            let loaded = engine.load(file, pins)?;
            let digest = loaded.digest.clone();
            let memory = CallMemory::new(engine.budget.clone(), loaded.footprint.instance_bytes);
            let (component, description) = Component::link(engine, loaded, &memory, limits)?;
            Ok(Self { description, digest, code: Box::new(component), memory, setback: Default::default() })
        };
        load().map_err(|error| error.kind.error(clip(&error.message, 600)))
    }

    /// An error of the kind `retry` is for want of memory. Any other is the plugin's fault.
    pub async fn check_parameters(
        self: &Arc<Self>,
        parameters: &Parameters,
        backend: &BackendConfig,
    ) -> Result<Vec<Refusal>> {
        if !self.code.can_check() {
            return Ok(Vec::new());
        }
        let (name, limits) = (&backend.name, backend.limits);
        let check = async |memory: Allowance| {
            let (plugin, parameters) = (self.clone(), parameters::seen_by(&self.description, parameters));
            let checked = tokio::task::spawn_blocking(move || plugin.code.check_parameters(parameters, memory, limits));
            checked.await.map_err(|crash| Kind::Failed.error(format!("cannot check the parameters: {crash}")))?
        };
        match check(self.memory.reserve_likely(name, "", limits.memory).await?).await {
            Err(error) if error.cause == Some(Cause::NoMemory) => {
                check(self.memory.reserve_all(name, "", limits.memory).await?).await
            }
            checked => checked,
        }
    }
}
