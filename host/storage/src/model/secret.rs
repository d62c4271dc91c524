//! The name of a Kubernetes Secret.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
}

impl SecretRef {
    pub fn for_volume(namespace: &str, volume: &str, suffix: &str) -> Self {
        Self { namespace: namespace.into(), name: format!("chap-{volume}-{suffix}") }
    }

    pub fn is_for(&self, volume: &str) -> bool {
        self.name.rsplit_once('-').is_some_and(|(start, _)| start.strip_prefix("chap-") == Some(volume))
    }
}
