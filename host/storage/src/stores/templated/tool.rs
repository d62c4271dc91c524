//! A grant's lookups, applied to one volume or snapshot: which pool is there, whether it is, and what its IDs are.

use std::collections::BTreeSet;

use super::lookups::{Found, look_up};
use super::runner::Runner;
use crate::config::templates::{Lookup, Values, of_origin};
use crate::model::error::{Kind, Result};
use crate::model::mark::{Made, Mark};
use crate::model::text::{clip, unknown};

#[derive(Clone)]
pub struct Tool {
    pub runner: Runner,
    /// `volume`, `path`, `snapshot`, `origin` and `label`, as far as it has them.
    pub names: Values,
    made: Option<Made>,
}

impl Tool {
    /// For a volume or a snapshot of this name. `path` is a volume's on this node.
    pub fn new(runner: Runner, name: &str, path: Option<String>, mark: Option<&Mark>) -> Self {
        let is_snapshot = mark.is_some_and(|mark| mark.snapshot.is_some());
        let made = mark.and_then(|mark| mark.made.clone());
        let origin = mark.and_then(|mark| Some(mark.request.origin.clone()?.volume));
        let label = made.as_ref().filter(|_| runner.templates.is_remote()).map(|made| made.identity.clone());
        let names = [
            (if is_snapshot { "snapshot" } else { "volume" }, Some(name.into())),
            ("path", path.filter(|_| !is_snapshot)),
            ("origin", origin),
            ("label", label),
        ];
        let names = names.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect();
        Self { runner, names, made }
    }

    /// Returns the pool, provided that it is the volume's.
    pub fn check_pool(&self) -> Result<String> {
        match (self.runner.pool()?, &self.made) {
            (found, Some(made)) if found != made.pool => Err(Kind::Retry.error(format!(
                "the volume lies in pool {}, and {} is there: bring it back",
                made.pool,
                clip(&found, 100)
            ))),
            (found, _) => Ok(found),
        }
    }

    /// Passes in the volume's own pool, unless what has its name there has another's label. Returns its size, if that
    /// is told.
    pub fn check_ours(&self) -> Result<Option<u64>> {
        self.check_pool()?;
        if !self.runner.templates.is_remote() {
            return Ok(None);
        }
        Ok(self.find_itself()?.and_then(|found| found.bytes))
    }

    pub fn probe(&self) -> Result<bool> {
        Ok(self.find_itself()?.is_some())
    }

    /// Fails if what is there has another's label.
    pub fn find_itself(&self) -> Result<Option<Found>> {
        let templates = &self.runner.templates;
        let (name, thing, lookup) = match &templates.snapshots {
            _ if self.names.contains_key("volume") => ("probe", "volume", &templates.probe),
            Some(snapshots) => ("snapshots.probe", "snapshot", &snapshots.probe),
            None => {
                let grant = templates.grant();
                return Err(Kind::Denied
                    .error(format!("the backend's `{grant}` grant has no `snapshots` any more: put that back")));
            }
        };
        let found = self.find_with(name, thing, lookup)?;
        match (found.as_ref().and_then(|found| found.label.as_ref()), &self.made) {
            (Some(label), Some(made)) if label.is_empty() => Err(Kind::Busy.error(format!(
                "the {thing} is left alone, because its label is not {}: the reply to `{name}` has none at {}. Correct \
                 that pointer, or give the {thing} its label again",
                made.identity,
                lookup.label.as_deref().unwrap_or_default()
            ))),
            (Some(label), Some(made)) if *label != made.identity => Err(Kind::Busy.error(format!(
                "the {thing} is left alone, because its label is not {}: if it is the one that was made for this name, \
                 give it that label again. Otherwise move it away",
                made.identity
            ))),
            _ => Ok(found),
        }
    }

    /// Whether one of the grant's `lookups` finds its part of the volume.
    pub fn find(&self, name: &str) -> Result<bool> {
        let lookups = &self.runner.templates.lookups;
        let lookup = lookups.get(name);
        let lookup =
            lookup.ok_or_else(|| Kind::Denied.error(unknown("lookup", name, lookups.keys().map(String::as_str))))?;
        Ok(self.find_with(name, &format!("volume's `{name}`"), lookup)?.is_some())
    }

    fn find_with(&self, name: &str, thing: &str, lookup: &Lookup) -> Result<Option<Found>> {
        let Some(values) = self.with_captures(&lookup.placeholders(), self.names.clone())? else { return Ok(None) };
        let found = look_up(&self.runner, name, thing, lookup, &values)?;
        if found.is_none() {
            // Absence counts only in the volume's own pool.
            self.check_pool()?;
        }
        Ok(found)
    }

    /// Adds the captures among `wanted` to `values`. Each is looked up now, since a server may have given an old ID to
    /// something else. `None` if a thing that one belongs to is not there.
    pub fn with_captures(&self, wanted: &BTreeSet<&str>, mut values: Values) -> Result<Option<Values>> {
        for (name, lookup) in self.runner.templates.all_lookups() {
            let own: Vec<&String> = lookup.captures.keys().filter(|key| wanted.contains(&***key)).collect();
            let origins: Vec<&String> =
                lookup.captures.keys().filter(|key| wanted.contains(&*of_origin(key))).collect();
            for (keys, is_origins) in [(own, false), (origins, true)].into_iter().filter(|(keys, _)| !keys.is_empty()) {
                let found = if is_origins {
                    self.of_origin()?.find_with(name, "source", lookup)
                } else {
                    self.find_with(name, "volume", lookup)
                };
                let Some(Found { mut captures, .. }) = found? else { return Ok(None) };
                for key in keys {
                    let lack = || {
                        Kind::Retry.error(format!(
                            "the reply to `{name}` has no {}: correct its `capture`",
                            lookup.captures[key]
                        ))
                    };
                    values.insert(
                        if is_origins { of_origin(key) } else { key.clone() },
                        captures.remove(key).ok_or_else(lack)?,
                    );
                }
            }
        }
        Ok(Some(values))
    }

    fn of_origin(&self) -> Result<Self> {
        let origin = self.names.get("origin").ok_or_else(|| Kind::Failed.error("the volume is no copy"))?;
        Ok(Self { names: [("volume".into(), origin.clone())].into(), ..self.clone() })
    }
}
