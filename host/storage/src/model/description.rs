//! What a plugin says of itself.

use serde::Serialize;

use super::request::{AccessMode, VolumeMode};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Node,
    Cluster,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub name: String,
    pub version: String,
    pub summary: String,
    pub scope: Scope,
    pub access_modes: Vec<AccessMode>,
    pub volume_modes: Vec<VolumeMode>,
    pub grants: Vec<GrantUse>,
    pub parameters: Vec<Parameter>,
    pub accepts_unknown_parameters: bool,
    pub templates: Vec<TemplateUse>,
}

/// A template or a lookup of a `commands` or an `api` grant.
#[derive(Clone, Debug, Serialize)]
pub struct TemplateUse {
    pub name: String,
    pub effect: String,
    pub values: Vec<String>,
    pub required: bool,
}

impl TemplateUse {
    /// In place of an effect.
    pub const LOOKUP: &str = "lookup";
}

#[derive(Clone, Debug, Serialize)]
pub struct GrantUse {
    pub name: String,
    pub example: String,
    pub required: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Parameter {
    pub name: String,
    pub help: String,
    pub default: Option<String>,
    /// Empty if any value is allowed.
    pub choices: Vec<String>,
}

impl Description {
    pub fn parameter(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|parameter| parameter.name == name)
    }
}
