//! Imports a directory or a share.

use std::path::{Path, PathBuf};

use super::storage::entry_of;
use crate::config::grants::{Grants, Quota, Shares};
use crate::exports::nfs;
use crate::import::{Contents, Existing, Importer};
use crate::model::error::{IoResult, Result};
use crate::model::mark::Mark;
use crate::model::path::SubPath;
use crate::model::place::Place;
use crate::model::text::is_plain_path;
use crate::system::{quota, tree, users};
use crate::volume::Volume;

pub struct DirImporter;

fn is_share(existing: &Existing) -> bool {
    matches!(existing.place, Place::Share(_))
}

impl Importer for DirImporter {
    fn covers(&self, name: &str, is_share: bool, grants: &Grants) -> Result<Option<Existing>> {
        let Some(dirs) = grants.dirs.as_ref().filter(|dirs| !is_share || dirs.shares != Shares::None) else {
            return Ok(None);
        };
        let Ok(below) = Path::new(name).strip_prefix(&dirs.root) else { return Ok(None) };
        let path = SubPath::try_from(below.components().collect::<PathBuf>().display().to_string())?;
        let name = path.below(&dirs.root);
        Ok(Some(Existing { name, place: if is_share { Place::Share(path) } else { Place::Directory(path) } }))
    }

    fn inspect(&self, volume: &mut Volume, existing: &Existing, _: &str) -> Result<Contents> {
        let entry = entry_of(volume)?;
        entry.check_adoptable(&existing.place)?;
        if is_share(existing) {
            return Ok(Contents::default());
        }
        let usage =
            tree::usage(&entry.directory(existing.place.path()?)?).during(format_args!("measure {}", existing.name))?;
        Ok(Contents { bytes: usage.bytes, format: String::new() })
    }

    fn check_idle(&self, _: &mut Volume, existing: &Existing) -> Result<()> {
        if !is_share(existing)
            && let Some(how) = users::of_directory(&existing.name)?
        {
            return existing.refuse(format!("is in use, since {how}: end that"));
        }
        Ok(())
    }

    fn take(&self, volume: &mut Volume, existing: &Existing, mut mark: Mark) -> Result<()> {
        if volume.backend.grants.quota() == Quota::Xfs && !is_share(existing) && is_plain_path(&existing.name) {
            let entry = entry_of(volume)?;
            mark.project = Some(quota::unused_project(&entry.root.path, &entry.lock)?);
        }
        volume.begin(mark)?;
        volume.update(|_| {})?;
        let entry = entry_of(volume)?;
        if !is_share(existing) {
            entry.adopt(&existing.place)?;
        }
        if let Some(project) = volume.mark()?.project {
            quota::assign(&entry.root.path, &existing.name, project, &entry.lock)?;
        }
        Ok(())
    }

    /// A share's path is reserved for ever.
    fn commit(&self, volume: &mut Volume) -> Result<()> {
        let Some(place @ Place::Share(_)) = &volume.mark()?.place else { return Ok(()) };
        entry_of(volume)?.adopt(place)
    }

    fn give_back(&self, volume: &mut Volume, existing: &Existing) -> Result<()> {
        let entry = entry_of(volume)?;
        if let Some(project) = volume.mark()?.project {
            quota::lift(&entry.root.path, project, &entry.lock)?;
        }
        entry.disown(&existing.place)?;
        nfs::restore_root(&entry.root, &volume.backend)
    }
}
