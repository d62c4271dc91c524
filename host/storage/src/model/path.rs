//! A path that stays below a root.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::error::{Error, Kind};
use super::text::clip;

const MAX_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 16;

/// One or more plain names, joined by `/`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SubPath(String);

impl SubPath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it is `other`, or a parent of that.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split('/')
    }

    /// The directories above the last name, outermost first, and that name.
    pub fn split(&self) -> (Vec<&str>, &str) {
        match self.0.rsplit_once('/') {
            Some((parents, leaf)) => (parents.split('/').collect(), leaf),
            None => (Vec::new(), &self.0),
        }
    }

    /// This path below the absolute path `root`.
    pub fn below(&self, root: &str) -> String {
        format!("{}/{self}", root.trim_end_matches('/'))
    }
}

impl TryFrom<String> for SubPath {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        let path = text.strip_suffix('/').unwrap_or(&text);
        let names = || path.split('/');
        let problem = if text.starts_with('/') {
            "is absolute: make it relative to the root".into()
        } else if names().any(str::is_empty) {
            "is empty or has an empty part: name a directory below the root".into()
        } else if path.contains(char::is_control) {
            "holds a control character: remove it".into()
        } else if names().any(|name| name.starts_with('.')) {
            // Besides `.`, `..` and our own folder, this keeps out `.snapshot`, `.snap` and `.zfs`,
            // through which a NAS shows every tenant's data.
            "has a part that starts with a dot: use plain names".into()
        } else if path.len() > MAX_BYTES || names().count() > MAX_DEPTH || names().any(|n| n.len() > MAX_NAME_BYTES) {
            format!("is too long: the most is {MAX_BYTES} bytes in {MAX_DEPTH} parts of {MAX_NAME_BYTES} bytes")
        } else {
            return Ok(Self(path.into()));
        };
        let quoted = clip(&format!("{:?}", &text[..text.floor_char_boundary(200)]), 200);
        Err(Kind::Invalid.error(format!("the path {quoted} {problem}")))
    }
}

impl fmt::Display for SubPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn paths_that_could_leave_the_root_or_reach_our_records_are_refused() {
        let long = "x".repeat(256);
        let deep = "x/".repeat(17);
        for text in ["", ".", "/", "/etc", "..", "a/../b", "a//b", "a\0b", ".wharfinger/id", "a/.snap", &long, &deep] {
            assert_eq!(SubPath::try_from(text.to_string()).unwrap_err().kind, Kind::Invalid, "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn an_accepted_path_lies_strictly_below_the_root(text in "(/|\\.|\\.\\.|a|b|é| |\\x00){0,6}") {
            if let Ok(path) = SubPath::try_from(text) {
                let joined = path.below("/root/");
                let below = Path::new(&joined).strip_prefix("/root").unwrap();
                prop_assert!(below.components().all(|part| matches!(part, Component::Normal(_))));
                prop_assert_eq!(below.components().count(), path.names().count());
                prop_assert!(!joined.contains('\0'));
            }
        }

        #[test]
        fn plain_names_are_accepted_as_they_are(names in prop::collection::vec("[a-z0-9][a-z0-9. -]{0,20}", 1..8)) {
            let path = SubPath::try_from(names.join("/") + "/").unwrap();
            let (mut parts, leaf) = path.split();
            parts.push(leaf);
            prop_assert_eq!(parts, names);
        }
    }
}
