//! Whether a PV is as far on as its volume's mark. One that was restored from a backup may not be.

use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::holder::PvVersion;
use wharfinger_storage::model::mark::Mark;

use crate::cluster::objects::{Content, Pv};

/// For a PV that orders the deletion of a published volume.
pub fn check_current(mark: &Mark, pv: &Pv) -> Result<()> {
    let holder = mark.holder();
    let reason = if !pv.claim.as_ref().is_some_and(|claim| mark.is_held_by(claim)) {
        format!("it comes from another claim than the volume's last, {} ({})", mark.last_claim(), holder.claim.uid)
    } else if holder.retained_at.is_some_and(|retained| !is_changed_since(pv, &retained)) {
        "the volume has since been set to Retain".into()
    } else {
        return Ok(());
    };
    Err(Kind::Invalid.error(format!(
        "the data is kept under Retain, because this order to delete it is not current: {reason}. If the cluster or \
         this PV was restored from a backup, run `wharfinger recover` on its node. To destroy the data, delete the PV, \
         and run `wharfinger orphans purge {}`",
        mark.volume
    )))
}

/// To delete a PV changes its version, but gives no new order.
fn is_changed_since(pv: &Pv, retained: &PvVersion) -> bool {
    let number = |version: &str| version.parse::<u128>().ok();
    let is_later = number(&pv.version).zip(number(&retained.resource_version)).is_none_or(|(now, then)| now > then);
    pv.uid == retained.uid && is_later && !pv.is_terminating
}

/// Of all the contents that name a snapshot. It goes with the last of them, and only if one orders that.
pub fn is_ordered_by_contents(contents: &[Content]) -> bool {
    contents.iter().any(Content::orders_deletion) && contents.iter().all(|content| content.is_let_go)
}
