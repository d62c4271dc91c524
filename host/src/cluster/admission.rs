//! Turns a claim and its class into a request that the plugin can honour, or says why not.

use serde::de::DeserializeOwned;
use wharfinger_storage::model::csi::OriginKind;
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::request::{Parameters, Request};
use wharfinger_storage::model::{parameters, size};
use wharfinger_storage::{Cloning, Snapshots};

use super::objects::{Claim, ClaimSpec, Class, DataSource};
use crate::backend::Backend;

pub fn admit(claim: &Claim, class: &Class, backend: &Backend) -> Result<Request> {
    let (plugin, config, features) = (&backend.equipped()?.description, &backend.config, backend.features());
    let (spec, is_csi) = (&claim.spec, features.is_forwarded());
    let refuse = |what: &str| Err(Kind::Unsupported.error(format!("plugin {} {what}", plugin.name)));
    if spec.awaits_import {
        return Err(Kind::Invalid.error(format!(
            "the claim waits for its data: on the node that has it, run `wharfinger import STORAGE --claim {}`",
            claim.id.full_name()
        )));
    }
    if spec.has_selector {
        return refuse("makes new volumes, which no selector can pick: remove the claim's selector");
    }
    if spec.attributes_class.is_some() && !is_csi {
        return refuse("has no volume attributes: remove the claim's volumeAttributesClassName");
    }
    match spec.data_source {
        Some(DataSource::Abroad) => return refuse("copies nothing from another namespace: remove dataSourceRef"),
        Some(DataSource::Copy(OriginKind::Snapshot, _))
            if config.is_csi_driver && features.snapshots != Snapshots::None => {}
        Some(DataSource::Copy(OriginKind::Snapshot, _)) if features.cloning != Cloning::ByDriver => {
            return refuse("cannot restore a snapshot: remove dataSource, or use another class");
        }
        Some(_) if features.cloning == Cloning::Ungranted => {
            return refuse("cannot clone a claim: remove dataSource, or grant it a command that uses {origin}");
        }
        _ => {}
    }
    let mode = offered(plugin, "volume mode", spec.mode.as_deref().unwrap_or("Filesystem"), &plugin.volume_modes)?;
    let access_modes = spec.access_modes.iter().map(|mode| offered(plugin, "access mode", mode, &plugin.access_modes));
    // A driver may have parameters of the same names as the host's.
    let is_drivers = |(name, _): &(String, String)| is_csi && parameters::READ_BY_HOST.contains(&name.as_str());
    let (verbatim, mut given): (Parameters, Parameters) = class.parameters.clone().into_iter().partition(is_drivers);
    given.retain(|name, _| !config.class_match.only_picks(name, plugin));
    let mut resolved = parameters::resolve(plugin, &config.defaults(), &given, &spec.parameters)
        .map_err(|problem| Kind::Invalid.error(problem))?;
    resolved.for_plugin.extend(verbatim);
    let (bytes, limit) = size_range(spec)?;
    Ok(Request {
        claim: claim.id.clone(),
        class: class.name.clone(),
        bytes: limit.filter(|_| resolved.size_from_limits).unwrap_or(bytes),
        limit,
        mode,
        access_modes: access_modes.collect::<Result<_>>()?,
        policy: class.policy,
        mount_options: class.mount_options.clone(),
        topology: class.topology.clone(),
        parameters: resolved.for_plugin,
        origin: None,
    })
}

/// The claim's request and limit, in bytes.
pub fn size_range(spec: &ClaimSpec) -> Result<(u64, Option<u64>)> {
    let parse = |field: &str, text: &str| {
        size::parse(text).map_err(|problem| Kind::Invalid.error(format!("{field}.storage: {problem}")))
    };
    let bytes = parse("requests", &spec.size)?;
    let limit = spec.limit.as_deref().map(|limit| parse("limits", limit)).transpose()?;
    match limit.filter(|limit| *limit < bytes).map(size::format) {
        Some(limit) => {
            Err(Kind::Invalid.error(format!("{} is more than the claim's limit: ask for {limit} or less", spec.size)))
        }
        None => Ok((bytes, limit)),
    }
}

fn offered<T>(plugin: &Description, what: &str, name: &str, modes: &[T]) -> Result<T>
where
    T: DeserializeOwned + PartialEq + std::fmt::Debug,
{
    let mode = serde_json::from_value(name.into()).ok().filter(|mode| modes.contains(mode));
    mode.ok_or_else(|| {
        Kind::Unsupported
            .error(format!("plugin {} has no {what} {name}: use one of {modes:?}, or another class", plugin.name))
    })
}
