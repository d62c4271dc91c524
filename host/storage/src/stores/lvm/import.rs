//! Imports an LV.

use std::time::Duration;

use super::storage::lvm_of;
use crate::config::grants::Grants;
use crate::exports;
use crate::import::{Contents, Existing, Importer};
use crate::model::error::Result;
use crate::model::mark::Mark;
use crate::model::place::Place;
use crate::system::lvm::{self, LockedLv, Lv};
use crate::system::{filesystem, fstab};
use crate::volume::Volume;

pub struct LvImporter;

impl Importer for LvImporter {
    fn covers(&self, name: &str, is_share: bool, grants: &Grants) -> Result<Option<Existing>> {
        let Some((group, lv)) = name.strip_prefix("/dev/").unwrap_or(name).split_once('/') else { return Ok(None) };
        let is_granted = grants.lvm.iter().flat_map(|grant| &grant.groups).any(|granted| granted == group);
        Ok((is_granted && !is_share)
            .then(|| Existing { name: format!("{group}/{lv}"), place: Place::Group(group.into()) }))
    }

    fn inspect(&self, volume: &mut Volume, existing: &Existing, name: &str) -> Result<Contents> {
        let lvm = lvm_of(volume)?;
        let lv = find(lvm, existing)?;
        match lvm::mark_of(&lv)? {
            Some(mark) if mark.volume != name || mark.imported.is_none() => {
                return existing.refuse(format!(
                    "is volume {}, of claim {}",
                    mark.volume,
                    mark.request.claim.full_name()
                ));
            }
            None if lv.tags.iter().any(|tag| tag.starts_with("wharfinger.dev/")) => {
                return existing.refuse("is part of another volume");
            }
            Some(_) | None => {}
        }
        if lv.name != name && lvm.is_name_taken() {
            return existing
                .refuse(format!("must take the name of the claim's PV, but an LV {name} exists: rename that"));
        }
        if !lv.is_active {
            lvm.activate_other(&lv)?;
        }
        Ok(Contents { bytes: lv.bytes, format: filesystem::probe(&lv.device, "TYPE")? })
    }

    fn check_idle(&self, volume: &mut Volume, existing: &Existing) -> Result<()> {
        let lvm = lvm_of(volume)?;
        if fstab::names(&spellings(&find(lvm, existing)?)?)? {
            return existing.refuse("has a line in /etc/fstab, which would stop a boot once the LV is gone: remove it");
        }
        // udev opens a device for a moment after each change.
        for _ in 0..5 {
            lvm.refresh()?;
            if !find(lvm, existing)?.is_open {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(400));
        }
        existing.refuse("is in use: unmount it, and take it out of any target")
    }

    fn take(&self, volume: &mut Volume, existing: &Existing, mut mark: Mark) -> Result<()> {
        if volume.stored_mark().is_none() {
            let lvm = lvm_of(volume)?;
            let lv = find(lvm, existing)?;
            mark.store = lvm.group(&lv.group)?.uuid.clone();
            lvm.adopt(&lv, &mark)?;
            volume.note_stored(mark);
        }
        volume.fence.check()
    }

    fn give_back(&self, volume: &mut Volume, existing: &Existing) -> Result<()> {
        if volume.stored_mark().is_some() {
            exports::withdraw_all(volume)?;
        }
        let lvm = lvm_of(volume)?;
        let lv = find(lvm, existing)?;
        lvm.disown(&lv, existing.lv_name().unwrap_or(&lv.name))
    }
}

/// Under the volume's name if it has been renamed, and else under its own.
fn find(lvm: &LockedLv, existing: &Existing) -> Result<Lv> {
    let by_old_name = lvm.named(existing.lv_name().unwrap_or_default()).find(|lv| lv.full_name() == existing.name);
    match lvm.find()?.or(by_old_name) {
        Some(lv) if lv.as_pool.is_some() => existing.refuse("is a thin pool: name a volume in it"),
        Some(lv) => Ok(lv.clone()),
        None => existing.refuse("does not exist: see `lvs`"),
    }
}

/// The ways in which /etc/fstab may name an LV.
fn spellings(lv: &Lv) -> Result<Vec<String>> {
    let mut all = vec![format!("/dev/{}", lv.full_name()), lv.device.clone(), lv.device_by_id.clone()];
    for tag in ["UUID", "LABEL"] {
        all.extend(
            Some(filesystem::probe(&lv.device, tag)?)
                .filter(|value| !value.is_empty())
                .map(|value| format!("{tag}={value}")),
        );
    }
    Ok(all)
}
