//! The `commands` import: the operator's templates, run for this volume.

use wharfinger_storage::config::grants::{CommandsGrant, Effect};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::text::unknown;
use wharfinger_storage::stores::commands::calls::{self, Command};
use wharfinger_storage::stores::commands::snapshots;
use wharfinger_storage::system::ownership::Ownership;
use wharfinger_storage::{Device, Directory};

use super::call::{Call, Operation};

fn grant(call: &Call) -> Result<CommandsGrant> {
    let grant = call.granted(&call.backend.grants.commands, "commands", CommandsGrant::EXAMPLE)?;
    calls::check_granted_path(&call.volume)?;
    Ok(grant.clone())
}

pub fn probe(call: &Call) -> Result<bool> {
    grant(call)?;
    if call.operation.is_on_snapshot() {
        return snapshots::probe(&call.volume, call.deadline);
    }
    let is_there = calls::probe(&call.volume, call.deadline)?;
    if is_there && call.operation == Operation::Provision && call.mark()?.awaits_copy() {
        // The undo clears the way for another try.
        return Err(Kind::Failed.error("the copy was cut short, and will be made again"));
    }
    Ok(is_there)
}

pub fn run(call: &mut Call, name: &str, values: &[(String, String)]) -> Result<String> {
    let templates = grant(call)?.templates;
    let Some((effect, template)) = templates.get(name) else {
        let problem = unknown("command", name, templates.keys().map(String::as_str));
        return Err(
            Kind::Denied.error(format!("{problem}. Add it under backends.{}.grants.commands.run", call.backend.name))
        );
    };
    let action = format!("run {name}");
    match effect {
        Effect::Read => call.not_for_snapshots(&action)?,
        Effect::Snapshot => call.only_in(Operation::TakeSnapshot, &action)?,
        Effect::Restore => call.only_in(Operation::RestoreSnapshot, &action)?,
        Effect::DestroySnapshot => call.only_in(Operation::DeleteSnapshot, &action)?,
        Effect::Create => call.only_in(Operation::Provision, &action)?,
        Effect::Grow if call.operation == Operation::Provision => {}
        Effect::Grow => call.only_in(Operation::Expand, &action)?,
        Effect::Destroy => call.only_in(Operation::Delete, &action)?,
    }
    let command = Command { name, effect: *effect, template, values, bytes: call.size.least };
    if call.operation.is_for_snapshots() {
        return snapshots::run(&mut call.volume, &command, call.deadline);
    }
    calls::run(&mut call.volume, &command, call.deadline)
}

pub fn open_directory(call: &mut Call, ownership: Ownership) -> Result<Directory> {
    call.not_for_snapshots("open a directory")?;
    if grant(call)?.makes_device {
        return Err(Kind::Denied.error("the plugin needs a `directory` in the commands grant, which has a `device`"));
    }
    let path = calls::locate(&call.volume, call.deadline)?;
    if call.operation == Operation::Provision {
        ownership.check()?;
        calls::prepare_directory(&mut call.volume, &path, ownership)?;
    }
    calls::directory_at(&call.volume, path)
}

pub fn open_device(call: &mut Call) -> Result<Device> {
    call.not_for_snapshots("open a device")?;
    if !grant(call)?.makes_device {
        return Err(Kind::Denied.error("the plugin needs a `device` in the commands grant, which has a `directory`"));
    }
    let path = calls::locate(&call.volume, call.deadline)?;
    calls::device_at(&mut call.volume, &path)
}
