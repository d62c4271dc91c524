//! What a plugin says of itself.

use serde::Serialize;

use super::request::{AccessMode, Parameters, VolumeMode};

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
    /// What earlier versions of the plugin called it.
    pub former_names: Vec<String>,
    /// What to do instead, if it should no longer be set.
    pub deprecated: Option<String>,
}

impl Description {
    /// By its name, or else by a former one.
    pub fn parameter(&self, name: &str) -> Option<&Parameter> {
        let by_former_name = || self.parameters.iter().find(|known| known.former_names.iter().any(|old| old == name));
        self.parameters.iter().find(|known| known.name == name).or_else(by_former_name)
    }

    pub fn present_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.parameter(name).map_or(name, |known| &known.name)
    }

    pub fn defaults(&self) -> Parameters {
        self.parameters.iter().filter_map(|known| Some((known.name.clone(), known.default.clone()?))).collect()
    }
}
