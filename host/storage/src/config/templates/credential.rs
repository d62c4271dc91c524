//! Where a grant's credential lies. The config never holds the credential itself.

use std::fmt;
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::placeholders::is_name;
use crate::config::field::{Field, Section};
use crate::config::files::Files;
use crate::config::problem::Problem;
use crate::model::text::is_dns_name;

/// Values by their keys, as in a Secret.
#[derive(Clone, Debug, PartialEq)]
pub enum Credential {
    /// In the host's namespace.
    Secret(String),
    /// Holds the one key `token`.
    File(PathBuf),
    /// Has a file for each key.
    Folder(PathBuf),
}

/// How commands get a credential, since any process can read their arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolCredential {
    pub source: Credential,
    /// Environment variables, each with its key.
    pub variables: Vec<(String, String)>,
    /// Placeholders for the path of a file, each with the key that the file holds.
    pub files: Vec<(String, String)>,
}

impl Credential {
    const KEYS: [&str; 3] = ["secret", "file", "folder"];

    pub(super) fn read(field: &Field, files: &Files) -> Result<Self, Problem> {
        Self::read_in(&field.section(&Self::KEYS)?, files)
    }

    pub(crate) fn read_in(section: &Section, files: &Files) -> Result<Self, Problem> {
        let path = |field: &Field| field.matching(|text| !text.is_empty(), "a path").map(|path| files.locate(path));
        match Self::KEYS.map(|key| section.get(key)) {
            [Some(name), None, None] => name.matching(is_dns_name, "the name of a Secret").map(Self::Secret),
            [None, Some(file), None] => path(file).map(Self::File),
            [None, None, Some(folder)] => path(folder).map(Self::Folder),
            _ => Err(section.problem("give one of `secret`, `file` and `folder`, such as `secret: nas`")),
        }
    }

    pub(crate) fn shown(&self) -> Value {
        match self {
            Self::Secret(name) => json!({ "secret": name }),
            Self::File(path) => json!({ "file": path.to_string_lossy() }),
            Self::Folder(path) => json!({ "folder": path.to_string_lossy() }),
        }
    }
}

impl fmt::Display for Credential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Secret(name) => write!(out, "Secret {name}"),
            Self::File(path) | Self::Folder(path) => write!(out, "{}", path.display()),
        }
    }
}

impl ToolCredential {
    pub(super) fn read(field: &Field, files: &Files) -> Result<Self, Problem> {
        let section = field.section(&[&Credential::KEYS[..], &["env", "files"]].concat())?;
        let named = |key: &str, is_valid: fn(&str) -> bool, expected: &str| {
            let Some(field) = section.get(key) else { return Ok(Vec::new()) };
            let pairs = field.pairs()?;
            match pairs.iter().find(|(name, _)| !is_valid(name)) {
                Some((name, _)) => Err(field.problem(format!("{name:?} is not {expected}"))),
                None => Ok(pairs),
            }
        };
        let credential = Self {
            source: Credential::read_in(&section, files)?,
            variables: named("env", |name| is_name(&name.replace('_', "x")), "the name of a variable")?,
            files: named("files", is_name, "letters and digits, with a letter first")?,
        };
        if credential.variables.is_empty() && credential.files.is_empty() {
            return Err(
                field.problem("say how commands get it: add `env: { API_KEY: token }` or `files: { keyFile: token }`")
            );
        }
        Ok(credential)
    }

    pub(super) fn shown(&self) -> Value {
        let map = |pairs: &[(String, String)]| -> Map<_, _> {
            pairs.iter().map(|(name, key)| (name.clone(), json!(key))).collect()
        };
        let mut shown = self.source.shown();
        shown["env"] = map(&self.variables).into();
        shown["files"] = map(&self.files).into();
        shown
    }
}
