//! What a test has found so far, and how it tells of its progress.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::request::VolumeMode;

use super::rules::Rule;
use crate::runtime::{Tracer, Transcript};

#[derive(Default)]
pub struct Report {
    /// Those that apply, in their order.
    pub rules: Vec<Rule>,
    pub tried: BTreeSet<Rule>,
    /// Why a rule cannot be tried here.
    pub skipped: BTreeMap<Rule, String>,
    /// A rule that others rest on ends its trial.
    pub broken: Vec<Failure>,
    /// The volumes that this test, or an earlier one, did not remove.
    pub left: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    #[serde(skip)]
    pub rule: Rule,
    /// These two are `None` for a fault that needs no volume.
    pub volume_mode: Option<VolumeMode>,
    pub kind: Option<&'static str>,
    pub message: String,
    /// After how many host calls the plugin was stopped first.
    pub cut_after: Option<usize>,
    /// The plugin's last calls.
    pub calls: Vec<Transcript>,
}

impl Report {
    pub(super) fn has_kept(&self, rule: Rule) -> bool {
        self.tried.contains(&rule) && self.broken.iter().all(|failure| failure.rule != rule)
    }

    pub(super) fn add_flaws(&mut self, rule: Rule, flaws: Vec<String>, calls: &[Transcript]) {
        self.tried.insert(rule);
        let failure =
            |message| Failure { rule, volume_mode: None, kind: None, message, cut_after: None, calls: calls.into() };
        self.broken.extend(flaws.into_iter().map(failure));
    }
}

/// The rule that one trial has got to.
pub(super) struct Progress<'a> {
    pub report: &'a mut Report,
    pub tracer: &'a Tracer,
    pub say: &'a dyn Fn(&str),
    pub mode: VolumeMode,
    pub cut_after: Option<usize>,
    pub rule: Rule,
    pub has_failed: bool,
}

impl Progress<'_> {
    pub fn at(&mut self, rule: Rule) {
        self.rule = rule;
        if self.report.tried.insert(rule) {
            (self.say)(&format!("Trying: {}", rule.text()));
        }
    }

    pub fn skip(&mut self, rule: Rule, reason: &str) {
        self.report.skipped.insert(rule, reason.into());
    }

    /// Records a trial's first failure. To be called before anything is cleaned up, while the last calls are its cause.
    pub fn judge<T>(&mut self, result: &Result<T>) {
        self.tracer.stage_pending(false);
        let (rule, kind, message, calls) = match (self.tracer.take_mishandled(), result) {
            _ if self.has_failed => return,
            (Some((host_call, call)), _) => {
                let kind = call.error.as_ref().map(|error| error.kind);
                let ending = kind.unwrap_or("success");
                let message = format!(
                    "`{host_call}` was pending, and {} ended with {ending}: return that error as it is, or the host \
                     never does the long work",
                    call.export
                );
                (Rule::PassesPendingOn, kind, message, vec![call])
            }
            (None, Err(error)) => (self.rule, Some(error.kind.name()), error.message.clone(), self.tracer.take()),
            (None, Ok(_)) => return,
        };
        self.has_failed = true;
        self.report.tried.insert(rule);
        let (volume_mode, cut_after) = (Some(self.mode), self.cut_after);
        self.report.broken.push(Failure { rule, volume_mode, kind, message, cut_after, calls });
    }
}

pub(super) fn broken(how: impl Into<String>) -> Error {
    Kind::Failed.error(how)
}
