//! A plugin that has been loaded.

use std::path::Path;

use wharfinger_storage::config::Limits;
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::text::clip;

use super::code::Code;
use super::component::Component;
use super::engine::Engine;
use super::memory::CallMemory;

pub struct Plugin {
    pub description: Description,
    pub digest: String,
    pub code: Box<dyn Code>,
    pub memory: CallMemory,
}

impl Plugin {
    /// Blocks, and needs a tokio runtime. After an error of the kind `retry`, the same file may yet load.
    pub fn load(engine: &Engine, file: &Path, pin: Option<&str>, limits: Limits) -> Result<Self> {
        let load = || -> Result<Self> {
            let loaded = engine.load(file, pin)?;
            let digest = loaded.digest.clone();
            let memory = CallMemory::new(engine.budget.clone(), loaded.footprint.instance_bytes);
            let (component, description) = Component::link(engine, loaded, &memory, limits)?;
            Ok(Self { description, digest, code: Box::new(component), memory })
        };
        load()
            .map_err(|error| error.kind.error(format!("cannot load {}: {}", file.display(), clip(&error.message, 600))))
    }
}
