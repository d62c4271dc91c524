//! What is wrong with a config, and where.

use std::path::Path;

use crate::model::text::clip;

#[derive(Debug, PartialEq)]
pub struct Problem {
    pub line: usize,
    pub(super) key: String,
    pub(super) message: String,
}

impl Problem {
    pub(super) fn at_line(line: usize, message: impl Into<String>) -> Self {
        Self { line, key: String::new(), message: message.into() }
    }

    /// `file:line: key: message`
    pub fn in_file(&self, file: &Path) -> String {
        let key = if self.key.is_empty() { String::new() } else { format!("{}: ", clip(&self.key, 200)) };
        format!("{}:{}: {key}{}", file.display(), self.line, clip(&self.message, 1000))
    }
}
