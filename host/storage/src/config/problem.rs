//! What is wrong with a config, and where.

use std::path::Path;

use crate::model::text::clip;

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub line: usize,
    pub(super) key: String,
    pub(super) message: String,
    pub(super) origin: Origin,
}

/// A problem of a file of templates stops only the backend that has that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    Config,
    TemplatesFile,
    MissingTemplatesFile,
}

impl Problem {
    pub(super) fn at_line(line: usize, message: impl Into<String>) -> Self {
        Self::new(line, String::new(), message)
    }

    pub(super) fn new(line: usize, key: String, message: impl Into<String>) -> Self {
        Self { line, key, message: message.into(), origin: Origin::Config }
    }

    pub(super) fn in_templates_file(self) -> Self {
        Self { origin: Origin::TemplatesFile, ..self }
    }

    pub fn is_of_missing_file(&self) -> bool {
        self.origin == Origin::MissingTemplatesFile
    }

    /// `key: message`
    pub fn without_line(&self) -> String {
        let key = if self.key.is_empty() { String::new() } else { format!("{}: ", clip(&self.key, 200)) };
        format!("{key}{}", clip(&self.message, 1000))
    }

    /// `file:line: key: message`
    pub fn in_file(&self, file: &Path) -> String {
        format!("{}:{}: {}", file.display(), self.line, self.without_line())
    }
}
