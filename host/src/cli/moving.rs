//! What `claim move`, `claim status` and `node drain` share: their flags, and their words for a move.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::clip;

use super::values::positive_size;
use crate::admin::moving::orders::Standing;
use crate::cluster::api::{KubeApi, list};
use crate::cluster::objects::{Content, Move, Options, Phase, Progress};
use crate::cluster::snapshot_api;

pub const POLL: Duration = Duration::from_millis(500);
/// Where there is no terminal for a bar.
const LINE_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Flags {
    /// Once the first copy is made, evict the pods that use the volume. PodDisruptionBudgets are kept
    #[arg(long)]
    pub evict: bool,
    /// Delete the old copy once the new one is in use. Otherwise it stays, as an orphan
    #[arg(long)]
    delete_source: bool,
    /// The most bytes a second for one volume, such as 50Mi
    #[arg(long, value_name = "SIZE", value_parser = bandwidth)]
    bandwidth: Option<u64>,
}

fn bandwidth(text: &str) -> Result<u64, String> {
    const LEAST: u64 = 100_000;
    let bytes = positive_size(text.trim().trim_end_matches("/s"))?;
    if bytes < LEAST { Err("give at least 100k. It is in bytes a second, such as 50Mi".into()) } else { Ok(bytes) }
}

impl Flags {
    pub fn options(&self) -> Options {
        Options { evict: self.evict, delete_source: self.delete_source, bandwidth: self.bandwidth }
    }
}

/// For a plan.
pub fn course(options: Options, from: &str) -> [String; 2] {
    let pods = match options.evict {
        true => "Its pods are then evicted.",
        false => "It then waits until no pod uses the claim: stop those, or give --evict.",
    };
    let old_copy = match options.delete_source {
        true => format!("The old copy on node {from} is then DELETED."),
        false => format!("The old copy stays on node {from}, as an orphan."),
    };
    [
        format!("A volume is first copied while it is in use. {pods}"),
        format!("While what has changed is copied and both copies are compared, its claim is Lost. {old_copy}"),
    ]
}

#[derive(clap::Args)]
pub struct Timeout {
    /// How long to wait. A move goes on after that [default: for ever]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl Timeout {
    pub fn check(&self, started: Instant) -> Result<()> {
        let Some(timeout) = self.timeout else { return Ok(()) };
        let time = humantime::format_duration(timeout);
        ensure!(
            started.elapsed() < timeout,
            "gave up waiting after {time}. What was ordered goes on: see `wharfinger claim status`"
        );
        Ok(())
    }
}

pub async fn snapshots(kube: &KubeApi, is_wanted: impl Fn(&Content) -> bool) -> Result<Vec<String>> {
    if !snapshot_api::are_installed(kube).await? {
        return Ok(Vec::new());
    }
    let name = |content: Content| (is_wanted(&content) && !content.is_let_go).then(|| content.owner.full_name());
    Ok(list("list the VolumeSnapshotContents", &kube.content_api(), "", |content| name(content.into())).await?)
}

/// For a plan. `None` if there are none.
pub fn fate_of(snapshots: &[String], node: &str) -> Option<String> {
    let named = clip(&snapshots.join(", "), 300);
    (!snapshots.is_empty()).then(|| {
        format!(
            "Snapshots do not move. These stay on node {node}, can be restored while its host runs, and are lost with \
             that node: {named}."
        )
    })
}

fn pace(Progress { done, total, bytes_per_second: rate, .. }: Progress) -> String {
    let amount = format!("{} of {}", size::roughly(done), size::roughly(total));
    match total.saturating_sub(done).checked_div(rate) {
        Some(seconds) => {
            let left = humantime::format_duration(Duration::from_secs(seconds));
            format!("{amount}, {}/s, {left} left", size::roughly(rate))
        }
        None => amount,
    }
}

/// What is happening, without its figures.
fn stage(standing: &Standing) -> String {
    let found = match standing {
        Standing::Still => return "has no order to move".into(),
        Standing::Ordered(order) => return format!("is to move to node {}, and its host has yet to begin", order.to),
        Standing::Recorded(found) => found,
    };
    let Move { from, to, .. } = &**found;
    let stage = match found.phase {
        Phase::Asked | Phase::Copying => format!("is being copied from node {from} to node {to}"),
        Phase::Waiting => format!("has been copied to node {to}, and waits to be switched"),
        Phase::Closing => format!("is being shut on node {from}, to move to node {to}"),
        Phase::Finishing => format!("is shut, and is being compared with its copy on node {to}"),
        Phase::Committed => format!("is getting its PV on node {to}"),
        Phase::Switched => format!("is now on node {to}, and node {from} has yet to see to the old copy"),
        Phase::Done => format!("has moved from node {from} to node {to}"),
        Phase::Reopening | Phase::Aborting => format!("is being put back into use on node {from}"),
        Phase::Aborted if found.failure.is_none() => format!("stays on node {from}, since its move was cancelled"),
        Phase::Aborted => format!("stays on node {from}, since its move to node {to} has failed"),
    };
    let reason = found.note.as_ref().or(found.failure.as_ref());
    reason.map(|reason| format!("{stage}: {}", clip(reason, 900))).unwrap_or(stage)
}

fn progress_of(standing: &Standing) -> Option<Progress> {
    let Standing::Recorded(found) = standing else { return None };
    Some(found.progress)
        .filter(|_| matches!(found.phase, Phase::Copying | Phase::Finishing) && found.progress.total > 0)
}

/// A sentence without its subject.
pub fn describe(standing: &Standing) -> String {
    let stage = stage(standing);
    progress_of(standing).map(|progress| format!("{stage} ({})", pace(progress))).unwrap_or(stage)
}

/// Shows one move on stderr: each new stage on a line, and on a terminal, a bar.
pub struct Display {
    name: String,
    screen: MultiProgress,
    bar: Option<ProgressBar>,
    last: Option<(String, Instant)>,
}

impl Display {
    pub fn new(name: &str, screen: &MultiProgress) -> Self {
        Self { name: name.into(), screen: screen.clone(), bar: None, last: None }
    }

    pub fn show(&mut self, standing: &Standing) -> Result<()> {
        let (stage, progress) = (stage(standing), progress_of(standing));
        let is_due = |(last, time): &(String, Instant)| {
            *last != stage || (progress.is_some() && self.screen.is_hidden() && time.elapsed() > LINE_EVERY)
        };
        if self.last.as_ref().is_none_or(is_due) {
            self.screen.suspend(|| eprintln!("{} {}", self.name, describe(standing)));
            self.last = Some((stage, Instant::now()));
        }
        let Some(progress) = progress else {
            self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
            return Ok(());
        };
        let style = ProgressStyle::with_template("{prefix} [{bar:30}] {wide_msg}")?.progress_chars("=> ");
        let new_bar = || self.screen.add(ProgressBar::no_length().with_style(style).with_prefix(self.name.clone()));
        let bar = self.bar.get_or_insert_with(new_bar);
        bar.set_length(progress.total);
        bar.set_position(progress.done);
        bar.set_message(pace(progress));
        Ok(())
    }
}
