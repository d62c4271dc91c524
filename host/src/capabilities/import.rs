//! Makes storage that exists into a volume, on an operator's order. Nothing here writes to its data.

use std::time::Duration;

use super::volume::Backing;
use super::{Volume, iscsi, nfs};
use crate::config::grants::{Grants, Quota, Shares};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::{Mark, Offer, Place, State};
use crate::model::path::SubPath;
use crate::model::text::is_plain_path;
use crate::system::lvm::{self, Lv};
use crate::system::{exports, filesystem, fstab, lio, mounts, quota, tree, users};

/// Storage that a grant covers.
#[derive(Clone, Debug)]
pub struct Storage {
    /// `group/lv`, or an absolute path.
    pub name: String,
    pub place: Place,
}

pub struct Contents {
    /// An LV's size, or what a directory takes up.
    pub bytes: u64,
    /// What blkid finds on an LV.
    pub format: String,
}

impl Storage {
    /// `None` if the grants do not cover it.
    pub fn new(name: &str, is_share: bool, grants: &Grants) -> Result<Option<Self>> {
        if let Some((group, lv)) = name.strip_prefix("/dev/").unwrap_or(name).split_once('/')
            && grants.lvm.as_ref().is_some_and(|lvm| !is_share && lvm.groups.iter().any(|granted| granted == group))
        {
            return Ok(Some(Self { name: format!("{group}/{lv}"), place: Place::Group(group.into()) }));
        }
        let Some(dirs) = grants.dirs.as_ref().filter(|dirs| !is_share || dirs.shares != Shares::None) else {
            return Ok(None);
        };
        let Ok(below) = std::path::Path::new(name).strip_prefix(&dirs.root) else { return Ok(None) };
        let path = SubPath::try_from(below.components().collect::<std::path::PathBuf>().display().to_string())?;
        Ok(Some(Self {
            name: path.below(&dirs.root),
            place: if is_share { Place::Share(path) } else { Place::Directory(path) },
        }))
    }

    pub fn lv_name(&self) -> Option<&str> {
        self.name.split_once('/').filter(|_| matches!(self.place, Place::Group(_))).map(|(_, lv)| lv)
    }

    fn refuse<T>(&self, problem: impl std::fmt::Display) -> Result<T> {
        Err(Kind::Invalid.error(format!("{} {problem}", self.name)))
    }
}

impl Volume {
    /// Under the volume's name if it has been renamed, and else under its own.
    fn lv_to_import(&mut self, storage: &Storage) -> Result<Lv> {
        let record = self.lvm()?;
        let by_old_name = record.named(storage.lv_name().unwrap_or_default()).find(|lv| lv.full_name() == storage.name);
        match record.find()?.or(by_old_name) {
            Some(lv) if lv.as_pool.is_some() => storage.refuse("is a thin pool: name a volume in it"),
            Some(lv) => Ok(lv.clone()),
            None => storage.refuse("does not exist: see `lvs`"),
        }
    }

    /// Refuses what is another volume's. It activates an LV, and changes nothing else.
    pub fn inspect(&mut self, storage: &Storage, volume: &str) -> Result<Contents> {
        if let Backing::Dir(record) = &self.record {
            record.check_adoptable(&storage.place)?;
            let Place::Directory(path) = &storage.place else {
                return Ok(Contents { bytes: 0, format: String::new() });
            };
            let bytes = tree::size(&record.directory(path)?).during(format_args!("measure {}", storage.name))?;
            return Ok(Contents { bytes, format: String::new() });
        }
        let lv = self.lv_to_import(storage)?;
        match lvm::mark_of(&lv)? {
            Some(mark) if mark.volume != volume || mark.imported.is_none() => {
                return storage.refuse(format!(
                    "is volume {}, of claim {}",
                    mark.volume,
                    mark.request.claim.full_name()
                ));
            }
            None if lv.tags.iter().any(|tag| tag.starts_with("wharfinger.dev/")) => {
                return storage.refuse("is part of another volume");
            }
            _ if lv.name != volume && self.lvm()?.is_name_taken() => {
                return storage
                    .refuse(format!("must take the name of the claim's PV, but an LV {volume} exists: rename that"));
            }
            _ if !lv.is_active => self.lvm()?.activate_other(&lv)?,
            _ => {}
        }
        Ok(Contents { bytes: lv.bytes, format: filesystem::probe(&lv.device, "TYPE")? })
    }

    pub fn check_idle(&mut self, storage: &Storage) -> Result<()> {
        match storage.place {
            Place::Share(_) => return Ok(()),
            Place::Directory(_) => {
                return users::of_directory(&storage.name)?
                    .map_or(Ok(()), |how| storage.refuse(format!("is in use, since {how}: end that")));
            }
            _ => {}
        }
        if fstab::names(&filesystem::spellings(&self.lv_to_import(storage)?)?)? {
            return storage.refuse("has a line in /etc/fstab, which would stop a boot once the LV is gone: remove it");
        }
        // udev opens a device for a moment after each change.
        for _ in 0..5 {
            self.lvm()?.refresh()?;
            if !self.lv_to_import(storage)?.is_open {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(400));
        }
        storage.refuse("is in use: unmount it, and take it out of any target")
    }

    /// Marks the storage as `importing`, unless that has been done.
    pub fn adopt(&mut self, storage: &Storage, mut mark: Mark) -> Result<()> {
        (mark.state, mark.place, mark.imported) =
            (State::Importing, Some(storage.place.clone()), Some(storage.name.clone()));
        let Backing::Dir(record) = &self.record else {
            if self.stored.is_none() {
                let lv = self.lv_to_import(storage)?;
                mark.store.clone_from(&self.lvm()?.group(&lv.group)?.uuid);
                self.lvm()?.adopt(&lv, &mark)?;
                self.stored = Some(mark.clone());
            }
            return self.begin(mark);
        };
        let is_xfs = self.backend.grants.dirs.as_ref().is_some_and(|dirs| dirs.quota == Quota::Xfs);
        if is_xfs && matches!(storage.place, Place::Directory(_)) && is_plain_path(&storage.name) {
            mark.project = Some(quota::unused_project(&record.root.path, &record.lock)?);
        }
        self.begin(mark)?;
        self.update(|_| {})?;
        let record = self.dir()?;
        if matches!(storage.place, Place::Directory(_)) {
            record.adopt(&storage.place)?;
        }
        self.mark()?
            .project
            .map_or(Ok(()), |project| quota::assign(&record.root.path, &storage.name, project, &record.lock))
    }

    /// A share's path is reserved for ever, so only now.
    pub fn finish_import(&mut self, offer: Offer) -> Result<()> {
        if let (Backing::Dir(record), Some(place @ Place::Share(_))) = (&self.record, &self.mark()?.place) {
            record.adopt(place)?;
        }
        self.update(|mark| (mark.state, mark.offer) = (State::Published, Some(offer)))
    }

    /// Ends an unfinished import. The storage is left with its data and its old name, and is not served.
    pub fn disown(&mut self, storage: &Storage) -> Result<()> {
        if self.stored.as_ref().is_some_and(|mark| mark.state != State::Importing) {
            return storage.refuse("has been imported already");
        }
        if let Backing::Dir(record) = &self.record {
            self.mark()?.project.map_or(Ok(()), |project| quota::lift(&record.root.path, project, &record.lock))?;
            record.disown(&storage.place)?;
            return nfs::restore_root(&record.root, &self.backend);
        }
        if let Some(mark) = &self.stored {
            let (disk, lock) = (self.disk()?, self.lock()?);
            lio::remove(&iscsi::iqn(&disk))?;
            exports::remove(&disk.identity, lock)?;
            if let Some(path) = &mark.mount {
                mounts::ensure_unmounted(&disk.path, path, lock)?;
                fstab::remove(path)?;
            }
        }
        let lv = self.lv_to_import(storage)?;
        self.lvm()?.disown(&lv, storage.lv_name().unwrap_or(&lv.name))
    }
}
