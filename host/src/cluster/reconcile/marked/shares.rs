//! Keeps shares out of the directories that PVs name.
//!
//! A root does that by its own records. But a backup that was taken while a volume was made may have its directory and
//! no record of it, and then only its PV knows that the directory is private.

use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::path::SubPath;
use wharfinger_storage::model::place::Place;

use crate::cluster::objects::Recorded;
use crate::cluster::pv_index::PvIndex;
use crate::cluster::reconcile::task::Task;

impl Task<'_> {
    pub(super) fn keep_shares_out_of_volumes(&mut self) -> Result<()> {
        let (pvs, stores) = (self.context.cache.all_pvs.clone(), self.store.ids.clone());
        self.locked.touch(|volume| {
            volume.gate_shares(move |path| check_opens_no_volume(&pvs, &stores, path));
            Ok(())
        })
    }
}

fn check_opens_no_volume(pvs: &PvIndex, stores: &[String], path: &SubPath) -> Result<()> {
    let is_opened = |record: &Recorded| {
        stores.contains(&record.store) && matches!(record.place, Place::Directory(_)) && record.place.overlaps(path)
    };
    match pvs.find(|pv| pv.leads.record.as_ref().is_some_and(is_opened))? {
        Some(pv) => {
            Err(Kind::Failed.error(format!("the path {path} overlaps the directory of PV {pv}: choose another path")))
        }
        None => Ok(()),
    }
}
