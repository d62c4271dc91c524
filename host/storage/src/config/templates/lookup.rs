//! A template that tells whether one thing is there, and what its IDs are.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::action::{Action, Protocol};
use super::matcher::Matcher;
use super::placeholders::{is_name, placeholders};
use crate::config::field::Field;
use crate::config::problem::Problem;

const MAX_CAPTURES: usize = 16;

/// It takes nothing from a plugin, so no plugin can choose what it finds. Each pointer is a JSON pointer into the reply,
/// or into the item of a list.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub action: Action,
    pub absent: Option<Matcher>,
    pub list: Option<List>,
    /// Pointers, by the placeholder that each fills.
    pub captures: BTreeMap<String, String>,
    /// Points at what `{label}` was written to.
    pub label: Option<String>,
    /// Points at its size in bytes.
    pub size: Option<String>,
}

/// For a reply that lists things, of which at most one is the one.
#[derive(Clone, Debug, PartialEq)]
pub struct List {
    pub items: String,
    /// Pointers, each with the text that the item has there.
    pub conditions: Vec<(String, String)>,
    /// Points at the cursor of the next page, which fills `{page}`.
    pub next: Option<String>,
}

impl Lookup {
    /// `keys` are those that it may have beside its action and `absent`.
    pub(super) fn read(field: &Field, protocol: Protocol, keys: &[&str]) -> Result<Self, Problem> {
        let section = field.section(&protocol.keys(&[&["absent"], keys].concat()))?;
        let lookup = Self {
            action: Action::read(&section, protocol)?,
            absent: section.optional("absent", Matcher::read)?,
            list: section.optional("list", List::read)?,
            captures: section.optional("capture", read_pointers)?.unwrap_or_default(),
            label: section.optional("label", Field::pointer)?,
            size: section.optional("size", Field::pointer)?,
        };
        if lookup.list.is_none() {
            section
                .require("absent", if protocol == Protocol::Commands { "No such file" } else { "{ status: 404 }" })?;
        }
        let has_pages = lookup.list.as_ref().is_some_and(|list| list.next.is_some());
        if has_pages != lookup.action.placeholders().contains("page") {
            return Err(field.problem("for pages, use {page} in it and give its `list` a `next`"));
        }
        Ok(lookup)
    }

    /// But for `{page}`.
    pub fn placeholders(&self) -> BTreeSet<&str> {
        let conditions = self.list.iter().flat_map(|list| &list.conditions);
        let mut all = self.action.placeholders();
        all.extend(conditions.flat_map(|(_, text)| placeholders(text)));
        all.remove("page");
        all
    }

    pub(super) fn shown(&self, hidden: &str) -> Value {
        let Self { action, absent, list, captures, label, size } = self;
        let mut shown = action.shown(hidden);
        shown["absent"] = json!(absent.as_ref().map(Matcher::shown));
        shown["list"] = json!(list.as_ref().map(|List { items, conditions, next }| {
            json!({ "items": items, "where": conditions.iter().cloned().collect::<BTreeMap<_, _>>(), "next": next })
        }));
        shown["capture"] = json!((!captures.is_empty()).then_some(captures));
        shown["label"] = json!(label);
        shown["size"] = json!(size);
        shown
    }
}

impl List {
    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["items", "where", "next"])?;
        let given = section.require("where", "{ /name: '{volume}' }")?;
        let conditions = given.pairs()?;
        if conditions.is_empty() || conditions.iter().any(|(pointer, _)| !pointer.starts_with('/')) {
            return Err(given.problem("give each field by its JSON pointer, such as `/name: '{volume}'`"));
        }
        if conditions.iter().all(|(_, text)| placeholders(text).next().is_none()) {
            return Err(given.problem("it would find the same item for every volume: use a placeholder in it"));
        }
        Ok(Self {
            items: section.require("items", "/shares")?.pointer()?,
            conditions,
            next: section.optional("next", Field::pointer)?,
        })
    }
}

/// By names that could be placeholders.
pub(super) fn read_pointers(field: &Field) -> Result<BTreeMap<String, String>, Problem> {
    let entries = field.entries()?;
    if entries.len() > MAX_CAPTURES {
        return Err(field.problem(format!("has more than {MAX_CAPTURES} entries")));
    }
    let read = |(name, field): &(&str, Field)| match is_name(name) {
        true => Ok((name.to_string(), field.pointer()?)),
        false => Err(field.problem("a name is letters and digits, with a letter first")),
    };
    entries.iter().map(read).collect()
}
