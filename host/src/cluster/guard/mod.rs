//! The one check before any storage is destroyed or archived, whether by a reclaim, an undo or a purge.
//!
//! 1. The storage is this host's.
//! 2. An order is current, and comes from the claim that the mark knows.
//! 3. No other PV leads to the storage, and no other content to a snapshot.
//! 4. Nothing that is not ours would go with it.

mod footprint;
mod order;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::{LockedVolume, MarkHome};

pub use self::footprint::Footprint;
pub use self::order::check_current;
pub use self::order::is_ordered_by_contents;
use super::objects::{Node, Pv};
use super::pv_index::{IndexedPv, PvIndex};
use super::verified_store::VerifiedStore;

/// Why storage is to go.
#[derive(Clone, Copy)]
pub enum Reason<'a> {
    /// Its PV is Released, under Delete.
    Order(&'a Pv),
    /// The mark says so: it is `deleting` or `undoing`, or was never published.
    Mark,
    /// An operator has confirmed it.
    Purge,
}

pub struct Guard<'a> {
    pub backend: &'a BackendConfig,
    pub store: &'a VerifiedStore,
    pub node: Arc<Node>,
}

impl Guard<'_> {
    /// `mark` is the locked volume's, or that of its archive. Changes nothing.
    pub async fn check(&self, locked: &mut LockedVolume, mark: &Mark, reason: Reason<'_>, pvs: &PvIndex) -> Result<()> {
        let is_forwarded = self.store.handle.features(&self.backend.grants).is_forwarded();
        // A forwarded volume has no mark but its PV and the journal, which go back in time with the cluster.
        if !is_forwarded {
            self.check_ours(mark)?;
            if let Reason::Order(pv) = reason {
                check_current(mark, pv)?;
            }
        }
        let footprint = self.footprint(mark);
        let is_given_up = |pv: &IndexedPv| match reason {
            Reason::Purge => false,
            Reason::Order(_) if pv.name == mark.volume => true,
            // Its order has been taken, and cannot be withdrawn.
            Reason::Mark if pv.name == mark.volume && mark.state == State::Deleting && pv.is_terminating => {
                !pv.is_bound
            }
            // Of two CSI PVs, neither is the original, so each would wait for the other.
            Reason::Order(_) | Reason::Mark => {
                pv.order_for.as_ref() == Some(&mark.provisioner) && (is_forwarded || pv.name == mark.volume)
            }
        };
        if let Some(other) = pvs.find(|pv| footprint.is_reached_by(pv) && !is_given_up(pv))?
            && (is_forwarded || !matches!(reason, Reason::Mark) || is_in_place(locked, mark).await?)
        {
            return Err(Kind::Retry.error(format!(
                "the data is kept, because the PV {other} names the same volume or leads to its storage. If that PV \
                 is not needed, set it to Retain and delete it. Otherwise do that to this one"
            )));
        }
        // An order is taken all the same, and carried out after the last snapshot.
        if matches!(reason, Reason::Purge) {
            locked.step(|volume| volume.check_not_needed()).await?;
        }
        locked.step(|volume| volume.check_only_ours()).await
    }

    pub fn footprint<'m>(&'m self, mark: &'m Mark) -> Footprint<'m> {
        Footprint::of(mark, &self.backend.grants, self.store.is_node_bound.then_some(&*self.node))
    }

    /// Passes if the mark was made by this backend, in this store and this cluster.
    pub fn check_ours(&self, mark: &Mark) -> Result<()> {
        let mismatch = |what: &str, found: &str, ours: &str| Err(left_alone(what, found, ours));
        if !self.store.ids.contains(&mark.store) {
            return mismatch("store", &mark.store, "another");
        }
        if mark.cluster != self.store.cluster {
            return Err(Kind::Invalid.error(format!(
                "the storage is left alone, because its mark names cluster {}: if this cluster takes that one's \
                 place, run `wharfinger recover` on its node",
                mark.cluster
            )));
        }
        if mark.provisioner != self.backend.provisioner {
            return mismatch("provisioner", &mark.provisioner, &self.backend.provisioner);
        }
        if !self.backend.owns(mark) {
            return mismatch("backend", &mark.backend, &self.backend.name);
        }
        if self.is_another_hosts(mark) {
            return Err(Kind::Invalid.error(format!(
                "storage that node {} marked is left alone: give each node a volume group that no other sees. If \
                 that node's disks are now this one's, run `wharfinger recover` here",
                mark.host
            )));
        }
        Ok(())
    }

    /// Where marks lie in a folder, so do the locks, which keep two nodes apart. Here nothing does.
    pub fn is_another_hosts(&self, mark: &Mark) -> bool {
        let is_on_storage = self.store.handle.features(&self.backend.grants).marks == MarkHome::OnStorage;
        is_on_storage && mark.cluster == self.store.cluster && mark.host != self.node.name
    }
}

pub fn left_alone(what: &str, found: &str, ours: &str) -> Error {
    Kind::Invalid.error(format!(
        "the storage is left alone, because its mark names {what} {found}, and this is {ours}: serve it with the \
         config that made it"
    ))
}

/// Before a directory is moved in and after it is moved out, its path may be another volume's.
async fn is_in_place(locked: &mut LockedVolume, mark: &Mark) -> Result<bool> {
    if mark.path_in_root().is_none() {
        return Ok(true);
    }
    locked
        .step(|volume| match volume.check_present() {
            Ok(()) => Ok(volume.check_given_up().is_err()),
            Err(error) if error.kind == Kind::Missing => Ok(false),
            Err(error) => Err(error),
        })
        .await
}
