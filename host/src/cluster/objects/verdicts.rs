//! What a host's plugin makes of its classes' parameters. It rides on the host's Lease, for `class validate`, which
//! has no plugin to ask.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::text::sha256;

use super::lease::Lease;

/// Absent if the plugin checks no values.
const ANNOTATION: &str = "wharfinger.dev/classes";
const MAX_CLASSES: usize = 256;
const MAX_TEXT_BYTES: usize = 16 << 10;
const SEE_THE_LOG: &str = "its plugin refuses a value: see the host's log";

/// Hosts and commands of different releases read each other's, so every field is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdicts {
    /// By [`Self::key`].
    problems: BTreeMap<String, Vec<String>>,
}

impl Verdicts {
    /// A class can be made again under its name, so it is known by its parameters.
    pub fn key(class: &Parameters) -> String {
        sha256(json!(class).to_string())[..16].into()
    }

    pub fn read(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()
    }

    pub fn add_to(&self, lease: &mut Value) {
        lease["metadata"]["annotations"][ANNOTATION] = json!(self).to_string().into();
    }

    /// `None` until the class has been checked.
    pub fn get(&self, key: &str) -> Option<&Vec<String>> {
        self.problems.get(key)
    }

    /// Whether no more classes will be checked.
    pub fn is_full(&self) -> bool {
        self.problems.len() >= MAX_CLASSES
    }

    pub fn insert(&mut self, key: String, problems: Vec<String>) {
        let bytes: usize = self.problems.values().flatten().chain(&problems).map(String::len).sum();
        let fits = problems.is_empty() || bytes <= MAX_TEXT_BYTES;
        self.problems.insert(key, if fits { problems } else { vec![SEE_THE_LOG.into()] });
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.problems.retain(|key, _| is_wanted(key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_stays_small_and_still_tells_good_classes_from_bad() {
        let (mut verdicts, mut count) = (Verdicts::default(), 0);
        while !verdicts.is_full() {
            let problems = vec!["\"".repeat(512); if count % 50 == 0 { 0 } else { 16 }];
            verdicts.insert(format!("{count:016}"), problems);
            count += 1;
        }
        assert!(json!(verdicts).to_string().len() < 64 << 10);
        assert_eq!(verdicts.get(&format!("{:016}", 1)).unwrap().len(), 16);
        assert_eq!(verdicts.get(&format!("{:016}", 249)).unwrap(), &[SEE_THE_LOG]);
        assert_eq!(verdicts.get(&format!("{:016}", 250)).unwrap(), &[""; 0]);
    }
}
