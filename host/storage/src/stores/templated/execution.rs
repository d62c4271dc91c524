//! Runs a filled command, and tells of its failure without its arguments.
//!
//! An operator may have put a key into one, and an error goes to the plugin and into the tenant's events. A tool may
//! repeat an argument in any encoding, so none of its own words go there either.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::process::Output;

use rustix::fs::{MemfdFlags, memfd_create};

use super::answer::{Answer, Failure};
use crate::config::templates::{ToolCredential, Values};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::text::clip;
use crate::system::credential::{Keys, Secrets};

/// A word that has so many bytes in a row in common with an argument is taken to repeat it.
const TELLING_BYTES: usize = 4;

/// A credential, as one command gets it. Its files are in memory, and end with this.
#[derive(Default)]
pub struct Handover {
    pub variables: Vec<(String, String)>,
    /// The files' paths, by their placeholders.
    pub paths: Values,
    files: Vec<File>,
}

impl Handover {
    pub fn of(credential: Option<&ToolCredential>, keys: &Keys) -> Result<Self> {
        let mut handover = Self::default();
        let Some(credential) = credential else { return Ok(handover) };
        for (name, key) in &credential.variables {
            handover.variables.push((name.clone(), keys.text(key)?.into()));
        }
        for (placeholder, key) in &credential.files {
            let file = in_memory(keys.bytes(key)?).during("hand the credential over")?;
            let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
            handover.paths.insert(placeholder.clone(), path.into());
            handover.files.push(file);
        }
        Ok(handover)
    }
}

fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("credential", MemfdFlags::CLOEXEC)?);
    // ssh refuses a key that others could read.
    rustix::fs::fchmod(&file, 0o400.into())?;
    file.write_all(bytes).map(|()| file)
}

/// `name` is the template's. A tool that was killed may have got anywhere, so that is no answer.
pub fn answer(name: &str, argv: &[String], output: &Output, secrets: Secrets) -> Result<Answer> {
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let said = secrets.hide(&stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    let cause = system_error_in(&said).map(|cause| format!(" ({cause})")).unwrap_or_default();
    let hint = if said.is_empty() { "" } else { ": the host's log has what it said" };
    let message = format!("command `{name}` ended with {}{cause}{hint}", output.status);
    let Some(status) = output.status.code() else { return Err(Kind::Retry.error(message)) };
    let failure = (status != 0).then(|| {
        let shown = clip(&without_arguments(&said, argv.get(1..).unwrap_or_default()), 500);
        let log_line = (!said.is_empty()).then(|| format!("command `{name}` said: {shown}"));
        Failure { error: Kind::Failed.error(message), complaint: said, log_line }
    });
    let body = serde_json::from_str(&stdout).unwrap_or_else(|_| stdout.trim().into());
    Ok(Answer { status, body, stdout, failure, secrets })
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
