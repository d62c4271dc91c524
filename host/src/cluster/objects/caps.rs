//! How much the host reads of what a tenant writes, and how an object shows that it had more.

use std::collections::BTreeMap;
use std::fmt;

use wharfinger_storage::model::size;

/// A limit on some of a map's entries.
pub struct Cap {
    pub keys: usize,
    /// Of keys and values together.
    pub bytes: usize,
    /// A longer value is replaced by [`TOO_LONG`].
    pub longest: usize,
    /// The key that stands for the entries left out. The API server takes no such key from anyone.
    pub excess: &'static str,
}

pub const TOO_LONG: &str = "\0";
/// Ends a list of names that had more.
pub const MORE: &str = "!more";

pub const OUR_ANNOTATIONS: Cap = Cap { keys: 64, bytes: 16 << 10, longest: usize::MAX, excess: "!ours" };
/// An alias, or the template of a Secret's name, may ask for any of these.
pub const OTHER_ANNOTATIONS: Cap = Cap { keys: 128, bytes: 32 << 10, longest: 4 << 10, excess: "!others" };
/// As the API server sends it, in base64.
pub const SECRET_DATA: Cap = Cap { keys: 256, bytes: 256 << 10, longest: usize::MAX, excess: "!data" };
pub const SNAPSHOT_FINALIZERS: usize = 64;
pub const POD_VOLUMES: usize = 1024;

impl Cap {
    pub fn is_passed<V>(&self, entries: &BTreeMap<String, V>) -> bool {
        entries.contains_key(self.excess)
    }
}

impl fmt::Display for Cap {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "at most {} keys, of {} in all", self.keys, size::format(self.bytes as u64))
    }
}

/// A claim's annotation that is not ours. Fails if the claim may have it, and it was not read.
pub fn other_annotation<'a>(annotations: &'a BTreeMap<String, String>, key: &str) -> Result<Option<&'a str>, String> {
    match annotations.get(key).map(String::as_str) {
        Some(TOO_LONG) => {
            let longest = size::format(OTHER_ANNOTATIONS.longest as u64);
            Err(format!("the claim's annotation {key} is longer than {longest}: shorten it"))
        }
        None if OTHER_ANNOTATIONS.is_passed(annotations) => Err(format!(
            "the claim has too many annotations to look for {key}: leave {OTHER_ANNOTATIONS}, besides Wharfinger's"
        )),
        found => Ok(found),
    }
}
