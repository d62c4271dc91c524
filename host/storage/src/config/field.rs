//! Reads typed values from the YAML tree. Every error names its line and key.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde_json::Value as Json;

use super::patterns::Patterns;
use super::problem::Problem;
use super::yaml::{Node, Value};
use crate::model::size;
use crate::model::text::{choose, clip, comma_list, unknown};

const QUOTE_IT: &str = "expected text: put a value that starts with `{` in quotes";

pub struct Field<'a> {
    /// The keys from the top down, joined by dots.
    key: String,
    node: &'a Node,
    /// Of the whole file.
    patterns: &'a RefCell<Patterns>,
}

/// A map whose keys have been checked.
pub struct Section<'a> {
    field: &'a Field<'a>,
    entries: Vec<(&'a str, Field<'a>)>,
}

impl<'a> Field<'a> {
    pub fn top(node: &'a Node, patterns: &'a RefCell<Patterns>) -> Self {
        Self { key: String::new(), node, patterns }
    }

    /// Another node under the same key.
    pub fn item(&self, node: &'a Node) -> Self {
        Self { key: self.key.clone(), node, patterns: self.patterns }
    }

    fn entry(&self, name: &str, node: &'a Node) -> Self {
        let key = if self.key.is_empty() { name.into() } else { format!("{}.{name}", self.key) };
        Self { key: clip(&key, 200), node, patterns: self.patterns }
    }

    pub fn node(&self) -> &'a Node {
        self.node
    }

    pub fn line(&self) -> usize {
        self.node.line
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.node.line, self.key.clone(), message)
    }

    /// The entries of a map with any keys. A key with nothing after it is an empty map.
    pub fn entries(&self) -> Result<Vec<(&'a str, Field<'a>)>, Problem> {
        match &*self.node.value {
            Value::Null => Ok(Vec::new()),
            Value::Map(map) => Ok(map.iter().map(|(name, node)| (&**name, self.entry(name, node))).collect()),
            Value::Scalar(_) | Value::List(_) => Err(self.problem("expected a map of `key: value` lines")),
        }
    }

    /// A map with only these keys. At the top, keys that start with `x-` are free to hold anchors.
    pub fn section(&'a self, keys: &[&str]) -> Result<Section<'a>, Problem> {
        let entries = self.entries()?;
        let is_known = |name: &str| keys.contains(&name) || (self.key.is_empty() && name.starts_with("x-"));
        match entries.iter().find(|(name, _)| !is_known(name)) {
            Some((name, field)) => Err(field.problem(unknown("key", name, keys.iter().copied()))),
            None => Ok(Section { field: self, entries }),
        }
    }

    pub fn text(&self) -> Result<&'a str, Problem> {
        match &*self.node.value {
            Value::Scalar(text) => Ok(text),
            Value::Null => Err(self.problem("has no value: give one, or remove the key")),
            Value::List(_) | Value::Map(_) => Err(self.problem("expected a single value, not a list or a map")),
        }
    }

    /// A YAML list, each item as it was typed.
    pub fn words(&self) -> Result<Vec<String>, Problem> {
        let Value::List(items) = &*self.node.value else {
            return Err(self.problem("expected a list with one item for each argument, since there is no shell"));
        };
        let word = |node| match self.item(node) {
            field if field.is_map() => Err(field.problem("put an argument that starts with `{` in quotes")),
            field => field.text().map(String::from),
        };
        items.iter().map(word).collect()
    }

    fn items(&self, count: RangeInclusive<usize>) -> Result<Vec<Field<'a>>, Problem> {
        match &*self.node.value {
            Value::List(items) if count.contains(&items.len()) => {
                Ok(items.iter().map(|node| self.item(node)).collect())
            }
            Value::Null | Value::Scalar(_) | Value::List(_) | Value::Map(_) => {
                Err(self.problem(format!("expected a list of {} to {} items", count.start(), count.end())))
            }
        }
    }

    /// A list's items, or else itself.
    pub fn one_or_more(&self, most: usize) -> Result<Vec<Field<'a>>, Problem> {
        if matches!(*self.node.value, Value::List(_)) { self.items(1..=most) } else { Ok(vec![self.item(self.node)]) }
    }

    /// Text that may start with a placeholder, which YAML would take for a map.
    pub fn template_text(&self) -> Result<&'a str, Problem> {
        if self.is_map() { Err(self.problem(QUOTE_IT)) } else { self.text() }
    }

    /// A map of such texts.
    pub fn pairs(&self) -> Result<Vec<(String, String)>, Problem> {
        self.entries()?.iter().map(|(name, field)| Ok((name.to_string(), field.template_text()?.into()))).collect()
    }

    /// What is not in quotes is a number wherever JSON would read it so, and `true` or `false` in any case.
    pub fn json(&self) -> Result<Json, Problem> {
        match &*self.node.value {
            Value::Null => Ok(Json::Null),
            Value::Scalar(text) => {
                let typed =
                    text.to_ascii_lowercase().parse().ok().filter(|json: &Json| json.is_number() || json.is_boolean());
                Ok(typed.filter(|_| !self.node.is_quoted).unwrap_or_else(|| text.as_str().into()))
            }
            Value::List(items) => items.iter().map(|node| self.item(node).json()).collect(),
            Value::Map(entries) if matches!(&entries[..], [(_, only)] if only.is_empty()) => {
                Err(self.problem(QUOTE_IT))
            }
            Value::Map(entries) if entries.iter().any(|(key, _)| key.contains('{')) => {
                Err(self.problem("a key can have no placeholder"))
            }
            Value::Map(_) => self.entries()?.iter().map(|(key, field)| Ok((key.to_string(), field.json()?))).collect(),
        }
    }

    /// Into JSON. The empty one is for all of it.
    pub fn pointer(&self) -> Result<String, Problem> {
        self.matching(|text| text.is_empty() || text.starts_with('/'), "a JSON pointer, such as /result/0/id")
    }

    /// A SHA-256 in lower-case hex, as sha256sum or openssl has printed it.
    pub fn digest(&self) -> Result<String, Problem> {
        let hex = |text: &str| text.to_lowercase().trim_start_matches("sha256:").replace(':', "");
        let is_digest = |text: &str| hex(text).len() == 64 && hex(text).bytes().all(|byte| byte.is_ascii_hexdigit());
        Ok(hex(&self.matching(is_digest, "64 hex digits, as sha256sum prints them")?))
    }

    /// One, or a list, so that a file can be replaced with no gap.
    pub fn digests(&self) -> Result<Vec<String>, Problem> {
        self.one_or_more(16)?.iter().map(Field::digest).collect()
    }

    pub fn is_map(&self) -> bool {
        matches!(*self.node.value, Value::Map(_))
    }

    /// Text that passes `is_valid`. `expected` says what would.
    pub fn matching(&self, is_valid: impl Fn(&str) -> bool, expected: &str) -> Result<String, Problem> {
        let text = self.text()?.trim();
        if is_valid(text) { Ok(text.into()) } else { Err(self.problem(format!("{text:?} is not {expected}"))) }
    }

    /// A YAML list, or one value with commas, of at least one item that passes `is_valid`.
    pub fn list(&self, is_valid: impl Fn(&str) -> bool, expected: &str) -> Result<Vec<String>, Problem> {
        let items: Vec<&str> = match &*self.node.value {
            Value::List(items) => {
                let fields = items.iter().map(|node| self.item(node));
                fields.map(|field| field.text().map(str::trim)).collect::<Result<_, _>>()?
            }
            Value::Null | Value::Scalar(_) | Value::Map(_) => comma_list(self.text()?).collect(),
        };
        match items.iter().find(|item| !is_valid(item)) {
            Some(item) => Err(self.problem(format!("{item:?} is not {expected}"))),
            None if items.is_empty() => Err(self.problem("the list is empty: add an item, or remove the key")),
            None => Ok(items.into_iter().map(String::from).collect()),
        }
    }

    /// A regular expression that passes `check`. That is costly, so it is done once for each, and only for so many.
    pub fn pattern(&self, check: impl FnOnce(&str) -> Result<(), String>) -> Result<String, Problem> {
        let text = self.text()?;
        if self.patterns.borrow_mut().add(text).map_err(|problem| self.problem(problem))? {
            check(text).map_err(|problem| self.problem(problem))?;
        }
        Ok(text.into())
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Problem> {
        choose(self.text()?, choices).map_err(|problem| self.problem(problem))
    }

    pub fn flag(&self) -> Result<bool, Problem> {
        self.choice(&[("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)])
    }

    pub fn count(&self, range: RangeInclusive<usize>) -> Result<usize, Problem> {
        let count = self.text()?.trim().parse().ok().filter(|count| range.contains(count));
        count.ok_or_else(|| self.problem(format!("expected a whole number from {} to {}", range.start(), range.end())))
    }

    pub fn size(&self, range: RangeInclusive<u64>) -> Result<u64, Problem> {
        let bytes = size::parse(self.text()?).map_err(|problem| self.problem(problem))?;
        let (least, most) = (size::format(*range.start()), size::format(*range.end()));
        range.contains(&bytes).then_some(bytes).ok_or_else(|| self.problem(format!("must be from {least} to {most}")))
    }

    pub fn duration(&self) -> Result<Duration, Problem> {
        let range = Duration::from_millis(1)..=Duration::from_hours(24);
        let duration = humantime::parse_duration(self.text()?.trim()).ok().filter(|duration| range.contains(duration));
        duration.ok_or_else(|| self.problem("expected a time with its unit, such as 30s or 5m, from 1ms to 24h"))
    }

    /// An absolute path, with no `..` and no slash at its end.
    pub fn absolute_path(&self) -> Result<String, Problem> {
        let is_plain = |text: &str| {
            let climbs = Path::new(text).components().any(|part| part == Component::ParentDir);
            text.starts_with('/') && !climbs && !text.contains(char::is_control)
        };
        let text = self.matching(is_plain, "an absolute path without `..`")?;
        Ok(Path::new(&text).components().collect::<PathBuf>().display().to_string())
    }
}

impl<'a> Section<'a> {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        self.field.problem(message)
    }

    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, field)| field)
    }

    pub fn require(&self, key: &str, example: &str) -> Result<&Field<'a>, Problem> {
        self.get(key)
            .ok_or_else(|| self.field.problem(format!("`{key}` is missing: add one, such as `{key}: {example}`")))
    }

    pub fn optional<'s, T>(
        &'s self,
        key: &str,
        read: impl FnOnce(&'s Field<'a>) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.get(key).map(read).transpose()
    }
}
