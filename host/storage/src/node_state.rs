//! What a host keeps on its node, so that it can serve its volumes after a boot with no API server.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::config::read_capped;
use crate::model::chap::Chap;
use crate::model::error::IoResult;
use crate::model::mark;
use crate::model::secret::SecretRef;

pub const VARIABLE: &str = "WHARFINGER_NODE_STATE";
/// Not below /var/lib/wharfinger, which may be a root that tenants name paths in.
const USUAL_FOLDER: &str = "/var/lib/wharfinger-node";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 16 << 10;

/// The cluster whose volumes a backend last served.
#[derive(Serialize, Deserialize)]
struct SavedCluster {
    version: u32,
    cluster: String,
}

#[derive(Serialize, Deserialize)]
struct SavedChap {
    version: u32,
    iqn: String,
    secret: SecretRef,
    chap: [String; 4],
}

impl SavedChap {
    fn chap(&self) -> Option<Chap> {
        Chap::from_parts(self.chap.clone().map(Some))
    }
}

pub fn folder() -> PathBuf {
    std::env::var_os(VARIABLE).map_or(USUAL_FOLDER.into(), PathBuf::from)
}

fn file(kind: &str, name: &str) -> PathBuf {
    folder().join(kind).join(format!("{name}.json"))
}

pub(crate) fn save_cluster(backend: &str, cluster: &str) {
    save(&file("clusters", backend), &SavedCluster { version: VERSION, cluster: cluster.into() });
}

pub(crate) fn cluster(backend: &str) -> Option<String> {
    load::<SavedCluster>(&file("clusters", backend)).map(|saved| saved.cluster)
}

pub(crate) fn save_chap(iqn: &str, secret: &SecretRef, chap: &Chap) {
    let saved = SavedChap { version: VERSION, iqn: iqn.into(), secret: secret.clone(), chap: chap.0.clone() };
    save(&file("targets", iqn), &saved);
}

pub(crate) fn chap(iqn: &str) -> Option<Chap> {
    load::<SavedChap>(&file("targets", iqn))?.chap()
}

/// For want of the Secrets.
pub(crate) fn chaps() -> HashMap<SecretRef, Chap> {
    let entries = std::fs::read_dir(folder().join("targets")).into_iter().flatten().flatten();
    let files = entries.map(|entry| entry.path()).filter(|file| file.extension() == Some("json".as_ref()));
    let entry = |saved: SavedChap| Some((saved.secret.clone(), saved.chap()?));
    files.filter_map(|file| load(&file)).filter_map(entry).collect()
}

pub(crate) fn forget_chap(iqn: &str) {
    remove(&file("targets", iqn));
}

/// Makes the file's folder if need be. Only root may read either.
pub fn write_private(file: &Path, fill: impl FnOnce(&mut std::fs::File) -> io::Result<()>) -> io::Result<()> {
    let folder = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(file)?;
    std::fs::File::open(folder)?.sync_all()
}

/// A node whose own disk is full must still serve, so this only warns. What is out of date does not stay.
fn save(file: &Path, record: &impl Serialize) {
    let json = format!("{}\n", serde_json::json!(record));
    if read_capped(file, MAX_BYTES).is_ok_and(|old| old == json.as_bytes()) {
        return;
    }
    if let Err(error) = write_private(file, |draft| draft.write_all(json.as_bytes())) {
        warn!("cannot write {}, so after a boot some volumes will wait for the API server: {error}", file.display());
        remove(file);
    }
}

fn remove(file: &Path) {
    if let Err(error) = std::fs::remove_file(file).if_found() {
        warn!("cannot remove {}: {error}", file.display());
    }
}

fn load<T: DeserializeOwned>(file: &Path) -> Option<T> {
    let json = read_capped(file, MAX_BYTES).if_found().transpose()?;
    let record = json.ok().and_then(|json| mark::decode(&json, VERSION, "it").ok());
    if record.is_none() {
        // The parser's own words may quote a secret.
        warn!("cannot use {}: it will be written again once the API server answers", file.display());
    }
    record
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn fixture(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
    }

    #[test]
    fn the_samples_of_version_1_are_read_whole_and_written_for_root_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (cluster, target) = (folder.path().join("cluster"), folder.path().join("new/target"));
        save(&cluster, &load::<SavedCluster>(&fixture("node-cluster-v1.json")).unwrap());
        save(&target, &load::<SavedChap>(&fixture("node-target-v1.json")).unwrap());
        let read = |file: &Path| serde_json::from_slice::<serde_json::Value>(&std::fs::read(file).unwrap()).unwrap();
        assert_eq!(read(&cluster), read(&fixture("node-cluster-v1.json")));
        assert_eq!(read(&target), read(&fixture("node-target-v1.json")));
        assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_damaged_or_later_record_gives_no_credentials() {
        let sample = std::fs::read_to_string(fixture("node-target-v1.json")).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        for text in
            [&sample[..90], &sample.replace("\"version\": 1", "\"version\": 2"), &sample.replace("made-up-1", "")]
        {
            std::fs::write(&file, text).unwrap();
            assert!(load::<SavedChap>(file.path()).and_then(|saved| saved.chap()).is_none());
        }
    }
}
