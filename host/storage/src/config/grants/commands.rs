//! The `commands` grant: argv templates, and what may fill them.

use std::collections::{BTreeMap, BTreeSet};

use regex::RegexBuilder;
use serde_json::{Map, Value, json};

use crate::config::field::{Field, Section};
use crate::config::problem::Problem;
use crate::model::size;
use crate::model::text::{clip, is_plain_path, unknown};

const EFFECTS: [(&str, Effect); 7] = [
    ("read", Effect::Read),
    ("create", Effect::Create),
    ("grow", Effect::Grow),
    ("destroy", Effect::Destroy),
    ("snapshot", Effect::Snapshot),
    ("restore", Effect::Restore),
    ("destroySnapshot", Effect::DestroySnapshot),
];

/// Holds a link for each volume of a grant with `locate`.
pub const LINKS: &str = "/run/wharfinger/devices";

const MAX_VALUE_BYTES: usize = 256;
/// Each may cost a regular expression, and no deadline stops a host call.
const MAX_VALUES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct CommandsGrant {
    /// The folder for the marks.
    pub state: String,
    pub(super) path: String,
    pub makes_device: bool,
    pub round_to: u64,
    /// Prints what tells this pool from any other, and fails if it is not there.
    pub store: Template,
    pub probe: Template,
    /// What the probe says when it fails because the volume is not there.
    pub absent: String,
    /// Prints the device that `path` is to be a link to, or nothing.
    pub locate: Option<Template>,
    pub activate: Option<Template>,
    pub snapshots: Option<SnapshotsGrant>,
    pub templates: BTreeMap<String, (Effect, Template)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotsGrant {
    pub probe: Template,
    /// What the probe says when it fails because the snapshot is not there.
    pub absent: String,
    /// Whether a snapshot would go with its volume.
    pub need_volume: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Read,
    Create,
    Grow,
    Destroy,
    Snapshot,
    /// Makes a volume from a snapshot.
    Restore,
    DestroySnapshot,
}

impl Effect {
    pub const OF_SNAPSHOTS: [Self; 3] = [Self::Snapshot, Self::Restore, Self::DestroySnapshot];

    pub fn name(self) -> &'static str {
        EFFECTS.iter().find(|(_, known)| *known == self).map_or("", |(name, _)| name)
    }

    /// The placeholders that the host fills.
    fn placeholders(self) -> &'static [&'static str] {
        match self {
            Self::Read | Self::Create | Self::Grow | Self::Destroy => &["volume", "path", "bytes", "origin"],
            Self::Snapshot | Self::DestroySnapshot => &["snapshot", "origin"],
            Self::Restore => &["snapshot", "origin", "volume", "path", "bytes"],
        }
    }
}

impl SnapshotsGrant {
    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["probe", "needVolume"])?;
        let probe = section.require("probe", "{ argv: [stat, '/srv/pool/{snapshot}'], absent: No such file }")?;
        let probe = probe.section(&["argv", "absent"])?;
        let argv = probe.require("argv", "[stat, '/srv/pool/{snapshot}']")?;
        Ok(Self {
            probe: Template::read(argv, None, Effect::Snapshot.placeholders())?.naming_snapshot(argv)?,
            absent: read_absent(&probe)?,
            need_volume: section.optional("needVolume", Field::flag)?.unwrap_or(false),
        })
    }
}

fn read_absent(probe: &Section) -> Result<String, Problem> {
    probe.require("absent", "No such file")?.matching(|text| !text.is_empty(), "some of the probe's words")
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    argv: Vec<String>,
    rules: BTreeMap<String, Rule>,
}

#[derive(Clone, Debug, PartialEq)]
enum Rule {
    Choices(Vec<String>),
    /// Matches the whole value.
    Pattern(String),
}

impl CommandsGrant {
    pub const EXAMPLE: &str = "{ directory: '/srv/pool/{volume}', store: [...], probe: {...}, run: {...} }";

    pub(super) fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&[
            "directory",
            "device",
            "locate",
            "state",
            "roundTo",
            "store",
            "probe",
            "activate",
            "snapshots",
            "run",
        ])?;
        let path = match (section.get("directory"), section.get("device"), section.get("locate")) {
            (Some(place), None, None) | (None, Some(place), None) => read_path(place)?,
            (None, None, Some(_)) => format!("{LINKS}/{{volume}}"),
            _ => {
                return Err(field.problem(
                    "give one of `directory`, `device` and `locate`, such as `device: /dev/zvol/tank/{volume}`",
                ));
            }
        };
        let for_volume = |field: &Field| {
            Template::read(field, None, &["volume", "path"]).and_then(|found| found.naming_volume(field))
        };
        let probe = section
            .require("probe", "{ argv: [stat, '{path}'], absent: No such file }")?
            .section(&["argv", "absent"])?;
        let templates = section.require("run", "{ create: { effect: create, argv: [mkdir, '{path}'] } }")?.entries()?;
        let templates = templates.iter().map(|(name, field)| Ok((name.to_string(), read_template(field)?)));
        let grant = Self {
            state: section.optional("state", Field::absolute_path)?.unwrap_or("/var/lib/wharfinger/state".into()),
            makes_device: section.get("directory").is_none(),
            round_to: section.optional("roundTo", |size| size.size(1..=1 << 40))?.unwrap_or(1),
            store: Template::read(section.require("store", "[findmnt, -no, UUID, /srv/pool]")?, None, &[])?,
            probe: for_volume(probe.require("argv", "[stat, '{path}']")?)?,
            absent: read_absent(&probe)?,
            snapshots: section.optional("snapshots", SnapshotsGrant::read)?,
            locate: section.optional("locate", for_volume)?,
            activate: section.optional("activate", for_volume)?,
            templates: templates.collect::<Result<_, _>>()?,
            path,
        };
        let has_template = |effect: &Effect| grant.with_effect(*effect).next().is_some();
        if Effect::OF_SNAPSHOTS.iter().any(|effect| has_template(effect) != grant.snapshots.is_some()) {
            return Err(field.problem(
                "for snapshots, give both the key `snapshots` and a template for each of the effects snapshot, restore \
                 and destroySnapshot",
            ));
        }
        Ok(grant)
    }

    pub fn with_effect(&self, wanted: Effect) -> impl Iterator<Item = (&String, &Template)> {
        self.templates
            .iter()
            .filter(move |(_, (effect, _))| *effect == wanted)
            .map(|(name, (_, template))| (name, template))
    }

    /// As the config would spell it, with `hidden` for each argument that could hold a key.
    pub(crate) fn shown(&self, hidden: &str) -> Value {
        let Self { state, path, makes_device, round_to, store, probe, absent, locate, activate, snapshots, templates } =
            self;
        let snapshots = snapshots.as_ref().map(|SnapshotsGrant { probe, absent, need_volume }| {
            json!({ "probe": { "argv": probe.shown(hidden), "absent": absent }, "needVolume": need_volume })
        });
        let run = |(name, (effect, template)): (&String, &(Effect, Template))| {
            let values: Map<_, _> = template.rules.iter().map(|(name, rule)| (name.clone(), rule.shown())).collect();
            (name.clone(), json!({ "effect": effect.name(), "argv": template.shown(hidden), "values": values }))
        };
        let (kind, place) = match locate {
            Some(locate) => ("locate", json!(locate.shown(hidden))),
            None => (if *makes_device { "device" } else { "directory" }, json!(path)),
        };
        json!({
            kind: place,
            "state": state,
            "roundTo": size::format(*round_to),
            "store": store.shown(hidden),
            "probe": { "argv": probe.shown(hidden), "absent": absent },
            "activate": activate.as_ref().map(|template| template.shown(hidden)),
            "snapshots": snapshots,
            "run": templates.iter().map(run).collect::<Map<_, _>>(),
        })
    }

    pub fn path(&self, volume: &str) -> String {
        self.path.replace("{volume}", volume)
    }

    pub fn can_copy(&self) -> bool {
        self.with_effect(Effect::Create).any(|(_, template)| template.uses("origin"))
    }

    pub fn programs(&self) -> impl Iterator<Item = &str> {
        let own = [&self.store, &self.probe].into_iter().chain(&self.locate).chain(&self.activate);
        own.chain(self.snapshots.iter().map(|snapshots| &snapshots.probe))
            .chain(self.templates.values().map(|(_, template)| template))
            .filter_map(|template| Some(template.argv.first()?.as_str()))
    }
}

fn read_path(place: &Field) -> Result<String, Problem> {
    let path = place.absolute_path()?;
    if !path.contains("{volume}") || !is_plain_path(&path.replace("{volume}", "")) {
        return Err(place.problem("use {volume} in it, and otherwise only letters, digits and `/._-`"));
    }
    Ok(path)
}

fn read_template(field: &Field) -> Result<(Effect, Template), Problem> {
    let section = field.section(&["effect", "argv", "values"])?;
    let (effect, argv) =
        (section.require("effect", "create")?.choice(&EFFECTS)?, section.require("argv", "[mkdir, '{path}']")?);
    let template = Template::read(argv, section.get("values"), effect.placeholders())?;
    if template.uses("origin") && [Effect::Read, Effect::Grow, Effect::Destroy].contains(&effect) {
        return Err(argv.problem("only a `create` may use {origin}, which is another volume"));
    }
    let template = match effect {
        Effect::Read => template,
        Effect::Create | Effect::Grow | Effect::Destroy | Effect::Restore => template.naming_volume(argv)?,
        Effect::Snapshot | Effect::DestroySnapshot => template.naming_snapshot(argv)?,
    };
    Ok((effect, template))
}

/// An argument as pieces of plain text, each followed by a placeholder or by nothing.
fn pieces(mut argument: &str) -> Vec<(&str, Option<&str>)> {
    let (mut pieces, mut searched) = (Vec::new(), 0);
    while let Some(open) = argument[searched..].find('{').map(|found| searched + found) {
        searched = open + 1;
        let length = argument[searched..].bytes().take_while(u8::is_ascii_alphanumeric).count();
        let (name, rest) = argument[searched..].split_at(length);
        if let Some(rest) = rest.strip_prefix('}').filter(|_| name.starts_with(|c: char| c.is_ascii_alphabetic())) {
            pieces.push((&argument[..open], Some(name)));
            argument = rest;
            searched = 0;
        }
    }
    pieces.push((argument, None));
    pieces
}

fn placeholders(argument: &str) -> impl Iterator<Item = &str> {
    pieces(argument).into_iter().filter_map(|(_, name)| name)
}

impl Template {
    fn read(field: &Field, values: Option<&Field>, by_host: &[&str]) -> Result<Self, Problem> {
        let argv = field.words()?;
        let is_program =
            |name: &&String| !name.is_empty() && is_plain_path(name) && (name.starts_with('/') || !name.contains('/'));
        if argv.first().filter(is_program).is_none() {
            return Err(field.problem("start with a program's name or its absolute path, and no placeholder"));
        }
        let used: BTreeSet<&str> = argv.iter().flat_map(|argument| placeholders(argument)).collect();
        let mut rules = BTreeMap::new();
        for (name, rule) in values.map(Field::entries).transpose()?.into_iter().flatten() {
            if by_host.contains(&name) || !used.contains(name) {
                return Err(rule.problem("the host fills this, or `argv` does not use it: remove it"));
            }
            rules.insert(name.to_string(), Rule::read(&rule)?);
        }
        let known = || by_host.iter().copied().chain(rules.keys().map(String::as_str));
        if let Some(name) = used.into_iter().find(|name| !by_host.contains(name) && !rules.contains_key(*name)) {
            return Err(
                field.problem(format!("{}. A plugin's own goes under `values`", unknown("placeholder", name, known())))
            );
        }
        Ok(Self { argv, rules })
    }

    /// Nothing tells a key from any other word, so this keeps only the program and the placeholders.
    fn shown(&self, hidden: &str) -> Vec<String> {
        let piece = |(text, name): (&str, Option<&str>)| {
            let placeholder = name.map(|name| format!("{{{name}}}")).unwrap_or_default();
            format!("{}{placeholder}", if text.is_empty() { "" } else { hidden })
        };
        let arguments = self.argv.iter().skip(1).map(|argument| pieces(argument).into_iter().map(piece).collect());
        self.argv.first().cloned().into_iter().chain(arguments).collect()
    }

    pub fn uses(&self, placeholder: &str) -> bool {
        self.argv.iter().flat_map(|argument| placeholders(argument)).any(|name| name == placeholder)
    }

    fn naming_volume(self, field: &Field) -> Result<Self, Problem> {
        match self.uses("volume") || self.uses("path") {
            true => Ok(self),
            false => Err(field.problem("it would act on more than one volume: use {volume} or {path} in it")),
        }
    }

    pub fn takes_values(&self) -> bool {
        !self.rules.is_empty()
    }

    fn naming_snapshot(self, field: &Field) -> Result<Self, Problem> {
        match self.uses("snapshot") {
            true => Ok(self),
            false => Err(field.problem("it would act on more than one snapshot: use {snapshot} in it")),
        }
    }

    /// What is filled in is never read as a placeholder, and stays inside its argument.
    pub fn fill(&self, by_host: &[(&str, &str)], by_plugin: &[(String, String)]) -> Result<Vec<String>, String> {
        if by_plugin.len() > MAX_VALUES {
            return Err(format!("it got more than {MAX_VALUES} values"));
        }
        for (name, value) in by_plugin {
            let rule =
                self.rules.get(name).ok_or_else(|| unknown("value", name, self.rules.keys().map(String::as_str)))?;
            rule.check(value).map_err(|problem| format!("{name} is {:?}, but {problem}", clip(value, 100)))?;
        }
        let given =
            || by_host.iter().copied().chain(by_plugin.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let value = |name: &str| {
            given()
                .find(|(known, _)| *known == name)
                .map(|(_, value)| value)
                .ok_or_else(|| format!("{name} has no value"))
        };
        let piece = |(text, name): (&str, Option<&str>)| Ok(format!("{text}{}", name.map_or(Ok(""), value)?));
        self.argv.iter().map(|argument| pieces(argument).into_iter().map(piece).collect()).collect()
    }
}

impl Rule {
    fn read(field: &Field) -> Result<Self, Problem> {
        if field.is_map() {
            let section = field.section(&["pattern"])?;
            let pattern = section.require("pattern", "'[a-z]+'")?;
            let check = |text: &str| Self::matches(text, "").map(drop).map_err(|error| error.to_string());
            return pattern.pattern(check).map(Self::Pattern);
        }
        match field.text() {
            Ok(_) => field
                .choice(&[("number", "[0-9]+"), ("word", "[A-Za-z0-9][A-Za-z0-9_-]*")])
                .map(|pattern| Self::Pattern(pattern.into())),
            Err(_) => field.list(is_harmless, "one word that does not start with `-`").map(Self::Choices),
        }
    }

    fn shown(&self) -> Value {
        match self {
            Self::Choices(choices) => json!(choices),
            Self::Pattern(pattern) => json!({ "pattern": pattern }),
        }
    }

    fn matches(pattern: &str, value: &str) -> Result<bool, regex::Error> {
        let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(1 << 20).build();
        // Alone first, so that it cannot close the group that anchors it.
        build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map(|regex| regex.is_match(value))
    }

    fn check(&self, value: &str) -> Result<(), String> {
        if !is_harmless(value) {
            return Err(format!(
                "must be one word of up to {MAX_VALUE_BYTES} bytes, with no `-` at its start and no `..`"
            ));
        }
        match self {
            Self::Choices(choices) if !choices.iter().any(|choice| choice == value) => {
                Err(format!("must be one of {}", choices.join(", ")))
            }
            Self::Pattern(pattern) if Self::matches(pattern, value) != Ok(true) => Err(format!("must match {pattern}")),
            Self::Choices(_) | Self::Pattern(_) => Ok(()),
        }
    }
}

/// Holds whatever the operator's rule lets through. Some tools split an argument at its spaces.
fn is_harmless(value: &str) -> bool {
    let is_word = !value.contains(|c: char| c.is_whitespace() || c.is_control());
    (1..=MAX_VALUE_BYTES).contains(&value.len()) && is_word && !value.starts_with('-') && !value.contains("..")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_plugin_gives_only_so_many_values() {
        let template = Template { argv: vec!["{v}".into()], rules: [("v".into(), Rule::Pattern("a".into()))].into() };
        let fill = |count| template.fill(&[], &vec![("v".into(), "a".into()); count]);
        assert_eq!(fill(MAX_VALUES), Ok(vec!["a".into()]));
        assert!(fill(MAX_VALUES + 1).unwrap_err().contains("more than 256 values"));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn a_value_is_never_a_flag_a_second_argument_or_a_placeholder(value in "(-|\\{volume\\}|\\PC| |\n){0,6}") {
            let argv = ["tool", "{any}", "--set={any}{", "{}{volume}"].map(String::from).into();
            let template = Template { argv, rules: [("any".into(), Rule::Pattern("(?s).*".into()))].into() };
            if let Ok(argv) = template.fill(&[("volume", "pvc-1")], &[("any".into(), value.clone())]) {
                prop_assert_eq!(&argv, &["tool".into(), value.clone(), format!("--set={value}{{"), "{}pvc-1".into()]);
                prop_assert!(!value.starts_with('-') && value.split_whitespace().count() == 1);
            }
        }
    }
}
