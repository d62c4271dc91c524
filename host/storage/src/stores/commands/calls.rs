//! Runs the operator's templates for a plugin.

use std::time::Instant;

use super::execution::execute;
use super::storage::{CommandStorage, tool_of};
use super::tool::Tool;
use crate::config::grants::{Effect, Template};
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Copying, Made, Mark};
use crate::model::place::Place;
use crate::parts::{Device, Directory};
use crate::system::ownership::{self, Ownership};
use crate::system::{files, filesystem, mounts};
use crate::volume::Volume;
use crate::{exports, origin};

/// A template, as a plugin has asked for it to be run.
pub struct Command<'a> {
    pub name: &'a str,
    pub effect: Effect,
    pub template: &'a Template,
    pub values: &'a [(String, String)],
    /// The least that the volume is to have.
    pub bytes: u64,
}

impl Command<'_> {
    pub(super) fn fill(&self, by_host: &[(&str, &str)]) -> Result<Vec<String>> {
        let argv = self.template.fill(by_host, self.values);
        argv.map_err(|problem| Kind::Denied.error(format!("command {}: {problem}", self.name)))
    }
}

pub(super) fn tool_until(volume: &Volume, deadline: Instant) -> Result<Tool<'_>> {
    let mut tool = tool_of(volume)?;
    tool.deadline = deadline;
    Ok(tool)
}

/// Fails if the grant no longer leads to where the volume lies.
pub fn check_granted_path(volume: &Volume) -> Result<()> {
    tool_of(volume).map(drop)
}

/// Storage of the volume's name that no `create` of ours began is not the volume's.
pub fn probe(volume: &Volume, deadline: Instant) -> Result<bool> {
    Ok(volume.mark()?.made.is_some() && tool_until(volume, deadline)?.probe()?)
}

/// Returns its stdout.
pub fn run(volume: &mut Volume, command: &Command, deadline: Instant) -> Result<String> {
    let tool = tool_until(volume, deadline)?;
    // No command may reach a device that has since become another's.
    tool.relink()?;
    let bytes = size_for(command, &tool)?;
    let source = if command.template.uses("origin") { Some(origin::mark(volume)?) } else { None };
    if source.as_ref().is_some_and(|source| source.snapshot.is_some()) {
        return Err(Error::misuse("clone a snapshot as if it were a volume"));
    }
    let argv = fill(command, &tool, bytes, source.as_ref())?;
    let has_begun = volume.mark()?.made.is_some();
    match command.effect {
        Effect::Read => {}
        Effect::Snapshot | Effect::Restore | Effect::DestroySnapshot => {
            return Err(Error::misuse("run a snapshot's template on a volume"));
        }
        Effect::Create if !has_begun => begin(volume, deadline)?,
        Effect::Grow if !has_begun => return Err(Kind::Missing.error("the volume has no storage to grow")),
        Effect::Create | Effect::Grow => {
            tool.check_pool()?;
        }
        Effect::Destroy if !has_begun => return Ok(String::new()),
        Effect::Destroy => {
            exports::check_unused(&volume.disk()?, volume.node_lock()?)?;
            tool.check_pool()?;
            if volume.is_to_be_kept()? {
                return Ok(String::new());
            }
            volume.check_only_ours()?;
        }
    }
    let stdout = execute(command.name, argv, Some(volume.node_lock()?), deadline)?.into_stdout()?;
    if command.effect == Effect::Destroy {
        tool_until(volume, deadline)?.relink()?;
    }
    if let Some(source) = source {
        // A deletion is marked before it takes any data.
        origin::mark(volume)?;
        volume.update(|mark| mark.copy = Some(Copying::Done { filesystem: source.filesystem }))?;
    }
    if command.effect == Effect::Grow {
        volume.storage_mut::<CommandStorage>()?.is_limited = true;
    }
    Ok(stdout)
}

/// An earlier expansion may have gone further than the claim now asks.
fn size_for(command: &Command, tool: &Tool) -> Result<u64> {
    let grows_device = tool.grant.makes_device && command.effect == Effect::Grow;
    let has = if grows_device { filesystem::device_size(&tool.path)? } else { None };
    Ok(command.bytes.max(has.unwrap_or(1)).next_multiple_of(tool.grant.round_to))
}

fn fill(command: &Command, tool: &Tool, bytes: u64, source: Option<&Mark>) -> Result<Vec<String>> {
    let bytes = bytes.to_string();
    let mut by_host = vec![("volume", &*tool.entry.volume), ("path", &tool.path), ("bytes", &bytes)];
    by_host.extend(source.map(|source| ("origin", &*source.volume)));
    command.fill(&by_host)
}

/// Stores the intent, unless something lies there already.
pub(super) fn begin(volume: &mut Volume, deadline: Instant) -> Result<()> {
    let tool = tool_until(volume, deadline)?;
    let pool = tool.check_pool()?;
    if tool.probe()? {
        return Err(Kind::Failed.error(format!("{} exists, and is not ours: move it away", tool.path)));
    }
    let place = Place::Made(tool.path);
    volume.update(|mark| {
        mark.place = Some(place);
        mark.made = Some(Made::new(pool));
    })
}

/// The path of what the commands made, once it is at hand.
pub fn locate(volume: &Volume, deadline: Instant) -> Result<String> {
    let tool = tool_until(volume, deadline)?;
    let never_made = || Kind::Missing.error(format!("no command has made {}", tool.path));
    if volume.mark()?.made.is_none() {
        return Err(never_made());
    }
    if tool.is_at_hand()? {
        return Ok(tool.path);
    }
    if tool.grant.activate.is_some() {
        tool.bring_up()?;
        return Ok(tool.path);
    }
    if tool.probe()? {
        Err(Kind::Pending.error(format!("Waiting for {} to appear", tool.path)))
    } else {
        Err(never_made())
    }
}

/// Gives a new directory its owner, and notes which mount it lies on.
pub fn prepare_directory(volume: &mut Volume, path: &str, ownership: Ownership) -> Result<()> {
    let top = files::open_dir(path)?;
    if !volume.mark()?.brings_data() {
        ownership::set(&top, ".", ownership)?;
    }
    let mountpoint = mounts::holding(path)?.path;
    volume.update(|mark| {
        if let Some(made) = &mut mark.made {
            made.mountpoint = Some(mountpoint);
        }
    })
}

pub fn directory_at(volume: &Volume, path: String) -> Result<Directory> {
    let mountpoint = volume.mark()?.made.as_ref().and_then(|made| made.mountpoint.as_ref());
    Ok(if mountpoint == Some(&path) { Directory::Mounted(path) } else { Directory::Plain(path) })
}

pub fn device_at(volume: &mut Volume, path: &str) -> Result<Device> {
    let bytes = filesystem::device_size(path)?.unwrap_or(0);
    volume.storage_mut::<CommandStorage>()?.is_limited = true;
    Ok(Device { disk: volume.disk()?, bytes })
}
