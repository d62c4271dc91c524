//! A template that a plugin may run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::action::{Action, Protocol};
use super::effect::Effect;
use super::lookup::read_pointers;
use super::matcher::Matcher;
use super::placeholders::{Values, placeholders};
use super::rule::Rule;
use crate::config::field::{Field, Section};
use crate::config::problem::Problem;
use crate::model::text::{clip, unknown};

/// Each may cost a regular expression, and no deadline stops a host call.
const MAX_VALUES: usize = 256;
const MAX_STEPS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub effect: Effect,
    /// Never empty. The last one's reply is the template's.
    pub steps: Vec<Step>,
    /// These run after the steps have failed or were cut short. They take no values.
    pub cleanup: Vec<Step>,
    pub timeout: Option<Duration>,
    /// JSON pointers into the reply, by the name under which the plugin gets each.
    pub picks: BTreeMap<String, String>,
    /// Whether the plugin gets what a command printed when it failed.
    pub shows_output: bool,
    rules: BTreeMap<String, Rule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    /// Points at the ID of the job that the request starts, if it starts one.
    pub job: Option<String>,
    /// The failures that count as success.
    pub tolerated: Vec<Matcher>,
}

/// The placeholders that the host fills in a template.
pub(super) struct Known {
    pub all: BTreeSet<String>,
    /// Those of them that tie it to one volume or snapshot.
    pub naming: BTreeSet<String>,
    /// What to say of an action that has none of those.
    pub unnamed: &'static str,
}

impl Known {
    pub fn check(&self, used: &BTreeSet<&str>, values: &[&str], field: &Field) -> Result<(), Problem> {
        if let Some(name) = used.iter().find(|name| !self.all.contains(**name) && !values.contains(name)) {
            if name.starts_with("origin") && self.all.contains("bytes") {
                return Err(field.problem(format!("only a `create` may use {{{name}}}, which is another volume")));
            }
            let known = self.all.iter().map(String::as_str).chain(values.iter().copied());
            let problem = unknown("placeholder", name, known);
            return Err(field.problem(format!("{problem}. A plugin's own goes under `values`")));
        }
        if self.naming.is_empty() || used.iter().any(|name| self.naming.contains(*name)) {
            return Ok(());
        }
        Err(field.problem(self.unnamed))
    }
}

impl Step {
    fn keys<'k>(protocol: Protocol, others: &[&'k str]) -> Vec<&'k str> {
        let own: &[&str] = if protocol == Protocol::Commands { &["tolerate"] } else { &["tolerate", "job"] };
        protocol.keys(&[others, own].concat())
    }

    fn read(
        field: &Field,
        section: &Section,
        protocol: Protocol,
        known: &Known,
        values: &[&str],
    ) -> Result<Self, Problem> {
        let action = Action::read(section, protocol)?;
        let field = section.get("argv").unwrap_or(field);
        known.check(&action.placeholders(), values, field)?;
        // A value beside the volume's name could make that another's.
        let is_mixed = |text: &&str| {
            placeholders(text).any(|name| values.contains(&name))
                && placeholders(text).any(|name| !values.contains(&name))
        };
        if protocol != Protocol::Commands && action.texts().iter().any(is_mixed) {
            return Err(
                field.problem("a plugin's value shares a text with what the host fills in: give it one of its own")
            );
        }
        let tolerated = section.optional("tolerate", |field| field.one_or_more(MAX_STEPS))?.unwrap_or_default();
        Ok(Self {
            action,
            job: section.optional("job", Field::pointer)?,
            tolerated: tolerated.iter().map(Matcher::read).collect::<Result<_, _>>()?,
        })
    }

    fn read_list(field: &Field, protocol: Protocol, known: &Known, values: &[&str]) -> Result<Vec<Self>, Problem> {
        let read = |item: &Field| Self::read(item, &item.section(&Self::keys(protocol, &[]))?, protocol, known, values);
        field.one_or_more(MAX_STEPS)?.iter().map(read).collect()
    }

    fn shown(&self, hidden: &str) -> Value {
        let Self { action, job, tolerated } = self;
        let mut shown = action.shown(hidden);
        shown["job"] = json!(job);
        shown["tolerate"] =
            json!((!tolerated.is_empty()).then(|| tolerated.iter().map(Matcher::shown).collect::<Value>()));
        shown
    }
}

impl Template {
    pub(super) fn read(field: &Field, protocol: Protocol, known: impl Fn(Effect) -> Known) -> Result<Self, Problem> {
        let mut keys = vec!["effect", "values", "steps", "cleanup", "timeout", "pick"];
        keys.extend((protocol == Protocol::Commands).then_some("showOutput"));
        let has_steps = field.entries()?.iter().any(|(key, _)| *key == "steps");
        let section = field.section(&if has_steps { keys } else { Step::keys(protocol, &keys) })?;
        let effect = Effect::read(section.require("effect", "create")?)?;
        let known = known(effect);
        let given = section.optional("values", Field::entries)?.unwrap_or_default();
        let values: Vec<&str> = given.iter().map(|(name, _)| *name).collect();
        if let Some((_, rule)) = given.iter().find(|(name, _)| known.all.contains(*name) || *name == "origin") {
            return Err(rule.problem("the host fills this: remove it"));
        }
        let steps = match section.get("steps") {
            Some(steps) => Step::read_list(steps, protocol, &known, &values)?,
            None => vec![Step::read(field, &section, protocol, &known, &values)?],
        };
        let mut template = Self {
            effect,
            steps,
            cleanup: section
                .optional("cleanup", |steps| Step::read_list(steps, protocol, &known, &[]))?
                .unwrap_or_default(),
            timeout: section.optional("timeout", Field::duration)?,
            picks: section.optional("pick", read_pointers)?.unwrap_or_default(),
            shows_output: section.optional("showOutput", Field::flag)?.unwrap_or(false),
            rules: BTreeMap::new(),
        };
        for (name, rule) in &given {
            if !template.uses(name) {
                return Err(rule.problem("the template does not use it: remove it"));
            }
            template.rules.insert(name.to_string(), Rule::read(rule)?);
        }
        if let Some(cleanup) = section.get("cleanup").filter(|_| effect == Effect::Read) {
            return Err(cleanup.problem("a `read` leaves nothing to clean up: remove this"));
        }
        Ok(template)
    }

    pub fn placeholders(&self) -> BTreeSet<&str> {
        self.steps.iter().flat_map(|step| step.action.placeholders()).collect()
    }

    pub fn uses(&self, placeholder: &str) -> bool {
        self.placeholders().contains(placeholder)
    }

    /// Whether it reads the volume that is copied, by its name or by a capture.
    pub fn uses_origin(&self) -> bool {
        self.placeholders().iter().any(|name| name.starts_with("origin") && !self.rules.contains_key(*name))
    }

    pub fn value_names(&self) -> impl Iterator<Item = &str> {
        self.rules.keys().map(String::as_str)
    }

    /// Holds what a plugin gave against the rules.
    pub fn admit(&self, given: &[(String, String)]) -> Result<Values, String> {
        if given.len() > MAX_VALUES {
            return Err(format!("it got more than {MAX_VALUES} values"));
        }
        let is_request = self.steps.iter().any(|step| step.action.program().is_none());
        let mut values = Values::new();
        for (name, text) in given {
            let rule = self.rules.get(name).ok_or_else(|| unknown("value", name, self.value_names()))?;
            let refusal = |problem| format!("{name} is {:?}, but {problem}", clip(text, 100));
            rule.check(text).map_err(refusal)?;
            let value = match *rule == Rule::Number && is_request {
                true => json!(text.parse::<u64>().map_err(|_| refusal("is too large".into()))?),
                false => json!(text),
            };
            values.entry(name.clone()).or_insert(value);
        }
        match self.value_names().find(|name| !values.contains_key(*name)) {
            Some(name) => Err(format!("{name} has no value")),
            None => Ok(values),
        }
    }

    pub(super) fn shown(&self, hidden: &str) -> Value {
        let Self { effect, steps, cleanup, timeout, picks, shows_output, rules } = self;
        let mut shown = match steps.as_slice() {
            [only] => only.shown(hidden),
            several => json!({ "steps": several.iter().map(|step| step.shown(hidden)).collect::<Vec<_>>() }),
        };
        shown["effect"] = json!(effect.name());
        shown["values"] = rules.iter().map(|(name, rule)| (name.clone(), rule.shown())).collect::<Map<_, _>>().into();
        shown["cleanup"] =
            json!((!cleanup.is_empty()).then(|| cleanup.iter().map(|step| step.shown(hidden)).collect::<Value>()));
        shown["timeout"] = json!(timeout.map(|time| humantime::format_duration(time).to_string()));
        shown["pick"] = json!((!picks.is_empty()).then_some(picks));
        shown["showOutput"] = json!(shows_output.then_some(true));
        shown
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn taking(pattern: &str) -> Template {
        Template {
            effect: Effect::Read,
            steps: vec![Step { action: Action::Command(vec!["{v}".into()]), job: None, tolerated: Vec::new() }],
            cleanup: Vec::new(),
            timeout: None,
            picks: BTreeMap::new(),
            shows_output: false,
            rules: [("v".into(), Rule::Pattern(pattern.into()))].into(),
        }
    }

    #[test]
    fn a_plugin_gives_only_so_many_values() {
        let admit = |count| taking("a").admit(&vec![("v".into(), "a".into()); count]);
        assert_eq!(admit(MAX_VALUES), Ok([("v".into(), json!("a"))].into()));
        assert!(admit(MAX_VALUES + 1).unwrap_err().contains("more than 256 values"));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn whatever_its_rule_a_value_is_one_word_and_no_flag(value in "(-|\\{volume\\}|\\PC| |\n){0,6}") {
            if taking("(?s).*").admit(&[("v".into(), value.clone())]).is_ok() {
                prop_assert!(!value.starts_with('-') && value.split_whitespace().count() == 1);
            }
        }
    }
}
