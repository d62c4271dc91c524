//! What a snapshot's mark has that a volume's lacks. The rest of it is as for a clone that is never served.

use std::time::SystemTime;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

const VERSION: u32 = 1;
/// lvm keeps names that start with `snapshot` for itself.
const PREFIX: &str = "snap-";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    /// The VolumeSnapshotContent that asked for it.
    pub content: String,
    /// That content's VolumeSnapshot.
    pub namespace: String,
    pub name: String,
    /// In nanoseconds since 1970. It holds all that was synced by then. Set once no later write can reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<u64>,
}

impl Snapshot {
    pub fn new(content: &str, namespace: &str, name: &str) -> Self {
        Self { version: VERSION, content: content.into(), namespace: namespace.into(), name: name.into(), cut: None }
    }
}

fn known_version<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    match u32::deserialize(from)? {
        VERSION => Ok(VERSION),
        other => Err(D::Error::custom(format_args!("its snapshot has version {other}"))),
    }
}

pub fn name_for(content_uid: &str) -> String {
    format!("{PREFIX}{content_uid}")
}

pub fn is_name(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|uid| uid.parse::<uuid::Uuid>().is_ok())
}

/// For [`Snapshot::cut`].
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use crate::model::mark::{Mark, decode};

    #[test]
    fn a_later_version_is_not_read() {
        let sample = include_str!("../../../../tests/fixtures/mark-v1-snapshot.json");
        let mut later: serde_json::Value = serde_json::from_str(sample).unwrap();
        later["snapshot"]["version"] = 2.into();
        let error = decode::<Mark>(later.to_string().as_bytes(), Mark::VERSION, "it").unwrap_err();
        assert!(error.message.contains("snapshot has version 2"), "{error}");
    }
}
