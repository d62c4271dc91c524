//! One volume's LV.

use crate::model::error::Result;
use crate::model::mark::Mark;
use crate::model::place::Place;
use crate::parts::{Data, Disk};
use crate::storage::{Saved, Storage};
use crate::system::lock::Lock;
use crate::system::lvm::{LockedLv, Lv};
use crate::volume::Volume;

pub struct LvStorage {
    locked: LockedLv,
    /// Whether the plugin has asked for the LV to be removed.
    pub is_given_up: bool,
}

impl LvStorage {
    pub fn new(locked: LockedLv) -> Self {
        Self { locked, is_given_up: false }
    }
}

pub fn lvm_of(volume: &mut Volume) -> Result<&mut LockedLv> {
    Ok(&mut volume.storage_mut::<LvStorage>()?.locked)
}

pub fn disk_of(lv: &Lv) -> Disk {
    Disk {
        volume: lv.name.clone(),
        identity: lv.identity(),
        path: lv.device.clone(),
        lasting_path: lv.device_by_id.clone(),
        can_discard: lv.pool.is_some(),
    }
}

impl Storage for LvStorage {
    fn load_mark(&self) -> Result<Option<Mark>> {
        self.locked.mark()
    }

    fn save_mark(&mut self, mark: &Mark) -> Result<Saved> {
        if self.locked.find()?.is_none() {
            return Ok(Saved::NotYet);
        }
        self.locked.save(mark)?;
        Ok(Saved::Yes)
    }

    fn store_id(&self) -> Option<&str> {
        None
    }

    fn mark_of(&self, volume: &str) -> Result<Option<Mark>> {
        Ok(self.locked.find_marked(volume)?.map(|(_, mark)| mark))
    }

    fn node_lock(&self) -> Result<&Lock> {
        Ok(&self.locked.lock)
    }

    fn disk(&self, _: &Mark) -> Result<Option<Disk>> {
        Ok(self.locked.find()?.map(disk_of))
    }

    fn is_size_enforced(&self) -> bool {
        true
    }

    fn check_present(&self, _: &Mark, _: &Place) -> Result<()> {
        self.locked.lv().map(drop)
    }

    fn is_occupied(&self, _: &Place) -> Result<bool> {
        Ok(self.locked.is_name_taken())
    }

    fn activate(&mut self) -> Result<()> {
        self.locked.activate().map(drop)
    }

    fn data(&mut self, _: &Mark) -> Result<Data> {
        Ok(Data::Device(self.locked.activate()?.device.clone()))
    }

    fn abandon_growth(&mut self) -> Result<()> {
        self.locked.remove_spare()
    }

    fn check_only_ours(&self, _: Option<&Mark>, is_kept: bool) -> Result<()> {
        if is_kept { Ok(()) } else { self.locked.check_has_no_dependant() }
    }

    fn is_given_up(&self, _: &Mark, _: bool) -> Result<bool> {
        Ok(self.is_given_up)
    }

    fn destroy(&mut self, mark: &Mark, is_kept: bool) -> Result<()> {
        if self.locked.find()?.is_none() {
            return Ok(());
        }
        self.locked.remove_spare()?;
        match is_kept {
            // A PV from a backup would lead pods to it.
            true if mark.has_left() => self.locked.make_read_only(),
            true => Ok(()),
            false => self.locked.remove(),
        }
    }

    /// The mark went with the LV.
    fn forget(&mut self) -> Result<()> {
        Ok(())
    }
}
