//! The other files that a config names.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use rustix::fs::OFlags;
use serde_json::Value;

use crate::model::size;
use crate::model::text::sha256;

/// Where a host that has entered its node finds the files of its container.
pub const OWN_ROOT: &str = "/proc/self/root";

/// Beside a pulled plugin.
pub(super) const MANIFEST_FILE: &str = "manifest.json";

#[derive(Clone)]
pub struct Files<'a> {
    pub config: &'a Path,
    pub plugins: Arc<[PathBuf]>,
    pub cache: PathBuf,
    /// A folder with files of templates, which comes before the plugins' folders.
    templates: Option<&'a Path>,
    /// Where in that folder they lie.
    subfolder: PathBuf,
    /// The files of templates that have been read, by their paths in such a folder.
    pub read: Rc<RefCell<BTreeMap<PathBuf, PathBuf>>>,
}

impl<'a> Files<'a> {
    pub fn new(config: &'a Path, templates: Option<&'a Path>) -> Self {
        let (cache, subfolder) = Default::default();
        Self { config, plugins: Arc::default(), cache, templates, subfolder, read: Rc::default() }
    }

    /// A pulled plugin's templates come from its own artifact, and from no other plugin's folder.
    pub fn of_pulled(&self, backend: &str, folder: PathBuf) -> Self {
        Self { plugins: [folder].into(), subfolder: backend.into(), ..self.clone() }
    }

    /// A relative path is taken from the config's folder, and an absolute one from the same root as the config.
    pub fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = match path.as_ref().strip_prefix("/") {
            Ok(below) if self.config.starts_with(OWN_ROOT) => Path::new(OWN_ROOT).join(below),
            _ => self.config.with_file_name(path.as_ref()),
        };
        std::path::absolute(&path).unwrap_or(path)
    }

    pub fn beside_plugins(&self, name: &str) -> PathBuf {
        let first = self.templates.map(|folder| folder.join(&self.subfolder));
        match first {
            // Another version's templates must not stand in for those that this one lacks.
            Some(folder) if self.is_of_pulled() && folder.exists() => folder.join(name),
            first => find_in(&Vec::from_iter(first.into_iter().chain(self.plugins.to_vec())), name),
        }
    }

    fn is_of_pulled(&self) -> bool {
        self.subfolder != Path::new("")
    }

    /// Whether a file in the cache is not the one that was pulled. A version's folder is named by its manifest's digest.
    pub fn is_altered(&self, path: &Path, digest: &str) -> bool {
        let Some(folder) =
            path.parent().filter(|folder| self.is_of_pulled() && self.plugins.iter().any(|own| own == folder))
        else {
            return false;
        };
        let manifest = read_capped(&folder.join(MANIFEST_FILE), 1 << 20).unwrap_or_default();
        let layers = serde_json::from_slice::<Value>(&manifest).unwrap_or_default()["layers"].take();
        let has_it = layers.as_array().into_iter().flatten().any(|layer| layer["digest"] == format!("sha256:{digest}"));
        !(has_it && folder.ends_with(sha256(&manifest)))
    }

    pub fn note_read(&self, name: &str, path: &Path) {
        self.read.borrow_mut().insert(self.subfolder.join(name), path.into());
    }
}

/// In the first folder that has it, or else where it is expected.
pub(super) fn find_in(folders: &[PathBuf], name: &str) -> PathBuf {
    let mut files = folders.iter().map(|folder| folder.join(name));
    // A folder that cannot be read must not let another's file of that name stand in.
    let found = files.clone().find(|file| !matches!(file.try_exists(), Ok(false)));
    found.or_else(|| files.next()).unwrap_or_default()
}

/// Reads a regular file, and refuses one of more than `most` bytes without reading it.
pub fn read_capped(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if metadata.len() > most || file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(io::Error::other(format!("it is larger than the limit of {}", size::format(most))));
    }
    Ok(bytes)
}
