//! The languages that `plugin new` and `plugin build` know.

use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "js")]
    Javascript,
    C,
}

impl Language {
    /// The file that marks a folder as a project in this language.
    pub fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "app.py",
            Self::Javascript => "app.js",
            Self::C => "app.c",
        }
    }

    pub fn of_project(dir: &Path) -> Result<Self> {
        let found = Self::value_variants().iter().find(|language| dir.join(language.marker()).is_file());
        found.copied().with_context(|| {
            format!(
                "{} has no Cargo.toml, app.py, app.js or app.c: name a plugin's folder, or make one with `wharfinger \
                 plugin new`",
                dir.display()
            )
        })
    }
}
