//! Runs a template so that any host can tell later that it was begun.
//!
//! A request whose reply was lost, or whose host has died, may still be on its way. Were it to arrive after an undo, a
//! volume would leak; after a new provision, one could be destroyed. So the mark says what has been started, and nothing
//! more is done to the volume until that has ended, or could no longer take effect. No two clocks are compared.

use std::time::{Duration, Instant};

use tracing::info;

use super::answer::Answer;
use super::runner::JobState;
use super::tool::Tool;
use crate::config::templates::{Effect, Step, Template, Values};
use crate::model::error::{Error, Kind, Result};
use crate::model::mark::Started;
use crate::model::reply::Reply;
use crate::system::api::Unanswered;
use crate::volume::Volume;

/// One run of a template, with all its values but for the captures.
pub struct Run<'a> {
    pub name: &'a str,
    pub template: &'a Template,
    pub values: Values,
}

pub fn perform(volume: &mut Volume, tool: &Tool, run: &Run) -> Result<Reply> {
    let Run { name, template, values } = run;
    let is_noted =
        template.effect != Effect::Read && (tool.runner.templates.is_remote() || !template.cleanup.is_empty());
    if is_noted {
        note_start(volume, tool, name)?;
    }
    let outcome = take_steps(volume, tool, name, template.effect, &template.steps, values);
    let reply = match &outcome {
        Ok(answer) => Ok(answer.as_ref().map(|answer| answer.for_plugin(template)).unwrap_or_default()),
        Err(lost) => Err(lost.error.clone()),
    };
    if is_noted && note_end(volume, tool, &outcome)? {
        let makes_it =
            [Effect::Create, Effect::Restore, Effect::Snapshot].contains(&template.effect) && template.uses("label");
        if makes_it && tool.probe() == Ok(false) {
            volume.update(|mark| mark.started.iter_mut().for_each(|started| started.unseen = true))?;
            return Err(unseen(name));
        }
        clear(volume, tool)?;
    } else if is_noted && Instant::now() < tool.runner.deadline {
        // If that cannot be done now, it comes before the next thing.
        let _ = settle(volume, tool);
    }
    reply
}

/// A mistake in the grant must not pass for absence, or an undo would leak what was made.
fn unseen(template: &str) -> Error {
    Kind::Retry.error(format!(
        "`{template}` succeeded, but the probe does not find what it made: check the template's `job`, and the probe's \
         `list` and `absent`"
    ))
}

/// `None` if there was nothing left to remove.
fn take_steps(
    volume: &mut Volume,
    tool: &Tool,
    name: &str,
    effect: Effect,
    steps: &[Step],
    values: &Values,
) -> Result<Option<Answer>, Unanswered> {
    let mut last = None;
    for step in steps {
        let values = match tool.with_captures(&step.action.placeholders(), values.clone())? {
            Some(values) => values,
            None if effect.removes() => continue,
            None => return Err(Kind::Missing.error(format!("what `{name}` acts on is not there")).into()),
        };
        let answer = tool.runner.perform_step(name, step, &values, |job| {
            volume.update(|mark| mark.started.iter_mut().for_each(|started| started.job = Some(job.clone())))
        });
        if last.insert(answer?).failure.is_some() {
            break;
        }
        if effect != Effect::Read && steps.len() > 1 && step.job.is_some() {
            // That job's end says nothing of the next step.
            volume.update(|mark| mark.started.iter_mut().for_each(|started| started.job = None))?;
        }
    }
    Ok(last)
}

/// The write fails if another host has written since this one read, so two never send at once.
fn note_start(volume: &mut Volume, tool: &Tool, name: &str) -> Result<()> {
    let seconds = tool.runner.deadline.saturating_duration_since(Instant::now()).as_secs() + 1;
    let started = Started {
        template: name.into(),
        id: uuid::Uuid::new_v4().simple().to_string(),
        seconds,
        job: None,
        unseen: false,
    };
    // Should the write's reply be lost, nothing has been sent.
    tool.runner.link.set_quiet_at(&started.id, Some(Instant::now()));
    let id = started.id.clone();
    volume.update(|mark| mark.started = Some(started))?;
    tool.runner.link.set_quiet_at(&id, None);
    Ok(())
}

/// Remembers when the run can take effect no more, and returns whether it succeeded.
fn note_end(volume: &Volume, tool: &Tool, outcome: &Result<Option<Answer>, Unanswered>) -> Result<bool> {
    let (runner, now) = (&tool.runner, Instant::now());
    let settle = runner.templates.settle.unwrap_or_default();
    let has_succeeded =
        outcome.as_ref().is_ok_and(|answer| answer.as_ref().is_none_or(|answer| answer.failure.is_none()));
    let quiet_at = match outcome {
        Err(lost) if lost.is_in_doubt && runner.templates.is_remote() => runner.deadline.max(now) + settle,
        // A tool fails in the same way whether it was refused, or lost its own reply.
        Ok(_) if !has_succeeded && runner.templates.endpoint().is_none() => now + settle,
        Ok(_) | Err(_) => now,
    };
    if let Some(started) = &volume.mark()?.started {
        runner.link.set_quiet_at(&started.id, Some(quiet_at));
    }
    Ok(has_succeeded)
}

fn clear(volume: &mut Volume, tool: &Tool) -> Result<()> {
    let Some(started) = volume.mark()?.started.clone() else { return Ok(()) };
    volume.update(|mark| mark.started = None)?;
    tool.runner.link.set_quiet_at(&started.id, None);
    Ok(())
}

/// Passes once no earlier run can take effect, and what it left has been cleaned up. Until then it is `pending`.
pub fn settle(volume: &mut Volume, tool: &Tool) -> Result<()> {
    let Some(started) = volume.mark()?.started.clone() else { return Ok(()) };
    if started.unseen {
        return if tool.probe()? { clear(volume, tool) } else { Err(unseen(&started.template)) };
    }
    wait_out(tool, &started)?;
    let templates = &tool.runner.templates;
    let cleanup = templates.run.get(&started.template).map(|template| &template.cleanup);
    if let Some(cleanup) = cleanup.filter(|steps| !steps.is_empty()) {
        let name = format!("{}.cleanup", started.template);
        let mut values = tool.names.clone();
        values.insert("bytes".into(), volume.mark()?.request.bytes.next_multiple_of(templates.round_to).into());
        tool.check_ours()?;
        note_start(volume, tool, &started.template)?;
        tool.runner.link.set_quiet_at(&started.id, None);
        let outcome = take_steps(volume, tool, &name, Effect::Destroy, cleanup, &values);
        note_end(volume, tool, &outcome)?;
        let result = outcome.map_err(|lost| lost.error).and_then(|answer| answer.iter().try_for_each(Answer::check));
        let outcome = result.as_ref().map_or_else(|error| error.kind.name(), |()| "ok");
        info!(volume = volume.mark()?.volume, call = "host", command = name, outcome, "audit");
        result.map_err(|error| Kind::Retry.error(error.message))?;
    }
    clear(volume, tool)
}

/// On this node, a tool that still ran would hold the volume's lock.
fn wait_out(tool: &Tool, Started { template, id, seconds, job, .. }: &Started) -> Result<()> {
    let runner = &tool.runner;
    let Some(settle) = runner.templates.settle else { return Ok(()) };
    let longest = Duration::from_secs(*seconds).min(Duration::from_hours(25)) + settle;
    match job.as_ref().map_or(JobState::Absent, |job| runner.job_state(template, job)) {
        JobState::Ended(_) => Ok(()),
        JobState::Running => {
            // Should the server forget it, the wait counts from then.
            runner.link.set_quiet_at(id, None);
            Err(Kind::Pending.error(format!("Waiting for the job of `{template}` to end")))
        }
        JobState::Unknown(cause) => {
            Err(Kind::Retry.error(format!("cannot tell whether the job of `{template}` has ended: {cause}")))
        }
        JobState::Absent if runner.link.quiet_at(id, Instant::now() + longest) <= Instant::now() => Ok(()),
        JobState::Absent => Err(Kind::Pending.error(format!(
            "Waiting up to {} for `{template}`, which was started and may still take effect",
            humantime::format_duration(longest)
        ))),
    }
}
