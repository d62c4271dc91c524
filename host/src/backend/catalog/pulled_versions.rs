//! A backend's folder of pulled plugins: one folder for each version, and a link to the one in use.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use wharfinger_storage::config::Pull;
use wharfinger_storage::model::error::{IoResult, Kind, Result};

use crate::registry::{Pulled, artifact};
use crate::runtime::private_folder;

const DRAFT_PREFIX: &str = "draft-";
/// A younger draft may be that of another host on this node.
const DRAFT_LIFE: Duration = Duration::from_hours(1);

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The digest of the version in use, unless its files have been damaged.
pub fn intact_current(pull: &Pull) -> Option<String> {
    let folder = pull.current()?;
    artifact::check_whole(&folder, &name_of(&folder)).ok().map(|_| name_of(&folder))
}

/// A version that is being pulled. It is removed when it is dropped.
pub struct Draft {
    /// Named as the backend, in a folder of its own, which is where a config looks for the backend's templates.
    pub folder: PathBuf,
    _parent: TempDir,
}

impl Draft {
    pub fn new(pull: &Pull, backend: &str) -> Result<Self> {
        let make = || {
            private_folder(pull.home.ancestors().nth(2).unwrap_or(&pull.home), Pull::FOLDER)?;
            fs::create_dir_all(&pull.home)?;
            remove_from(&pull.home, |path| {
                let age = fs::symlink_metadata(path)
                    .and_then(|found| found.modified())
                    .ok()
                    .and_then(|time| time.elapsed().ok());
                name_of(path).starts_with(DRAFT_PREFIX) && age.is_some_and(|age| age > DRAFT_LIFE)
            });
            let parent = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(&pull.home)?;
            let folder = parent.path().join(backend);
            fs::create_dir(&folder)?;
            io::Result::Ok(Self { folder, _parent: parent })
        };
        let home = pull.home.display();
        make().map_err(|error| {
            Kind::Retry.error(format!("cannot keep a pulled plugin in {home}: {error}. Set runtime.cache"))
        })
    }

    /// After a crash, the link leads to this version or to the one before it, and either is whole.
    pub fn put_to_use(self, pull: &Pull, pulled: &Pulled) -> Result<()> {
        let (folder, before) = (pull.home.join(&pulled.digest), pull.current());
        if artifact::check_whole(&folder, &pulled.digest).is_err() {
            let settle = || {
                fs::remove_dir_all(&folder).if_found()?;
                fs::rename(&self.folder, &folder)?;
                File::open(&pull.home)?.sync_all()
            };
            settle().during(format_args!("keep the pulled plugin in {}", folder.display()))?;
        }
        link(pull, pulled)?;
        // The version before stays, since the config in force reads its templates until it is read again.
        let kept: Vec<PathBuf> = pull.links(&pulled.signers).into_iter().chain([folder]).chain(before).collect();
        remove_from(&pull.home, |path| !kept.contains(&path.into()) && !name_of(path).starts_with(DRAFT_PREFIX));
        Ok(())
    }
}

/// Has the link of each of its signers lead to a version.
pub fn link(pull: &Pull, Pulled { digest, signers, .. }: &Pulled) -> Result<()> {
    let set = |link: PathBuf| {
        if fs::read_link(&link).is_ok_and(|target| target == Path::new(digest)) {
            return Ok(());
        }
        let make = |draft: &Path| std::os::unix::fs::symlink(digest, draft);
        tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(&pull.home, make)?.persist(link)?;
        File::open(&pull.home)?.sync_all()
    };
    pull.links(signers).into_iter().try_for_each(set).during(format_args!("link the plugin in {}", pull.home.display()))
}

/// What cannot be removed now is tried again with the next version.
fn remove_from(folder: &Path, is_stale: impl Fn(&Path) -> bool) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| is_stale(path)) {
        let _ = fs::remove_dir_all(path);
    }
}
