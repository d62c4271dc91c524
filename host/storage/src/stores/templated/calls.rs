//! Runs the operator's templates on a volume.

use std::time::Instant;

use super::node_path::NodePath;
use super::node_storage::NodeStorage;
use super::remote_storage::RemoteStorage;
use super::started::{self, Run};
use super::tool::Tool;
use super::work::Work;
use crate::config::templates::{Effect, Template, Values};
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Copying, Made, Mark};
use crate::model::place::Place;
use crate::model::reply::Reply;
use crate::model::source::Source;
use crate::system::filesystem;
use crate::volume::Volume;
use crate::{exports, origin};

/// A template, as a plugin has asked for it to be run.
#[derive(Clone)]
pub struct Command {
    pub name: String,
    pub template: Template,
    pub values: Vec<(String, String)>,
    /// The least that the volume is to have.
    pub bytes: u64,
}

/// Runs a command by a deadline, with the plugin's values once they have passed their rules.
pub(super) type RunNow = fn(&mut Volume, &Command, Values, Instant) -> Result<Reply>;

fn work_of(volume: &Volume) -> Result<&Work> {
    volume
        .storage::<NodeStorage>()
        .map(|storage| &storage.work)
        .or(volume.storage::<RemoteStorage>().map(|storage| &storage.work))
}

fn work_mut(volume: &mut Volume) -> Result<&mut Work> {
    if volume.storage::<NodeStorage>().is_ok() {
        return Ok(&mut volume.storage_mut::<NodeStorage>()?.work);
    }
    Ok(&mut volume.storage_mut::<RemoteStorage>()?.work)
}

pub(super) fn tool_until(volume: &Volume, deadline: Instant) -> Result<Tool> {
    node_path(volume)?;
    let mark = volume.mark()?;
    let mut tool = work_of(volume)?.tool(Some(mark), Some(deadline))?;
    // For a restore and its clean-up, the origin is the volume that the snapshot was taken of.
    if let Some(origin) = mark.request.origin.as_ref().filter(|_| mark.is_restore() && mark.awaits_copy()) {
        let taken_of = volume.mark_of(&origin.volume)?.and_then(|snapshot| snapshot.request.origin);
        tool.names.insert("snapshot".into(), origin.volume.clone().into());
        tool.names.extend(taken_of.map(|taken_of| ("origin".into(), taken_of.volume.into())));
    }
    Ok(tool)
}

/// For a volume on which no earlier template can take effect any more.
pub(super) fn settled_tool(volume: &mut Volume, deadline: Instant) -> Result<Tool> {
    let tool = tool_until(volume, deadline)?;
    started::settle(volume, &tool)?;
    Ok(tool)
}

/// `None` for storage that is elsewhere.
pub(super) fn node_path(volume: &Volume) -> Result<Option<NodePath<'_>>> {
    let mark = volume.mark()?;
    volume.backend.grants.commands.as_ref().map(|grant| NodePath::new(grant, &mark.volume, Some(mark))).transpose()
}

/// For a volume or a snapshot. One of its name that no template of ours began is not it.
pub fn probe(volume: &mut Volume, deadline: Instant) -> Result<bool> {
    node_path(volume)?;
    Ok(volume.mark()?.made.is_some() && settled_tool(volume, deadline)?.probe()?)
}

/// Whether one of the grant's `lookups` finds its part of the volume.
pub fn find(volume: &mut Volume, lookup: &str, deadline: Instant) -> Result<bool> {
    Ok(volume.mark()?.made.is_some() && settled_tool(volume, deadline)?.find(lookup)?)
}

pub fn run(volume: &mut Volume, command: Command, deadline: Instant) -> Result<Reply> {
    run_in_time(volume, command, deadline, run_now)
}

/// A template that may take longer than the call has left is `pending`, and becomes a long job.
pub(super) fn run_in_time(volume: &mut Volume, command: Command, deadline: Instant, run_now: RunNow) -> Result<Reply> {
    let noun = volume.backend.grants.templates().map_or("command", |templates| templates.noun());
    let values = command.template.admit(&command.values);
    let values = values.map_err(|problem| Kind::Denied.error(format!("{noun} {}: {problem}", command.name)))?;
    let Some(timeout) = command.template.timeout else { return run_now(volume, &command, values, deadline) };
    let finished = work_of(volume)?.finished.iter().find(|(name, given, _)| *name == command.name && *given == values);
    if let Some((.., reply)) = finished {
        return Ok(reply.clone());
    }
    if Instant::now() + timeout <= deadline {
        return run_now(volume, &command, values, Instant::now() + timeout);
    }
    let pending = Kind::Pending.error(format!("Running `{}`", command.name));
    volume.ask_for_long_job(move |volume| {
        volume.effect(&format!("run {}", command.name), |volume| {
            let reply = run_now(volume, &command, values.clone(), Instant::now() + timeout).and_then(Reply::or_error);
            audit(volume, &command.name, &reply)?;
            work_mut(volume)?.finished.push((command.name.clone(), values, reply?));
            Ok(())
        })
    });
    Err(pending)
}

/// For a template that runs outside a plugin's call.
pub(super) fn audit(volume: &Volume, command: &str, result: &Result<Reply>) -> Result<()> {
    let outcome = result.as_ref().map_or_else(|error| error.kind.name(), |_| "ok");
    tracing::info!(volume = volume.mark()?.volume, call = "host", command, outcome, "audit");
    Ok(())
}

pub(super) fn run_now(volume: &mut Volume, command: &Command, given: Values, deadline: Instant) -> Result<Reply> {
    let (effect, has_begun) = (command.template.effect, volume.mark()?.made.is_some());
    let tool = settled_tool(volume, deadline)?;
    if let Some(path) = node_path(volume)? {
        // No command may reach a device that has since become another's.
        path.relink(&tool)?;
    }
    let source = if command.template.uses_origin() { Some(origin::mark(volume)?) } else { None };
    if let Some(source) = &source {
        if source.snapshot.is_some() {
            return Err(Error::misuse("clone a snapshot as if it were a volume"));
        }
        check_source(&tool, source)?;
    }
    let mut has_bytes = None;
    match effect {
        Effect::Read => {}
        Effect::Snapshot | Effect::Restore | Effect::DestroySnapshot => {
            return Err(Error::misuse("run a snapshot's template on a volume"));
        }
        Effect::Create if !has_begun => begin(volume, &tool)?,
        Effect::Grow if !has_begun => return Err(Kind::Missing.error("the volume has no storage to grow")),
        Effect::Create => drop(tool.check_ours()?),
        Effect::Grow => has_bytes = present_size(volume, &tool)?,
        Effect::Withdraw | Effect::Destroy if !has_begun => return Ok(Reply::default()),
        Effect::Withdraw => drop(tool.check_ours()?),
        Effect::Destroy if !may_destroy(volume, &tool)? => return Ok(Reply::default()),
        Effect::Destroy => {}
    }
    // An earlier expansion may have gone further than the claim now asks.
    let bytes = command.bytes.max(has_bytes.unwrap_or(1));
    let reply = perform(volume, command, given, bytes, deadline)?;
    if reply.error.is_some() {
        return Ok(reply);
    }
    if let Some(path) = node_path(volume)?.filter(|_| effect == Effect::Destroy) {
        path.relink(&tool)?;
    }
    if let Some(source) = source {
        // A deletion is marked before it takes any data.
        origin::mark(volume)?;
        volume.update(|mark| mark.copy = Some(Copying::Done { filesystem: source.filesystem }))?;
    }
    if let (Effect::Grow, Ok(storage)) = (effect, volume.storage_mut::<NodeStorage>()) {
        storage.is_limited = true;
    }
    Ok(reply)
}

/// `values` are the plugin's. No lookup sees them.
pub(super) fn perform(
    volume: &mut Volume,
    command: &Command,
    mut values: Values,
    bytes: u64,
    deadline: Instant,
) -> Result<Reply> {
    let mut tool = tool_until(volume, deadline)?;
    if volume.mark()?.awaits_copy() {
        tool.runner.stop = volume.abandonment();
    }
    for (name, value) in &tool.names {
        values.entry(name.clone()).or_insert_with(|| value.clone());
    }
    values.insert("bytes".into(), bytes.next_multiple_of(tool.runner.templates.round_to).into());
    started::perform(volume, &tool, &Run { name: &command.name, template: &command.template, values })
}

/// `None` for what is no disk, unless the probe tells it.
fn present_size(volume: &Volume, tool: &Tool) -> Result<Option<u64>> {
    let (told, mark) = (tool.check_ours()?, volume.mark()?);
    match node_path(volume)? {
        Some(path) if path.grant.makes_device => filesystem::device_size(&path.path),
        None if matches!(mark.source(), Some(Source::Iscsi(_))) => told.map(Some).ok_or_else(sizeless_disk),
        Some(_) | None => Ok(told),
    }
}

pub(super) fn sizeless_disk() -> Error {
    Kind::Retry.error("the probe tells no size of this disk, which must never shrink: correct the probe's `size`")
}

/// What is copied must be ours too.
pub(super) fn check_source(tool: &Tool, source: &Mark) -> Result<()> {
    if tool.runner.templates.is_remote()
        && !Tool::new(tool.runner.clone(), &source.volume, None, Some(source)).probe()?
    {
        return Err(origin::gone(&source.volume));
    }
    Ok(())
}

/// `false` if the data is to stay.
fn may_destroy(volume: &Volume, tool: &Tool) -> Result<bool> {
    if let Some(disk) = volume.find_disk()? {
        exports::check_unused(&disk, volume.node_lock()?)?;
    }
    tool.check_ours()?;
    if volume.is_to_be_kept()? || volume.is_needed()? {
        return Ok(false);
    }
    volume.check_only_ours().map(|()| true)
}

/// Stores the intent, unless something lies there already.
pub(super) fn begin(volume: &mut Volume, tool: &Tool) -> Result<()> {
    let pool = tool.check_pool()?;
    if volume.storage::<RemoteStorage>().is_ok_and(|storage| !storage.is_of(&pool)) {
        return Err(Kind::Retry.error("another pool is there than at the last health check"));
    }
    let (name, path) = (volume.mark()?.volume.clone(), node_path(volume)?.map(|found| found.path));
    if tool.probe()? {
        return Err(Kind::Failed.error(format!("{} exists, and is not ours: move it away", path.unwrap_or(name))));
    }
    // A share or a target of this name would lead to another's data.
    for lookup in tool.runner.templates.lookups.keys() {
        if tool.find(lookup)? {
            return Err(Kind::Failed.error(format!("the `{lookup}` of {name} exists, and is not ours: remove it")));
        }
    }
    volume.update(|mark| {
        mark.place = Some(path.map_or(Place::Remote(name), Place::Made));
        mark.made = Some(Made::new(pool));
    })
}
