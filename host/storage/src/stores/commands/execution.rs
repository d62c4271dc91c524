//! Runs a filled template, and tells of its failure without its arguments.
//!
//! An operator may have put a key into one, and an error goes to the plugin and into the tenant's events. A tool may
//! repeat an argument in any encoding, so none of its own words go there either.

use std::collections::HashSet;
use std::io;
use std::process::ExitStatus;
use std::time::Instant;

use tracing::{debug, warn};

use crate::model::error::{Kind, Result};
use crate::model::text::clip;
use crate::system::command;
use crate::system::lock::Lock;

/// A word that has so many bytes in a row in common with an argument is taken to repeat it.
const TELLING_BYTES: usize = 4;

pub struct Execution {
    name: String,
    argv: Vec<String>,
    pub status: ExitStatus,
    pub stdout: String,
    stderr: String,
}

/// `name` is the template's.
pub fn execute(name: &str, argv: Vec<String>, lock: Option<&Lock>, deadline: Instant) -> Result<Execution> {
    debug!("running command `{name}`");
    let output = command::attempt_until(&argv.iter().map(String::as_str).collect::<Vec<_>>(), lock, deadline)?;
    let late = || Kind::Retry.error(format!("command `{name}` was killed at its deadline (limits.timeout)"));
    let output = output.ok_or_else(late)?;
    let stderr = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    let stdout = String::from_utf8_lossy(&output.stdout).into();
    Ok(Execution { name: name.into(), argv, status: output.status, stdout, stderr })
}

impl Execution {
    /// Fails unless it succeeded. A tool that was killed may have got anywhere.
    pub fn into_stdout(self) -> Result<String> {
        let kind = if self.status.code().is_none() { Kind::Retry } else { Kind::Failed };
        self.report_failure().map_or(Ok(self.stdout), |failure| Err(kind.error(failure)))
    }

    /// For a probe, which says `absent` if the `thing` is not there.
    pub fn finds(&self, thing: &str, absent: &str) -> Result<bool> {
        if !self.status.success() && self.complains_of(absent) {
            return Ok(false);
        }
        let unknown = |failure| Kind::Retry.error(format!("cannot tell whether the {thing} is there: {failure}"));
        self.report_failure().map_or(Ok(true), |failure| Err(unknown(failure)))
    }

    fn complains_of(&self, words: &str) -> bool {
        self.status.code().is_some() && self.stderr.contains(words)
    }

    /// What anyone may be told, if it failed. The rest is logged.
    pub fn report_failure(&self) -> Option<String> {
        if self.status.success() {
            return None;
        }
        let Self { name, status, .. } = self;
        let cause = system_error_in(&self.stderr).map(|cause| format!(" ({cause})")).unwrap_or_default();
        if self.stderr.is_empty() {
            return Some(format!("command `{name}` ended with {status}"));
        }
        let arguments = self.argv.get(1..).unwrap_or_default();
        warn!("command `{name}` said: {}", clip(&without_arguments(&self.stderr, arguments), 500));
        Some(format!("command `{name}` ended with {status}{cause}: the host's log has what it said"))
    }
}

/// The longest of the system's own error messages that the text holds.
fn system_error_in(text: &str) -> Option<String> {
    let message =
        |number| Some(io::Error::from_raw_os_error(number).to_string().split_once(" (os error")?.0.to_string());
    (1..=133).filter_map(message).filter(|message| text.contains(message)).max_by_key(String::len)
}

/// Hides each word that repeats an argument or a part of one, in any letter case.
fn without_arguments(text: &str, arguments: &[String]) -> String {
    let arguments: Vec<String> = arguments.iter().map(|argument| argument.to_lowercase()).collect();
    let pieces: HashSet<&[u8]> =
        arguments.iter().flat_map(|argument| argument.as_bytes().windows(TELLING_BYTES)).collect();
    let terms: HashSet<&str> = arguments.iter().flat_map(|argument| terms_of(argument)).collect();
    let repeats = |word: &str| {
        let word = word.to_lowercase();
        word.as_bytes().windows(TELLING_BYTES).any(|piece| pieces.contains(piece))
            || terms_of(&word).any(|term| terms.contains(term))
    };
    text.split(' ').map(|word| if repeats(word) { "***" } else { word }).collect::<Vec<_>>().join(" ")
}

fn terms_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|term| !term.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_is_hidden_whole_in_part_quoted_or_in_capitals() {
        let arguments = ["--key=hunter2hunter2", "-p", "x7", "two words"].map(String::from);
        let said = "tool: bad '--key=hunter2hunter2', HUNTER2... pin=\"x7\" near two words: pool is full";
        assert_eq!(without_arguments(said, &arguments), "tool: bad *** *** *** near *** *** pool is full");
    }

    #[test]
    fn only_the_systems_own_words_are_passed_on() {
        assert_eq!(system_error_in("x: key: No such device or address").unwrap(), "No such device or address");
        assert_eq!(system_error_in("bad key"), None);
    }
}
