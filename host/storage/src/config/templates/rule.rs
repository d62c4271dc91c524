//! What a plugin may give for one of a template's values.

use regex::RegexBuilder;
use serde_json::{Value, json};

use crate::config::field::Field;
use crate::config::problem::Problem;

const MAX_VALUE_BYTES: usize = 256;
const NUMBER: &str = "[0-9]+";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rule {
    Choices(Vec<String>),
    /// A request has it as a JSON number.
    Number,
    /// Matches the whole value.
    Pattern(String),
}

impl Rule {
    pub fn read(field: &Field) -> Result<Self, Problem> {
        if field.is_map() {
            let section = field.section(&["pattern"])?;
            let pattern = section.require("pattern", "'[a-z]+'")?;
            let check = |text: &str| matches(text, "").map(drop).map_err(|error| error.to_string());
            return pattern.pattern(check).map(Self::Pattern);
        }
        if field.text().is_err() {
            return field.list(is_harmless, "one word that does not start with `-`").map(Self::Choices);
        }
        let is_number = field.choice(&[("number", true), ("word", false)])?;
        Ok(if is_number { Self::Number } else { Self::Pattern("[A-Za-z0-9][A-Za-z0-9_-]*".into()) })
    }

    pub fn shown(&self) -> Value {
        match self {
            Self::Choices(choices) => json!(choices),
            Self::Number => json!("number"),
            Self::Pattern(pattern) => json!({ "pattern": pattern }),
        }
    }

    pub fn check(&self, value: &str) -> Result<(), String> {
        if !is_harmless(value) {
            return Err(format!(
                "must be one word of up to {MAX_VALUE_BYTES} bytes, with no `-` at its start and no `..`"
            ));
        }
        match self {
            Self::Choices(choices) if !choices.iter().any(|choice| choice == value) => {
                Err(format!("must be one of {}", choices.join(", ")))
            }
            Self::Number if !value.bytes().all(|byte| byte.is_ascii_digit()) => Err(format!("must match {NUMBER}")),
            Self::Pattern(pattern) if matches(pattern, value) != Ok(true) => Err(format!("must match {pattern}")),
            Self::Choices(_) | Self::Number | Self::Pattern(_) => Ok(()),
        }
    }
}

fn matches(pattern: &str, value: &str) -> Result<bool, regex::Error> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(1 << 20).build();
    // Alone first, so that it cannot close the group that anchors it.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map(|regex| regex.is_match(value))
}

/// Holds whatever the operator's rule lets through. Some tools split an argument at its spaces.
pub fn is_harmless(value: &str) -> bool {
    let is_word = !value.contains(|c: char| c.is_whitespace() || c.is_control());
    (1..=MAX_VALUE_BYTES).contains(&value.len()) && is_word && !value.starts_with('-') && !value.contains("..")
}
