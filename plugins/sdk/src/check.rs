//! Reading parameter values, with a volume or with none.

use crate::{Error, Result, Volume};

/// A parameter's value, or what to write in its place.
pub type Parsed<T> = std::result::Result<T, String>;

/// The parameters that a volume would get, and what is wrong with them so far.
pub struct Check {
    parameters: Vec<(String, String)>,
    pub(crate) refusals: Vec<(String, String)>,
}

impl Check {
    pub(crate) fn new(parameters: Vec<(String, String)>) -> Self {
        Self { parameters, refusals: Vec::new() }
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        self.parameters.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone())
    }

    pub fn parameters(&self) -> Vec<(String, String)> {
        self.parameters.clone()
    }

    /// `name` is the parameter to change or to add. The message is shown as it is, so it names the cause and the fix.
    pub fn refuse(&mut self, name: &str, message: impl Into<String>) {
        self.refusals.push((name.into(), message.into()));
    }

    /// Refuses a value that does not parse, in the words of [`Volume::parse_parameter`].
    pub fn parse_parameter<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Option<T> {
        let parsed = parse_named(name, &self.parameter(name)?, parse);
        parsed.map_err(|message| self.refuse(name, message)).ok()
    }
}

impl Volume {
    /// `None` if the parameter is not set. A value that does not parse is an `invalid` error, which quotes it.
    pub fn parse_parameter<T>(&self, name: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<Option<T>> {
        self.parameter(name).map(|text| parse_named(name, &text, parse)).transpose().map_err(Error::invalid)
    }
}

fn parse_named<T>(name: &str, text: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Parsed<T> {
    // The host cuts a long message, and the fix is at its end.
    let quoted: String = text.chars().take(200).collect();
    let rest = if quoted.len() < text.len() { "..." } else { "" };
    parse(text).map_err(|problem| format!("parameter {name} is {quoted:?}{rest}: {problem}"))
}
