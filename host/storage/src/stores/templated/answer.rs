//! What a command or a request gave.

use serde_json::Value;

use crate::config::templates::{Matcher, Template, text_of};
use crate::model::error::{Error, Result};
use crate::model::reply::Reply;
use crate::system::credential::Secrets;

const MAX_FIELD_BYTES: usize = 4096;

/// All of it. It may repeat a credential, so it has no `Debug`.
pub struct Answer {
    pub status: i32,
    /// A text, if it is not JSON.
    pub body: Value,
    /// A command's.
    pub stdout: String,
    pub failure: Option<Failure>,
    pub secrets: Secrets,
}

pub struct Failure {
    /// What anyone may be told.
    pub error: Error,
    /// A command's stderr, or a request's body. Empty for a command that was killed.
    pub complaint: String,
    /// What the log may be told.
    pub log_line: Option<String>,
}

impl Answer {
    pub fn fits(&self, test: &Matcher) -> bool {
        test.holds(self.status, &self.body, self.failure.as_ref().map(|failure| &*failure.complaint))
    }

    pub fn holds_secret(&self, text: &str) -> bool {
        self.secrets.hide(text) != text
    }

    /// Fails unless it succeeded, and then logs what it said.
    pub fn check(&self) -> Result<()> {
        let Some(Failure { error, log_line, .. }) = &self.failure else { return Ok(()) };
        if let Some(line) = log_line {
            tracing::warn!("{line}");
        }
        Err(error.clone())
    }

    pub fn for_plugin(&self, template: &Template) -> Reply {
        let pick = |(name, pointer): (&String, &String)| {
            let text = self.secrets.hide(&text_of(self.body.pointer(pointer).filter(|found| !found.is_null())?));
            Some((name.clone(), text[..text.floor_char_boundary(MAX_FIELD_BYTES)].to_string()))
        };
        let is_command = template.steps.iter().all(|step| step.action.program().is_some());
        // A tool may repeat an argument in any encoding, and the operator may have put a key into one.
        let is_shown = self.failure.is_none() || template.shows_output || !is_command;
        let complaint = self.failure.as_ref().filter(|_| is_shown && is_command).map(|failure| &*failure.complaint);
        Reply {
            status: self.status,
            error: self.check().err(),
            fields: template.picks.iter().filter(|_| is_shown).filter_map(pick).collect(),
            stdout: if is_shown { self.secrets.hide(&self.stdout) } else { String::new() },
            stderr: self.secrets.hide(complaint.unwrap_or_default()),
        }
    }
}
