//! The part of a template's outcome that a plugin may see.

use std::collections::BTreeMap;

use super::error::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub status: i32,
    pub error: Option<Error>,
    pub fields: BTreeMap<String, String>,
    pub stdout: String,
    pub stderr: String,
}

impl Reply {
    pub fn or_error(self) -> Result<Self> {
        self.error.clone().map_or(Ok(self), Err)
    }

    /// About as much memory as it takes.
    pub fn bytes(&self) -> usize {
        self.stdout.len() + self.stderr.len() + self.fields.values().map(String::len).sum::<usize>()
    }
}
