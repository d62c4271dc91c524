//! What `plugin test` found, for people and for programs.

use serde_json::{Value, json};

use crate::backend::conformance::{Failure, Report, Rule};
use crate::runtime::Transcript;

const INDENT: &str = "           ";

fn failures(report: &Report, rule: Rule) -> impl Iterator<Item = &Failure> {
    report.broken.iter().filter(move |failure| failure.rule == rule)
}

/// For a rule that was not tried, with the reason.
fn verdict(report: &Report, rule: Rule) -> (&'static str, Option<&String>) {
    if failures(report, rule).next().is_some() {
        ("broken", None)
    } else if report.tried.contains(&rule) {
        ("ok", None)
    } else {
        ("not tried", report.skipped.get(&rule))
    }
}

pub fn facts(report: &Report) -> Value {
    let rule = |rule: &Rule| {
        let (verdict, reason) = verdict(report, *rule);
        let failures: Vec<_> = failures(report, *rule).collect();
        json!({ "rule": rule, "text": rule.text(), "verdict": verdict, "reason": reason, "failures": failures })
    };
    let rules: Vec<Value> = report.rules.iter().map(rule).collect();
    json!({ "passed": report.broken.is_empty(), "rules": rules, "left": report.left })
}

pub fn lines(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for rule in &report.rules {
        let (verdict, reason) = verdict(report, *rule);
        let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        lines.push(format!("{:9}  {}{reason}", verdict.replace("broken", "BROKEN"), rule.text()));
        lines.extend(failures(report, *rule).flat_map(failure_lines).map(|line| format!("{INDENT}{line}")));
    }
    if !report.left.is_empty() {
        lines.push(format!("These volumes are left, for you to remove: {}", report.left.join(", ")));
    }
    lines
}

fn failure_lines(Failure { volume_mode, kind, message, cut_after, calls, .. }: &Failure) -> Vec<String> {
    let mut lines = vec![message.clone()];
    if let Some(mode) = volume_mode {
        let kind = kind.map(|kind| format!(" Kind of error: {kind}.")).unwrap_or_default();
        let cut =
            cut_after.map(|calls| format!(" It was first cut short after {calls} host calls.")).unwrap_or_default();
        lines.push(format!("Volume mode: {mode:?}.{kind}{cut}"));
    }
    lines.extend(calls.iter().flat_map(transcript_lines));
    lines
}

pub fn transcript_lines(Transcript { export, host_calls, log, panic, backtrace, error }: &Transcript) -> Vec<String> {
    let ending =
        error.as_ref().map_or("succeeded".into(), |error| format!("ended with {}: {}", error.kind, error.message));
    let mut lines = vec![format!("{export} {ending}")];
    lines.extend(host_calls.iter().map(|made| match &made.error {
        Some(error) => format!("  host call  {} -> {}: {}", made.call, error.kind, error.message),
        None => format!("  host call  {} -> ok", made.call),
    }));
    lines.extend(log.iter().map(|line| format!("  log        {line}")));
    lines.extend(panic.iter().map(|panic| format!("  panic      {panic}")));
    lines.extend(backtrace.iter().map(|function| format!("  in         {function}")));
    lines
}
