//! Runs the operator's templates for snapshots, for a plugin or for the host.

use std::time::Instant;

use super::calls::{self, Command, tool_until};
use super::execution::execute;
use crate::config::grants::{CommandsGrant, Effect, SnapshotsGrant};
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::{Made, Mark};
use crate::origin;
use crate::snapshots::Snapshotter;
use crate::volume::Volume;

pub struct CommandSnapshotter;

impl Snapshotter for CommandSnapshotter {
    fn take(&self, snapshot: &mut Volume) -> Result<()> {
        run_only(snapshot, Effect::Snapshot)
    }

    fn is_present(&self, snapshot: &mut Volume) -> Result<bool> {
        probe(snapshot, deadline_of(snapshot))
    }

    fn destroy(&self, snapshot: &mut Volume) -> Result<()> {
        if self.is_present(snapshot)? { run_only(snapshot, Effect::DestroySnapshot) } else { Ok(()) }
    }

    fn restore(&self, volume: &mut Volume) -> Result<()> {
        run_only(volume, Effect::Restore)?;
        grow_restored(volume)
    }
}

/// A plugin that knows nothing of snapshots may take the storage that it finds to have its size already.
fn grow_restored(volume: &mut Volume) -> Result<()> {
    let (commands, bytes) = (grant(volume)?.0.clone(), volume.mark()?.request.bytes);
    let [(name, template)] = commands.with_effect(Effect::Grow).collect::<Vec<_>>()[..] else { return Ok(()) };
    if template.takes_values() || bytes <= origin::mark(volume)?.request.bytes {
        return Ok(());
    }
    let command = Command { name, effect: Effect::Grow, template, values: &[], bytes };
    let deadline = deadline_of(volume);
    volume.effect(&format!("run {name}"), |volume| calls::run(volume, &command, deadline).map(drop))
}

fn deadline_of(volume: &Volume) -> Instant {
    Instant::now() + volume.backend.limits.timeout
}

fn grant(volume: &Volume) -> Result<(&CommandsGrant, &SnapshotsGrant)> {
    let commands = volume.backend.grants.commands.as_ref();
    let both = commands.and_then(|commands| Some((commands, commands.snapshots.as_ref()?)));
    both.ok_or_else(|| Kind::Denied.error("the backend's `commands` grant has no `snapshots` any more: put that back"))
}

/// For a plugin that knows nothing of snapshots.
fn run_only(volume: &mut Volume, effect: Effect) -> Result<()> {
    let commands = grant(volume)?.0.clone();
    let [(name, template)] = commands.with_effect(effect).collect::<Vec<_>>()[..] else {
        return Err(Kind::Denied.error(format!(
            "the grant has several templates with the effect {}: leave one, or use a plugin that exports `snapshots`",
            effect.name()
        )));
    };
    let command = Command { name, effect, template, values: &[], bytes: volume.mark()?.request.bytes };
    let deadline = deadline_of(volume);
    volume.effect(&format!("run {name}"), |volume| run(volume, &command, deadline).map(drop))
}

/// `{snapshot}` and `{origin}`
fn names(snapshot: &Mark) -> [(&str, &str); 2] {
    [("snapshot", &snapshot.volume), ("origin", snapshot.request.origin.as_ref().map_or("", |origin| &origin.volume))]
}

/// One of that name that no template of ours began is not the snapshot.
pub fn probe(snapshot: &Volume, deadline: Instant) -> Result<bool> {
    Ok(snapshot.mark()?.made.is_some() && finds_name(snapshot, deadline)?)
}

fn finds_name(snapshot: &Volume, deadline: Instant) -> Result<bool> {
    let (_, grant) = grant(snapshot)?;
    let argv = grant.probe.fill(&names(snapshot.mark()?), &[]).map_err(|problem| Kind::Invalid.error(problem))?;
    if execute("snapshots.probe", argv, Some(snapshot.node_lock()?), deadline)?.finds("snapshot", &grant.absent)? {
        return Ok(true);
    }
    // Absence counts only in the snapshot's own pool.
    tool_until(snapshot, deadline)?.check_pool().map(|_| false)
}

/// `volume` is the snapshot, or for a restore the new volume. Returns the command's stdout.
pub fn run(volume: &mut Volume, command: &Command, deadline: Instant) -> Result<String> {
    volume.fence.check()?;
    let argv = match command.effect {
        Effect::Snapshot => prepare_take(volume, command, deadline)?,
        Effect::Restore => prepare_restore(volume, command, deadline)?,
        Effect::DestroySnapshot if volume.mark()?.made.is_none() => return Ok(String::new()),
        Effect::DestroySnapshot => command.fill(&names(volume.mark()?))?,
        Effect::Read | Effect::Create | Effect::Grow | Effect::Destroy => {
            return Err(Error::misuse("run a volume's template on a snapshot"));
        }
    };
    tool_until(volume, deadline)?.check_pool()?;
    let stdout = execute(command.name, argv, Some(volume.node_lock()?), deadline)?.into_stdout()?;
    if command.effect == Effect::Snapshot {
        // A deletion is marked before it takes any data.
        origin::mark(volume)?;
    }
    Ok(stdout)
}

fn prepare_take(snapshot: &mut Volume, command: &Command, deadline: Instant) -> Result<Vec<String>> {
    let argv = command.fill(&names(snapshot.mark()?))?;
    if snapshot.mark()?.made.is_none() {
        let source = origin::mark(snapshot)?;
        if finds_name(snapshot, deadline)? {
            return Err(Kind::Failed.error("a snapshot of this name exists, and is not ours: move it away"));
        }
        let pool = source.made.ok_or_else(|| origin::gone(&source.volume))?.pool;
        snapshot.update(|mark| mark.made = Some(Made::new(pool)))?;
    }
    // Only now does a deletion of the volume see this snapshot.
    origin::mark(snapshot)?;
    Ok(argv)
}

fn prepare_restore(volume: &mut Volume, command: &Command, deadline: Instant) -> Result<Vec<String>> {
    let (snapshot, tool) = (origin::mark(volume)?, tool_until(volume, deadline)?);
    let bytes = command.bytes.next_multiple_of(tool.grant.round_to).to_string();
    let own = [("volume", &*tool.entry.volume), ("path", &tool.path), ("bytes", &bytes)];
    let argv = command.fill(&[&names(&snapshot)[..], &own].concat())?;
    if volume.mark()?.made.is_none() {
        calls::begin(volume, deadline)?;
    }
    Ok(argv)
}
