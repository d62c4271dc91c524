//! A plugin that has been loaded.

use std::path::Path;

use wharfinger_storage::config::Limits;
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::text::{clip, sha256};
use wharfinger_storage::system::files;

use super::code::Code;
use super::component::Component;
use super::engine::Engine;

const MAX_BYTES: u64 = 64 << 20;

pub struct Plugin {
    pub description: Description,
    pub digest: String,
    pub code: Box<dyn Code>,
}

impl Plugin {
    /// Reads the file once, so that the bytes that are hashed are the bytes that run.
    pub fn load(engine: &Engine, file: &Path, pin: Option<&str>, limits: Limits) -> Result<Self, String> {
        let load = || {
            let bytes = files::read_capped(file, MAX_BYTES).map_err(|error| error.to_string())?;
            let digest = sha256(&bytes);
            if let Some(pin) = pin.filter(|pin| *pin != digest) {
                return Err(format!("its sha256 is {digest}, but the config pins {pin}: replace the file or the pin"));
            }
            let (component, description) = Component::compile(engine, &bytes, &digest, limits)?;
            Ok(Self { description, digest, code: Box::new(component) })
        };
        load().map_err(|problem| format!("cannot load {}: {}", file.display(), clip(&problem, 600)))
    }
}
