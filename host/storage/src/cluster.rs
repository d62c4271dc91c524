//! What a store that lies elsewhere needs of the cluster. Every call may block.

use std::collections::BTreeMap;

use crate::model::error::{Error, Kind, Result};

pub struct StoredMark {
    pub volume: String,
    pub json: String,
    /// Changes with every write.
    pub version: String,
}

/// Each mark is named by its store's id and its volume.
pub trait Cluster: Send + Sync {
    fn read_mark(&self, store: &str, volume: &str) -> Result<Option<StoredMark>>;

    fn list_marks(&self, store: &str) -> Result<Vec<StoredMark>>;

    /// Returns the new version. `busy` unless the stored one is `version`, or with `None`, unless there is none.
    fn write_mark(&self, store: &str, volume: &str, json: String, version: Option<&str>) -> Result<String>;

    /// `busy` if it has another version.
    fn remove_mark(&self, store: &str, volume: &str, version: &str) -> Result<()>;

    /// The values of a Secret in the host's namespace.
    fn secret(&self, name: &str) -> Result<BTreeMap<String, Vec<u8>>>;
}

/// For a command that has no cluster.
pub struct NoCluster;

fn lacking() -> Error {
    Kind::Retry.error("the marks lie in the cluster, which this command does not reach")
}

impl Cluster for NoCluster {
    fn read_mark(&self, _: &str, _: &str) -> Result<Option<StoredMark>> {
        Err(lacking())
    }

    fn list_marks(&self, _: &str) -> Result<Vec<StoredMark>> {
        Err(lacking())
    }

    fn write_mark(&self, _: &str, _: &str, _: String, _: Option<&str>) -> Result<String> {
        Err(lacking())
    }

    fn remove_mark(&self, _: &str, _: &str, _: &str) -> Result<()> {
        Err(lacking())
    }

    fn secret(&self, name: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        Err(Kind::Retry.error(format!(
            "this command has no cluster in which to read Secret {name}: give it the credential as a `file` or a `folder`"
        )))
    }
}
