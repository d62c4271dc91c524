//! All the templates of one grant.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::action::{Action, Protocol};
use super::credential::{Credential, ToolCredential};
use super::effect::Effect;
use super::endpoint::Endpoint;
use super::lookup::Lookup;
use super::placeholders::of_origin;
use super::template::{Known, Template};
use crate::config::field::{Field, Section};
use crate::config::files::Files;
use crate::config::problem::Problem;
use crate::model::size;
use crate::model::text::unknown;

const MAX_LOOKUPS: usize = 16;
const RESERVED: [&str; 6] = ["volume", "path", "bytes", "snapshot", "label", "page"];

#[derive(Clone, Debug, PartialEq)]
pub struct Templates {
    pub via: Via,
    pub round_to: u64,
    /// Gives what tells this pool from any other, and fails if it is not there.
    pub store: Action,
    /// Points at those parts of its reply. Empty for all that a command prints.
    pub store_id: Vec<String>,
    pub probe: Lookup,
    /// For a volume's other parts, such as its share.
    pub lookups: BTreeMap<String, Lookup>,
    pub snapshots: Option<SnapshotTemplates>,
    pub run: BTreeMap<String, Template>,
    /// Set for storage that is elsewhere: how long past its deadline a request may yet take effect.
    pub settle: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Via {
    Commands(Option<ToolCredential>),
    Api(Box<Endpoint>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotTemplates {
    pub probe: Lookup,
    /// Whether a snapshot would go with its volume.
    pub need_volume: bool,
}

/// Where a grant's storage is, and what reaches it.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    ThisNode,
    BehindCommands,
    BehindApi,
}

impl Site {
    /// The keys of a grant that [`Templates::read`] reads.
    pub fn keys(self) -> Vec<&'static str> {
        let own: &[&[&str]] = match self {
            Self::ThisNode => &[&["credential"]],
            Self::BehindCommands => &[&["credential", "lookups", "settle"]],
            Self::BehindApi => &[&Endpoint::OPERATORS_KEYS, &Endpoint::KEYS, &["lookups", "settle"]],
        };
        [&["roundTo", "store", "probe", "snapshots", "run", "templates"], &*own.concat()].concat()
    }
}

/// The placeholders that a grant's host can fill.
struct Names {
    is_remote: bool,
    credential_files: Vec<String>,
    of_volume: Vec<String>,
    of_snapshot: Vec<String>,
}

impl Names {
    fn of_store(&self) -> Known {
        Known { all: self.credential_files.iter().cloned().collect(), naming: BTreeSet::new(), unnamed: "" }
    }

    fn of_volume(&self) -> Known {
        let mut naming: BTreeSet<String> = self.of_volume.iter().cloned().chain(["volume".into()]).collect();
        naming.extend((!self.is_remote).then(|| "path".into()));
        let unnamed = match self.is_remote {
            true => "it would act on more than one volume: use {volume}, or something that is captured, in it",
            false => "it would act on more than one volume: use {volume} or {path} in it",
        };
        Known { all: &self.of_store().all | &naming, naming, unnamed }
    }

    fn of_snapshot(&self) -> Known {
        let naming: BTreeSet<String> = self.of_snapshot.iter().cloned().chain(["snapshot".into()]).collect();
        let all = &(&self.of_store().all | &naming) | &self.of_origin();
        Known { all, naming, unnamed: "it would act on more than one snapshot: use {snapshot} in it" }
    }

    fn of_origin(&self) -> BTreeSet<String> {
        self.of_volume.iter().map(|capture| of_origin(capture)).chain(["origin".into()]).collect()
    }

    fn for_effect(&self, effect: Effect) -> Known {
        let mut known = if effect.is_on_snapshot() { self.of_snapshot() } else { self.of_volume() };
        known.all.extend(self.is_remote.then(|| "label".into()));
        known.all.extend((!effect.is_on_snapshot()).then(|| "bytes".into()));
        match effect {
            Effect::Read => known.naming.clear(),
            Effect::Create => known.all.extend(self.of_origin()),
            Effect::Restore => known.all.extend(self.of_snapshot().all),
            Effect::Grow | Effect::Withdraw | Effect::Destroy | Effect::Snapshot | Effect::DestroySnapshot => {}
        }
        known
    }
}

impl Templates {
    pub(crate) fn read(section: &Section, site: Site, files: &Files) -> Result<Self, Problem> {
        let via = match site {
            Site::BehindApi => Via::Api(Endpoint::read(section, files)?.into()),
            Site::ThisNode | Site::BehindCommands => {
                Via::Commands(section.optional("credential", |field| ToolCredential::read(field, files))?)
            }
        };
        let is_remote = site != Site::ThisNode;
        let protocol = via.protocol();
        let (store, store_id) = read_store(section, protocol)?;
        let example = if site == Site::BehindApi {
            "{ get: '/v1/shares/{volume}', absent: { status: 404 } }"
        } else {
            "{ argv: [stat, '{path}'], absent: No such file }"
        };
        let probe_keys: &[&str] = if is_remote { &["list", "capture", "label", "size"] } else { &[] };
        let read_lookup = |(name, field): &(&str, Field)| {
            Ok((name.to_string(), Lookup::read(field, protocol, &["list", "capture"])?))
        };
        let lookups = section.optional("lookups", Field::entries)?.unwrap_or_default();
        let settle = section.optional("settle", Field::duration)?.unwrap_or(Duration::from_secs(30));
        let mut templates = Self {
            round_to: section.optional("roundTo", |size| size.size(1..=1 << 40))?.unwrap_or(1),
            store,
            store_id,
            probe: Lookup::read(section.require("probe", example)?, protocol, probe_keys)?,
            lookups: lookups.iter().map(read_lookup).collect::<Result<_, _>>()?,
            snapshots: section.optional("snapshots", |field| SnapshotTemplates::read(field, protocol, probe_keys))?,
            run: BTreeMap::new(),
            settle: is_remote.then_some(settle),
            via,
        };
        let names = templates.names(section)?;
        templates.check_lookups(section, &names)?;
        for (name, field) in section.require("run", "{ create: { effect: create, ... } }")?.entries()? {
            let template = Template::read(&field, protocol, |effect| names.for_effect(effect))?;
            templates.check_fits(&template).map_err(|problem| field.problem(problem))?;
            templates.run.insert(name.into(), template);
        }
        let writes_label = |effects: &[Effect]| {
            templates.run.values().any(|template| effects.contains(&template.effect) && template.uses("label"))
        };
        let of_snapshots = templates.snapshots.as_ref().and_then(|own| own.probe.label.as_ref());
        if (templates.probe.label.is_some() && !writes_label(&[Effect::Create]))
            || (of_snapshots.is_some() && !writes_label(&[Effect::Snapshot]))
        {
            return Err(
                section.problem("a probe has a `label`, which nothing writes: use {label} in what makes the thing")
            );
        }
        let has_template = |effect: &Effect| templates.with_effect(*effect).next().is_some();
        if let Some(odd) =
            Effect::OF_SNAPSHOTS.iter().find(|effect| has_template(effect) != templates.snapshots.is_some())
        {
            return Err(section.problem(format!(
                "for snapshots, give both the key `snapshots` and a template for each of the effects snapshot, restore \
                 and destroySnapshot: `{}` is missing",
                if templates.snapshots.is_some() { odd.name() } else { "snapshots" }
            )));
        }
        templates.check_snapshots_outlive_volume().map_err(|problem| section.problem(problem))?;
        Ok(templates)
    }

    /// A snapshot would pass for absent once the volume's IDs were gone.
    fn check_snapshots_outlive_volume(&self) -> Result<(), String> {
        let Some(snapshots) = self.snapshots.as_ref().filter(|own| !own.need_volume) else { return Ok(()) };
        let later = || self.with_effect(Effect::Restore).chain(self.with_effect(Effect::DestroySnapshot));
        let is_needed = |capture: &String| {
            snapshots.probe.placeholders().contains(&**capture) || later().any(|(_, template)| template.uses(capture))
        };
        match self.captures().map(of_origin).find(is_needed) {
            Some(capture) => {
                Err(format!("a snapshot needs {{{capture}}}, which goes with its volume: set `needVolume: true`"))
            }
            None => Ok(()),
        }
    }

    fn names(&self, section: &Section) -> Result<Names, Problem> {
        let credential = if let Via::Commands(credential) = &self.via { credential.as_ref() } else { None };
        let names = Names {
            is_remote: self.is_remote(),
            credential_files: credential.iter().flat_map(|given| &given.files).map(|(name, _)| name.clone()).collect(),
            of_volume: self.captures().map(String::from).collect(),
            of_snapshot: self.snapshots.iter().flat_map(|own| own.probe.captures.keys()).cloned().collect(),
        };
        let mut taken: BTreeSet<&str> =
            RESERVED.into_iter().filter(|name| !names.is_remote || *name != "path").collect();
        let mut own = names.credential_files.iter().chain(&names.of_volume).chain(&names.of_snapshot);
        match own.find(|name| name.starts_with("origin") || !taken.insert(name)) {
            Some(name) => Err(section.problem(format!("the placeholder {{{name}}} is taken: choose another name"))),
            None => Ok(names),
        }
    }

    fn check_lookups(&self, section: &Section, names: &Names) -> Result<(), Problem> {
        let field = |key| section.require(key, "");
        names.of_store().check(&self.store.placeholders(), &[], field("store")?)?;
        names.of_volume().check(&self.probe.placeholders(), &[], field("probe")?)?;
        for (name, field) in section.optional("lookups", Field::entries)?.unwrap_or_default() {
            names.of_volume().check(&self.lookups[name].placeholders(), &[], &field)?;
        }
        if self.lookups.len() > MAX_LOOKUPS {
            return Err(field("lookups")?.problem(format!("has more than {MAX_LOOKUPS} entries")));
        }
        if let Some(snapshots) = &self.snapshots {
            names.of_snapshot().check(&snapshots.probe.placeholders(), &[], field("snapshots")?)?;
        }
        // So that each ID comes, in the end, from a request that names the volume.
        let mut waiting: Vec<&Lookup> = self.all_lookups().map(|(_, lookup)| lookup).collect();
        while !waiting.is_empty() {
            let unmet: BTreeSet<&str> =
                waiting.iter().flat_map(|lookup| lookup.captures.keys()).map(|name| &**name).collect();
            let before = waiting.len();
            waiting.retain(|lookup| !lookup.placeholders().is_disjoint(&unmet));
            if waiting.len() == before {
                return Err(section.problem("its probes and `lookups` need each other's captures in a circle"));
            }
        }
        Ok(())
    }

    fn check_fits(&self, template: &Template) -> Result<(), &'static str> {
        let starts_job = template.steps.iter().chain(&template.cleanup).any(|step| step.job.is_some());
        if starts_job && self.endpoint().is_none_or(|endpoint| endpoint.jobs.is_none()) {
            return Err("it has a `job`, so the grant needs `jobs`, which says how to ask about one");
        }
        if template.effect == Effect::Withdraw && !self.is_remote() {
            return Err("`withdraw` is for storage that is elsewhere: use `destroy`");
        }
        Ok(())
    }

    pub fn is_remote(&self) -> bool {
        self.settle.is_some()
    }

    /// The grant's name.
    pub fn grant(&self) -> &'static str {
        if self.endpoint().is_some() { "api" } else { "commands" }
    }

    /// What one of its templates is, in a message.
    pub fn noun(&self) -> &'static str {
        if self.endpoint().is_some() { "request" } else { "command" }
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        if let Via::Api(endpoint) = &self.via { Some(endpoint) } else { None }
    }

    pub fn credential(&self) -> Option<&Credential> {
        match &self.via {
            Via::Commands(credential) => credential.as_ref().map(|credential| &credential.source),
            Via::Api(endpoint) => endpoint.auth.as_ref().map(|(_, credential)| credential),
        }
    }

    /// Those that the grant may use.
    pub fn credential_keys(&self) -> Vec<&str> {
        match &self.via {
            Via::Commands(credential) => {
                let uses = credential.iter().flat_map(|given| given.variables.iter().chain(&given.files));
                uses.map(|(_, key)| key.as_str()).collect()
            }
            Via::Api(_) => vec!["token", "username", "password", "tls.crt", "tls.key"],
        }
    }

    pub fn named(&self, name: &str) -> Result<&Template, String> {
        self.run.get(name).ok_or_else(|| unknown(self.noun(), name, self.run.keys().map(String::as_str)))
    }

    pub fn with_effect(&self, wanted: Effect) -> impl Iterator<Item = (&String, &Template)> {
        self.run.iter().filter(move |(_, template)| template.effect == wanted)
    }

    pub fn can_copy(&self) -> bool {
        self.with_effect(Effect::Create).any(|(_, template)| template.uses_origin())
    }

    /// The probe, and then the others.
    pub fn volume_lookups(&self) -> impl Iterator<Item = (&str, &Lookup)> {
        [("probe", &self.probe)].into_iter().chain(self.lookups.iter().map(|(name, lookup)| (&**name, lookup)))
    }

    pub fn all_lookups(&self) -> impl Iterator<Item = (&str, &Lookup)> {
        self.volume_lookups().chain(self.snapshots.iter().map(|own| ("snapshots.probe", &own.probe)))
    }

    /// Of a volume.
    pub fn captures(&self) -> impl Iterator<Item = &str> {
        self.volume_lookups().flat_map(|(_, lookup)| lookup.captures.keys()).map(String::as_str)
    }

    /// For a command that the host runs on a volume of this node.
    pub(crate) fn read_own_command(&self, field: &Field, section: &Section) -> Result<Action, Problem> {
        let action = Action::read_argv(field)?;
        self.names(section)?.of_volume().check(&action.placeholders(), &[], field)?;
        Ok(action)
    }

    /// All that it lets the host or the plugin run, each with its name and its effect.
    pub fn actions(&self) -> Vec<(String, &Action)> {
        let mut all = vec![("store".to_string(), &self.store)];
        let endpoint = self.endpoint();
        all.extend(endpoint.and_then(Endpoint::login).map(|login| ("login".into(), &login.action)));
        all.extend(endpoint.and_then(|endpoint| endpoint.jobs.as_ref()).map(|jobs| ("jobs".into(), &jobs.action)));
        all.extend(self.all_lookups().map(|(name, lookup)| (format!("{name} (lookup)"), &lookup.action)));
        for (name, template) in &self.run {
            all.extend(
                template.steps.iter().map(|step| (format!("{name} ({})", template.effect.name()), &step.action)),
            );
            all.extend(template.cleanup.iter().map(|step| (format!("{name} (cleanup)"), &step.action)));
        }
        all
    }

    /// As the config would spell it, with `hidden` for each text that could hold a key.
    pub(crate) fn shown(&self, hidden: &str) -> Value {
        let Self { via, round_to, store, store_id, probe, lookups, snapshots, run, settle } = self;
        let mut shown = match via {
            Via::Commands(credential) => json!({ "credential": credential.as_ref().map(ToolCredential::shown) }),
            Via::Api(endpoint) => endpoint.shown(hidden),
        };
        let lookups: Map<_, _> = lookups.iter().map(|(name, lookup)| (name.clone(), lookup.shown(hidden))).collect();
        shown["roundTo"] = json!(size::format(*round_to));
        shown["store"] = store.shown(hidden);
        match via {
            Via::Commands(_) => shown["store"] = shown["store"]["argv"].take(),
            Via::Api(_) => shown["store"]["id"] = json!(store_id),
        }
        shown["probe"] = probe.shown(hidden);
        shown["lookups"] = json!((!lookups.is_empty()).then_some(lookups));
        shown["snapshots"] = json!(snapshots.as_ref().map(|SnapshotTemplates { probe, need_volume }| {
            json!({ "probe": probe.shown(hidden), "needVolume": need_volume })
        }));
        shown["run"] = run.iter().map(|(name, template)| (name.clone(), template.shown(hidden))).collect();
        shown["settle"] = json!(settle.map(|time| humantime::format_duration(time).to_string()));
        shown
    }
}

impl Via {
    fn protocol(&self) -> Protocol {
        match self {
            Self::Commands(_) => Protocol::Commands,
            Self::Api(endpoint) => endpoint.protocol(),
        }
    }
}

fn read_store(grant: &Section, protocol: Protocol) -> Result<(Action, Vec<String>), Problem> {
    if protocol == Protocol::Commands {
        return Ok((Action::read_argv(grant.require("store", "[findmnt, -no, UUID, /srv/pool]")?)?, Vec::new()));
    }
    let section = grant.require("store", "{ get: /v1/pools/main, id: /uuid }")?.section(&protocol.keys(&["id"]))?;
    let id = section.require("id", "/uuid")?.list(|text| text.starts_with('/'), "a JSON pointer, such as /uuid")?;
    Ok((Action::read(&section, protocol)?, id))
}

impl SnapshotTemplates {
    fn read(field: &Field, protocol: Protocol, probe_keys: &[&str]) -> Result<Self, Problem> {
        let section = field.section(&["probe", "needVolume"])?;
        let probe = section.require("probe", "{ argv: [stat, '/srv/pool/{snapshot}'], absent: No such file }")?;
        Ok(Self {
            probe: Lookup::read(probe, protocol, probe_keys)?,
            need_volume: section.optional("needVolume", Field::flag)?.unwrap_or(false),
        })
    }
}
