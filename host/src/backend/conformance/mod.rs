//! The rules that a plugin must keep, tried through real capabilities.

mod call_trials;
mod data_trials;
mod flaws;
mod report;
mod rules;
mod test_marks;
mod test_snapshot;
mod test_volume;

use std::time::{Duration, Instant};

use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::request::Request;
use wharfinger_storage::model::text::clip;
use wharfinger_storage::{Access, Reading, Snapshots};

use self::report::Progress;
pub use self::report::{Failure, Report};
pub use self::rules::Rule;
pub use self::test_marks::TestMarks;
pub use self::test_volume::CLUSTER;
use self::test_volume::TestVolume;
use crate::backend::loaded::Backend;
use crate::runtime::Tracer;

/// How long a trial may go on without a word.
const QUIET: Duration = Duration::from_secs(5);

/// One version of a plugin, with a request for each volume mode.
pub struct Subject {
    pub backend: Backend,
    pub requests: Vec<Request>,
}

pub struct Test<'a> {
    pub subject: &'a Subject,
    /// With the same config and store.
    pub old: Option<&'a Subject>,
    /// That of the plugins' engine.
    pub tracer: &'a Tracer,
    /// How long a call may stay pending.
    pub patience: Duration,
    /// Tells of progress.
    pub say: &'a dyn Fn(&str),
}

/// A number is that of the host calls after which the plugin is stopped.
#[derive(Clone, Copy)]
enum Trial {
    Whole,
    Nothing,
    Pending,
    Size,
    Reboot,
    Clone,
    Snapshot,
    Resumed(usize),
    Undone(usize),
    Upgraded,
    ResumedByNew(usize),
    UndoneByNew(usize),
}

impl Trial {
    fn cut_after(self) -> Option<usize> {
        use Trial::*;
        match self {
            Resumed(calls) | Undone(calls) | ResumedByNew(calls) | UndoneByNew(calls) => Some(calls),
            Whole | Nothing | Pending | Size | Reboot | Clone | Snapshot | Upgraded => None,
        }
    }
}

/// A test on a store that has its ids.
struct Run<'a> {
    test: &'a Test<'a>,
    ids: Vec<String>,
    report: Report,
}

impl Test<'_> {
    /// Tries each request's whole life, size and data, and the interruptions for the first. An error is the node's fault.
    pub async fn run(&self) -> Result<Report> {
        let Subject { backend, requests } = self.subject;
        let plugin = backend.equipped()?;
        let has_snapshots = backend.features().snapshots == Snapshots::ByTemplates;
        let mut report = Report { rules: Rule::OF_VOLUMES.into(), ..Default::default() };
        report.rules.extend(Rule::OF_SNAPSHOTS.into_iter().filter(|_| has_snapshots));
        report.add_flaws(Rule::Describes, flaws::of(&plugin.description), &[]);
        if !plugin.code.can_expand() {
            let rules = [Rule::Expands, Rule::ExpandRepeats, Rule::ExpandResumes];
            report.skipped.extend(rules.map(|rule| (rule, "it does not export `expansion`".into())));
        }
        if let Some(old) = self.old {
            report.rules.extend(Rule::OF_UPGRADES);
            let flaws = flaws::since(&old.backend.equipped()?.description, &plugin.description);
            report.add_flaws(Rule::TakesOldClasses, flaws, &[]);
        }
        let Some(first) = requests.first() else { return Ok(report) };
        let mut run = Run { test: self, ids: open_store(backend, &mut report).await?, report };

        let flaws = run.report.broken.len();
        run.try_each(self.subject, Trial::Whole).await;
        if run.report.broken.len() > flaws {
            return Ok(run.report);
        }
        self.tracer.take();
        let false_alarms = match plugin.check_parameters(&first.parameters, &backend.config).await {
            Ok(refusals) => refusals
                .iter()
                .map(|found| format!("check-parameters refuses what provision takes: {}", found.message))
                .collect(),
            Err(error) => vec![error.message],
        };
        run.report.add_flaws(Rule::Describes, false_alarms, &self.tracer.take());
        run.try_out(backend, first, Trial::Nothing).await;
        for trial in [Trial::Pending, Trial::Size, Trial::Reboot, Trial::Clone] {
            run.try_each(self.subject, trial).await;
        }
        if has_snapshots {
            run.try_out(backend, first, Trial::Snapshot).await;
        }
        run.try_every_cut(self.subject, [Trial::Resumed, Trial::Undone]).await;
        if let Some(old) = self.old {
            run.try_each(old, Trial::Upgraded).await;
            run.try_every_cut(old, [Trial::ResumedByNew, Trial::UndoneByNew]).await;
        }
        Ok(run.report)
    }

    /// Never ends.
    async fn tell_of_waiting(&self) -> Result<bool> {
        let started = Instant::now();
        loop {
            tokio::time::sleep(QUIET).await;
            let pending = self.tracer.last().filter(|call| call.is_pending());
            let cause = pending.and_then(|call| Some(format!(": {} is pending: {}", call.export, call.error?.message)));
            let seconds = started.elapsed().as_secs();
            (self.say)(&format!("Still at it after {seconds}s{}", clip(&cause.unwrap_or_default(), 512)));
        }
    }
}

/// Returns the store's ids, and notes what earlier tests left there.
async fn open_store(backend: &Backend, report: &mut Report) -> Result<Vec<String>> {
    let store = backend.store()?;
    let health = backend.health().await?;
    health.findings.into_iter().try_for_each(|finding| finding.result)?;
    let ids = match health.ids? {
        ids if ids.is_empty() => vec![store.initialise().await?],
        ids => ids,
    };
    let access = Access { ids: ids.clone(), backend: backend.config.clone(), fence: Fence::always_open() };
    let snapshots = store.snapshot_marks(access.clone()).await?.into_iter();
    report.left.extend(snapshots.filter(|mark| mark.cluster == CLUSTER).map(|mark| mark.volume));
    let volumes = store.marks(access, Reading::Fresh, |mark| mark.cluster == CLUSTER).await?;
    report.left.extend(volumes.into_iter().map(|mark| mark.volume));
    Ok(ids)
}

impl<'a> Run<'a> {
    async fn try_each(&mut self, subject: &'a Subject, trial: Trial) {
        for request in &subject.requests {
            self.try_out(&subject.backend, request, trial).await;
        }
    }

    async fn try_every_cut(&mut self, subject: &'a Subject, trials: [fn(usize) -> Trial; 2]) {
        let Some(request) = subject.requests.first() else { return };
        for trial in trials {
            let mut calls = 1;
            while self.try_out(&subject.backend, request, trial(calls)).await {
                calls += 1;
            }
        }
    }

    /// On a new volume of `backend`'s. Returns whether it passed, and a call was cut short.
    async fn try_out(&mut self, backend: &'a Backend, request: &Request, trial: Trial) -> bool {
        let Test { subject, tracer, patience, say, .. } = *self.test;
        let mut volume = TestVolume::new(backend, &self.ids, request.clone(), patience);
        let (mode, cut_after) = (request.mode, trial.cut_after());
        let report = &mut self.report;
        let mut progress = Progress { report, tracer, say, mode, cut_after, rule: Rule::Provisions, has_failed: false };
        tracer.take();
        let result = tokio::select! {
            result = Box::pin(run_trial(trial, &mut volume, &subject.backend, &mut progress)) => result,
            never = self.test.tell_of_waiting() => never,
        };
        progress.judge(&result);
        if result.is_err() {
            // The version that made it is the one to trust with it.
            volume.hand_to(backend);
            volume.clean_up(progress.report).await;
        }
        result == Ok(true) && !progress.has_failed
    }
}

async fn run_trial<'a>(
    trial: Trial,
    volume: &mut TestVolume<'a>,
    new: &'a Backend,
    progress: &mut Progress<'_>,
) -> Result<bool> {
    let mut was_cut = false;
    match trial {
        Trial::Whole => call_trials::whole(volume, progress).await?,
        Trial::Nothing => {
            progress.at(Rule::DeletesNothing);
            volume.delete().await?;
        }
        Trial::Pending => call_trials::pending(volume, progress).await?,
        Trial::Size => data_trials::real_size(volume, progress).await?,
        Trial::Reboot => data_trials::reboot(volume, progress).await?,
        Trial::Clone => data_trials::clone(volume, progress).await?,
        Trial::Snapshot => data_trials::snapshot(volume, progress).await?,
        Trial::Resumed(calls) => was_cut = call_trials::resumed(volume, calls, progress).await?,
        Trial::Undone(calls) => was_cut = call_trials::undone(volume, calls, progress).await?,
        Trial::Upgraded => call_trials::upgraded(volume, new, progress).await?,
        Trial::ResumedByNew(calls) => was_cut = call_trials::taken_over(volume, new, calls, true, progress).await?,
        Trial::UndoneByNew(calls) => was_cut = call_trials::taken_over(volume, new, calls, false, progress).await?,
    }
    volume.check_no_remains(progress).await?;
    Ok(was_cut)
}
