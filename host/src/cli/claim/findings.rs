//! What `claim status` has found out, in sentences.

use anyhow::Result;

/// The most hosts, or pods, that are spoken of.
pub const MOST_NAMED: usize = 10;

#[derive(Default)]
pub struct Findings {
    /// What someone must mend.
    pub troubles: Vec<String>,
    pub remarks: Vec<String>,
    unknown: Vec<String>,
}

impl Findings {
    /// What the user may not read is said to be unknown, and the rest is still explained.
    pub fn known<T>(&mut self, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        result.inspect_err(|error| self.unknown.push(format!("Not known: {error}."))).ok()
    }

    /// What must happen before any host acts. It is no fault, but goes before the other remarks.
    pub fn waits_for(&mut self, sentence: String) {
        self.remarks.insert(0, sentence);
    }

    /// Troubles first.
    pub fn sentences(self) -> Vec<String> {
        [self.troubles, self.remarks, self.unknown].concat()
    }
}
