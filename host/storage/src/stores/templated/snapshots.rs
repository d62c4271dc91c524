//! Runs the operator's templates for snapshots, for a plugin or for the host.

use std::time::Instant;

use super::calls::{self, Command, settled_tool};
use crate::config::templates::{Effect, Template, Values};
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::Made;
use crate::model::reply::Reply;
use crate::origin;
use crate::snapshots::Snapshotter;
use crate::volume::Volume;

pub struct TemplateSnapshotter;

impl Snapshotter for TemplateSnapshotter {
    fn take(&self, snapshot: &mut Volume) -> Result<()> {
        run_only(snapshot, Effect::Snapshot)
    }

    fn is_present(&self, snapshot: &mut Volume) -> Result<bool> {
        let deadline = Instant::now() + snapshot.backend.limits.timeout;
        calls::probe(snapshot, deadline)
    }

    fn destroy(&self, snapshot: &mut Volume) -> Result<()> {
        if self.is_present(snapshot)? { run_only(snapshot, Effect::DestroySnapshot) } else { Ok(()) }
    }

    fn restore(&self, volume: &mut Volume) -> Result<()> {
        // Before anything is made, since a restore that stops halfway is undone.
        let mut all = [Effect::Restore, Effect::Grow].into_iter().flat_map(|effect| with_effect(volume, effect));
        all.try_for_each(|(_, template)| wait_for_turn(volume, &template))?;
        run_only(volume, Effect::Restore)?;
        grow_restored(volume)
    }
}

fn with_effect(volume: &Volume, effect: Effect) -> Vec<(String, Template)> {
    let all = volume.backend.grants.templates().into_iter().flat_map(|templates| templates.with_effect(effect));
    all.map(|(name, template)| (name.clone(), template.clone())).collect()
}

/// A plugin that knows nothing of snapshots may take the storage that it finds to have its size already.
fn grow_restored(volume: &mut Volume) -> Result<()> {
    let Ok([(name, template)]) = <[_; 1]>::try_from(with_effect(volume, Effect::Grow)) else { return Ok(()) };
    if template.value_names().next().is_some() || volume.mark()?.request.bytes <= origin::mark(volume)?.request.bytes {
        return Ok(());
    }
    run_for_host(volume, name, template, calls::run_now)
}

/// For a plugin that knows nothing of snapshots.
fn run_only(volume: &mut Volume, effect: Effect) -> Result<()> {
    match <[_; 1]>::try_from(with_effect(volume, effect)) {
        Ok([(name, template)]) => run_for_host(volume, name, template, run_now),
        Err(none) if none.is_empty() => {
            Err(Kind::Denied.error("the backend's grant has no `snapshots` any more: put that back"))
        }
        Err(_) => Err(Kind::Denied.error(format!(
            "the grant has several templates with the effect {}: leave one, or use a plugin that exports `snapshots`",
            effect.name()
        ))),
    }
}

fn wait_for_turn(volume: &Volume, template: &Template) -> Result<()> {
    let is_long = template.timeout.is_some_and(|timeout| timeout > volume.backend.limits.timeout);
    if is_long { volume.wait_for_long_turn() } else { Ok(()) }
}

/// No plugin's deadline bounds this.
fn run_for_host(volume: &mut Volume, name: String, template: Template, run: calls::RunNow) -> Result<()> {
    wait_for_turn(volume, &template)?;
    let deadline = Instant::now() + template.timeout.unwrap_or(volume.backend.limits.timeout);
    let command = Command { name, template, values: Vec::new(), bytes: volume.mark()?.request.bytes };
    volume.effect(&format!("run {}", command.name), |volume| {
        let reply = run(volume, &command, Values::new(), deadline).and_then(Reply::or_error);
        calls::audit(volume, &command.name, &reply)?;
        reply.map(drop)
    })
}

/// `volume` is the snapshot, or for a restore the new volume.
pub fn run(volume: &mut Volume, command: Command, deadline: Instant) -> Result<Reply> {
    calls::run_in_time(volume, command, deadline, run_now)
}

fn run_now(volume: &mut Volume, command: &Command, values: Values, deadline: Instant) -> Result<Reply> {
    volume.fence.check()?;
    let (effect, has_begun) = (command.template.effect, volume.mark()?.made.is_some());
    let tool = settled_tool(volume, deadline)?;
    match effect {
        Effect::Snapshot => {
            let source = origin::mark(volume)?;
            calls::check_source(&tool, &source)?;
            if !has_begun {
                if tool.probe()? {
                    return Err(Kind::Failed.error("a snapshot of this name exists, and is not ours: move it away"));
                }
                let pool = source.made.ok_or_else(|| origin::gone(&source.volume))?.pool;
                volume.update(|mark| mark.made = Some(Made::new(pool)))?;
            }
            // Only now does a deletion of the volume see this snapshot.
            origin::mark(volume)?;
        }
        Effect::Restore => {
            let snapshot = origin::mark(volume)?;
            calls::check_source(&tool, &snapshot)?;
            if !has_begun {
                calls::begin(volume, &tool)?;
            }
        }
        Effect::DestroySnapshot if !has_begun => return Ok(Reply::default()),
        Effect::DestroySnapshot => {}
        Effect::Read | Effect::Create | Effect::Grow | Effect::Withdraw | Effect::Destroy => {
            return Err(Error::misuse("run a volume's template on a snapshot"));
        }
    }
    calls::tool_until(volume, deadline)?.check_ours()?;
    let reply = calls::perform(volume, command, values, command.bytes, deadline)?;
    if effect == Effect::Snapshot {
        // A deletion is marked before it takes any data.
        origin::mark(volume)?;
    }
    Ok(reply)
}
