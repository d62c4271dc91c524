//! Stands in for the cluster under storage that is elsewhere. Its marks lie in a folder, so that a later test can name
//! what an interrupted one left.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use wharfinger_storage::cluster::{Cluster, NoCluster, StoredMark};
use wharfinger_storage::model::error::{IoResult, Result};

/// The folder is there only while it holds a mark.
pub struct TestMarks(pub PathBuf);

impl TestMarks {
    fn file(&self, store: &str, volume: &str) -> PathBuf {
        self.0.join(format!("{store}.{volume}"))
    }
}

/// No two tests have the same volume, so no version is needed.
impl Cluster for TestMarks {
    fn read_mark(&self, store: &str, volume: &str) -> Result<Option<StoredMark>> {
        let json = fs::read_to_string(self.file(store, volume)).if_found().during("read a mark")?;
        Ok(json.map(|json| StoredMark { volume: volume.into(), json, version: String::new() }))
    }

    fn list_marks(&self, store: &str) -> Result<Vec<StoredMark>> {
        let files = fs::read_dir(&self.0).if_found().during("list the marks")?.into_iter().flatten().flatten();
        let volumes = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_prefix(store)?.strip_prefix('.')?.to_string()));
        volumes.filter_map(|volume| self.read_mark(store, &volume).transpose()).collect()
    }

    fn write_mark(&self, store: &str, volume: &str, json: String, _: Option<&str>) -> Result<String> {
        let written = fs::create_dir_all(&self.0).and_then(|()| fs::write(self.file(store, volume), json));
        written.during(format_args!("write a mark into {}", self.0.display())).map(|()| String::new())
    }

    fn remove_mark(&self, store: &str, volume: &str, _: &str) -> Result<()> {
        fs::remove_file(self.file(store, volume)).during("remove a mark")?;
        let _ = fs::remove_dir(&self.0);
        Ok(())
    }

    fn secret(&self, name: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        NoCluster.secret(name)
    }
}
