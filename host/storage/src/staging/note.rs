//! What this node has staged, in /run, which a boot clears along with the mounts. A note is there before its mount or
//! its login, and until after they have gone.

use std::io;

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::model::csi_handle::CsiHandle;
use crate::model::error::{IoResult, Result};
use crate::model::mark::decode;
use crate::model::source::FsType;
use crate::model::text::sha256;
use crate::system::{files, lock};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    version: u32,
    /// Where it is staged.
    pub path: String,
    pub kind: Staged,
    /// Where it was last published for a pod that must have it alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sole_user: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Staged {
    /// A directory of this node's, or of an NFS server's.
    Directory,
    Device {
        path: String,
        filesystem: Option<FsType>,
    },
    Target {
        iqn: String,
        initiator: String,
        filesystem: Option<FsType>,
    },
}

impl Staged {
    pub fn is_block(&self) -> bool {
        match self {
            Self::Directory => false,
            Self::Device { filesystem, .. } | Self::Target { filesystem, .. } => filesystem.is_none(),
        }
    }
}

fn folder() -> io::Result<Dir> {
    files::ensure_dir(&lock::node_folder()?, "staged", 0o700)
}

fn file(handle: &CsiHandle) -> String {
    format!("{}.json", sha256(handle.to_string()))
}

impl Note {
    pub fn new(path: &str, kind: Staged) -> Self {
        Self { version: VERSION, path: path.into(), kind, sole_user: None }
    }

    pub fn load(handle: &CsiHandle) -> Result<Option<Self>> {
        let json = folder().and_then(|folder| folder.read(file(handle))).if_found().during("read what is staged")?;
        json.map(|json| decode(&json, VERSION, &format!("/run/wharfinger/staged/{}", file(handle)))).transpose()
    }

    pub fn save(&self, handle: &CsiHandle) -> Result<()> {
        let write = || files::replace(&folder()?, &file(handle), &serde_json::to_vec(self)?);
        write().during("note what is staged")
    }

    pub fn remove(handle: &CsiHandle) -> Result<()> {
        folder().and_then(|folder| folder.remove_file(file(handle))).if_found().map(drop).during("note what is staged")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_reads_back() {
        let stored = include_bytes!("../../../../tests/fixtures/staged-v1.json");
        let note: Note = decode(stored, VERSION, "it").unwrap();
        assert_eq!(serde_json::json!(note), serde_json::from_slice::<serde_json::Value>(stored).unwrap());
    }
}
