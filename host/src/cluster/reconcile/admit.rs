//! Takes on a claim that has been assigned to this host, or passes it on.

use tracing::info;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::request::Request;
use wharfinger_storage::model::text::clip;

use super::assignment::Assignment;
use super::task::Task;
use crate::cluster::admission;
use crate::cluster::objects::Refusal;
use crate::cluster::placement::{self, Chooser};

impl Task<'_> {
    /// `None` if the claim, read live, no longer waits as the cache says that it does.
    pub(super) async fn admit(&self, assignment: Assignment) -> Result<Option<(Assignment, Request)>> {
        self.status.check_able()?;
        let mut request = admission::admit(&assignment.claim, &assignment.class, self.backend)?;
        request.origin = assignment.source.as_ref().map(|source| source.origin());
        // A driver would hand over, by its name, a volume that another host has made and whose PV is gone.
        let arrival = self.context.cache.arrival(&assignment.claim);
        let is_new_to_all = (self.status.csi_state.as_ref())
            .is_none_or(|csi_state| arrival.is_some_and(|time| csi_state.journal.was_ours_at(time)));
        if self.locked.mark().is_none() && is_new_to_all && self.context.cache.is_fresh(&assignment.claim) {
            return Ok(Some((assignment, request)));
        }
        let current = self.context.kube.claim(&assignment.claim.id).await?;
        let current = current.map(|claim| claim.without_aliases(&self.backend.config.class_match));
        let current = current.filter(|claim| claim.is_waiting() && claim.spec == assignment.claim.spec);
        Ok(current.map(|claim| (Assignment { claim: claim.into(), ..assignment }, request)))
    }

    /// Lets another node try a claim that this one has no room or no grant for.
    pub(super) async fn pass_on(
        &self,
        Assignment { claim, class, chooser, .. }: &Assignment,
        error: Error,
    ) -> Result<()> {
        let refusal = Refusal { bytes: claim.spec.bytes(), reason: clip(&error.message, 400) };
        let refuse = || self.state.index.refuse(placement::kind_of(&claim.spec, &class.parameters), refusal);
        match chooser {
            Chooser::Fixed => Err(error),
            Chooser::Scheduler => {
                refuse();
                self.writer()?.reschedule(claim).await.and(Err(error))
            }
            Chooser::Room if !refuse() => Err(error),
            // The claim is placed again, and warned only if no host is left.
            Chooser::Room => {
                info!("passing the claim on: {error}");
                Err(Kind::Pending.error(error.message))
            }
        }
    }
}
