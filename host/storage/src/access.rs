//! The terms on which a store is opened.

use std::sync::Arc;

use tracing::warn;

use crate::config::BackendConfig;
use crate::model::error::Result;
use crate::model::fence::Fence;
use crate::model::mark::{Mark, State};

#[derive(Clone)]
pub struct Access {
    /// What a health check found. Absence counts nowhere else.
    pub ids: Vec<String>,
    pub backend: Arc<BackendConfig>,
    pub fence: Fence,
}

impl Access {
    /// The mark that a listing read under `name`, if it is this backend's. One that cannot be read is logged, and
    /// holds up nothing.
    pub(crate) fn own_mark(&self, read: Result<Option<Mark>>, name: &str) -> Option<Mark> {
        let mark = read.inspect_err(|error| warn!("{error}")).ok()??;
        // An imported LV is marked before it is renamed.
        let is_named = mark.volume == name || mark.state == State::Importing;
        (self.backend.owns(&mark) && is_named && self.ids.contains(&mark.store)).then_some(mark)
    }
}
