//! What the imports `commands` and `api` have in common: the operator's templates, run for this volume.

use std::sync::Arc;

use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::config::grants::{CommandsGrant, RemoteGrant};
use wharfinger_storage::config::templates::{Effect, Templates};
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::reply::Reply;
use wharfinger_storage::stores::templated::calls::{self, Command};
use wharfinger_storage::stores::templated::snapshots;

use super::call::{Call, Operation, StoreCall};

/// `grant` is the import's name.
fn of<'a>(backend: &'a BackendConfig, grant: &str) -> Result<&'a Arc<Templates>> {
    let example = if grant == "api" { RemoteGrant::EXAMPLE } else { CommandsGrant::EXAMPLE };
    let templates = backend.grants.templates().filter(|templates| templates.grant() == grant);
    templates.ok_or_else(|| Error::ungranted(&backend.name, grant, example))
}

fn granted(call: &Call, grant: &str) -> Result<Arc<Templates>> {
    call.check_may_act()?;
    of(&call.backend, grant).cloned()
}

pub fn probe(call: &mut Call, grant: &str) -> Result<bool> {
    granted(call, grant)?;
    let is_there = calls::probe(&mut call.volume, call.deadline)?;
    if is_there && call.operation == Operation::Provision && call.mark()?.awaits_copy() {
        // The undo clears the way for another try.
        return Err(Kind::Failed.error("the copy was cut short, and will be made again"));
    }
    Ok(is_there)
}

pub fn find(call: &mut Call, grant: &str, lookup: &str) -> Result<bool> {
    granted(call, grant)?;
    call.not_for_snapshots("look up a part of a volume")?;
    calls::find(&mut call.volume, lookup, call.deadline)
}

/// A template that ran and failed gives a reply.
pub fn attempt(call: &mut Call, grant: &str, name: &str, values: Vec<(String, String)>) -> Result<Reply> {
    let templates = granted(call, grant)?;
    let template = templates.named(name).map_err(|problem| {
        Kind::Denied.error(format!("{problem}. Add it under backends.{}.grants.{grant}.run", call.backend.name))
    })?;
    let action = format!("run {name}");
    match template.effect {
        Effect::Read => call.not_for_snapshots(&action)?,
        Effect::Snapshot => call.only_in(Operation::TakeSnapshot, &action)?,
        Effect::Restore => call.only_in(Operation::RestoreSnapshot, &action)?,
        Effect::DestroySnapshot => call.only_in(Operation::DeleteSnapshot, &action)?,
        Effect::Create => call.only_in(Operation::Provision, &action)?,
        Effect::Grow if call.operation == Operation::Provision => {}
        Effect::Grow => call.only_in(Operation::Expand, &action)?,
        Effect::Withdraw | Effect::Destroy => call.only_in(Operation::Delete, &action)?,
    }
    let command = Command { name: name.into(), template: template.clone(), values, bytes: call.size.least };
    if call.operation.is_for_snapshots() {
        return snapshots::run(&mut call.volume, command, call.deadline);
    }
    calls::run(&mut call.volume, command, call.deadline)
}

/// The same, in a call that has no volume.
pub fn attempt_on_store(call: &mut StoreCall, grant: &str, name: &str, values: &[(String, String)]) -> Result<Reply> {
    of(&call.backend, grant)?;
    call.reader()?.read(name, values)
}
