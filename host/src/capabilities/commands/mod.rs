//! The `commands` import: the operator's templates, run for this volume.

mod tool;

use cap_std::fs::Dir;
pub(super) use tool::{Tool, pool};

use super::{Call, Device, Directory, Operation, origin};
use crate::config::commands::{CommandsGrant, Effect};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::{Copying, Made, Place};
use crate::model::text::unknown;
use crate::system::ownership::{self, Ownership};
use crate::system::{filesystem, mounts};

fn tool(call: &Call) -> Result<Tool<'_>> {
    call.granted(&call.backend.grants.commands, "commands", CommandsGrant::EXAMPLE)?;
    let mut tool = call.volume.tool()?;
    tool.deadline = call.deadline;
    Ok(tool)
}

/// Storage of the volume's name that no `create` of ours began is not the volume's.
pub fn probe(call: &Call) -> Result<bool> {
    let tool = tool(call)?;
    let is_there = call.mark()?.made.is_some() && tool.probe()?;
    if is_there && call.operation == Operation::Provision && call.mark()?.awaits_copy() {
        // The undo clears the way for another try.
        return Err(Kind::Failed.error("the copy was cut short, and will be made again"));
    }
    Ok(is_there)
}

pub fn run(call: &mut Call, name: &str, values: &[(String, String)]) -> Result<String> {
    let tool = tool(call)?;
    let names = || tool.grant.templates.keys().map(String::as_str);
    let lack = || {
        Kind::Denied.error(format!(
            "{}. Add it under backends.{}.grants.commands.run",
            unknown("command", name, names()),
            call.backend.name
        ))
    };
    let (effect, template) =
        tool.grant.templates.get(name).map(|(effect, template)| (*effect, template)).ok_or_else(lack)?;
    let action = format!("run {name}");
    match (effect, call.operation) {
        (Effect::Read, _) | (Effect::Grow, Operation::Provision) => {}
        (Effect::Create, _) => call.only_in("provision", &action)?,
        (Effect::Grow, _) => call.only_in("expand", &action)?,
        (Effect::Destroy, _) => call.only_in("delete", &action)?,
    }
    // An earlier expansion may have gone further than the claim now asks.
    let has =
        if tool.grant.makes_device && effect == Effect::Grow { filesystem::device_size(&tool.path)? } else { None };
    let bytes = call.size_range()?.0.max(has.unwrap_or(1)).next_multiple_of(tool.grant.round_to).to_string();
    let origin = template.uses("origin").then(|| origin::mark(&call.volume)).transpose()?;
    let by_host = [("volume", &*tool.record.volume), ("path", &tool.path), ("bytes", &bytes)];
    let by_host: Vec<_> =
        by_host.into_iter().chain(origin.as_ref().map(|origin| ("origin", &*origin.volume))).collect();
    let argv = template.fill(&by_host, values);
    let argv = argv.map_err(|problem| Kind::Denied.error(format!("command {name}: {problem}")))?;
    match (effect, call.mark()?.made.is_some()) {
        (Effect::Read, _) => {}
        (Effect::Create, false) => begin(call)?,
        (Effect::Grow, false) => return Err(Kind::Missing.error("the volume has no storage to grow")),
        (Effect::Destroy, false) => return Ok(String::new()),
        (Effect::Destroy, true) => {
            call.volume.disk()?.check_unused(call.volume.lock()?)?;
            tool.check_pool()?;
            if call.volume.is_to_be_kept()? {
                return Ok(String::new());
            }
        }
        (Effect::Create | Effect::Grow, true) => drop(tool.check_pool()?),
    }
    let finished = tool::execute(&argv, Some(call.volume.lock()?), call.deadline)?;
    if let Some(failure) = finished.failure {
        return Err(if finished.code.is_none() { Kind::Retry } else { Kind::Failed }.error(failure));
    }
    if let Some(origin) = origin {
        origin::mark(&call.volume)?;
        call.volume.update(|mark| mark.copy = Some(Copying::Done { filesystem: origin.filesystem }))?;
    }
    call.volume.is_limited |= effect == Effect::Grow;
    Ok(finished.stdout)
}

/// Stores the intent, unless something lies there already.
fn begin(call: &mut Call) -> Result<()> {
    let tool = tool(call)?;
    let (pool, path) = (tool.check_pool()?, tool.path.clone());
    if tool.probe()? {
        return Err(Kind::Failed.error(format!("{path} exists, and is not ours: move it away")));
    }
    let made = Made { pool, identity: uuid::Uuid::new_v4().simple().to_string(), mountpoint: None };
    call.volume.update(|mark| (mark.place, mark.made) = (Some(Place::Made(path)), Some(made)))
}

/// The path of what the commands made.
fn open(call: &Call, is_device: bool) -> Result<String> {
    let tool = tool(call)?;
    if tool.grant.makes_device != is_device {
        let (has, wanted) = if is_device { ("directory", "device") } else { ("device", "directory") };
        return Err(
            Kind::Denied.error(format!("the plugin needs a `{wanted}` in the commands grant, which has a `{has}`"))
        );
    }
    match call.mark()?.made {
        Some(_) if tool.is_at_hand()? => Ok(tool.path),
        Some(_) if tool.grant.activate.is_some() => tool.bring_up().map(|()| tool.path),
        Some(_) if tool.probe()? => Err(Kind::Pending.error(format!("Waiting for {} to appear", tool.path))),
        _ => Err(Kind::Missing.error(format!("no command has made {}", tool.path))),
    }
}

pub fn open_directory(call: &mut Call, ownership: Ownership) -> Result<Directory> {
    let path = open(call, false)?;
    if call.operation == Operation::Provision {
        ownership.check()?;
        let top = Dir::open_ambient_dir(&path, cap_std::ambient_authority()).during(format_args!("open {path}"))?;
        if !call.mark()?.brings_data() {
            ownership::set(&top, ".", ownership)?;
        }
        let mountpoint = mounts::holding(&path)?.path;
        call.volume.update(|mark| mark.made.iter_mut().for_each(|made| made.mountpoint = Some(mountpoint.clone())))?;
    }
    Ok(Directory::Made(path))
}

pub fn open_device(call: &mut Call) -> Result<Device> {
    let bytes = filesystem::device_size(&open(call, true)?)?.unwrap_or(0);
    call.volume.is_limited = true;
    Ok(Device { bytes })
}
