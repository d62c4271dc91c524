//! One look at a volume whose data is on its way to or from this node. docs/architecture.md has the steps.

mod arrive;
mod clones;
mod close;
mod common;
mod depart;
mod fill;

use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::transit::Role;

use crate::cluster::backend_state::BackendStatus;
use crate::cluster::context::Context;
use crate::cluster::moves::records::Records;
use crate::cluster::objects::Phase;
use crate::cluster::reconcile::assignment::Assignment;
use crate::cluster::reconcile::decide::Demand;
use crate::cluster::reconcile::subject::Subject;
use crate::cluster::reconcile::task::Task;

pub struct Followed {
    pub result: Result<()>,
    /// Whether the volume gets the look that any other would, too.
    pub is_free: bool,
}

/// Whether anything but its mark says that the volume is in transit.
pub fn is_due(context: &Context, status: &BackendStatus, volume: &str, subject: &Subject) -> bool {
    let backend = &status.backend.config;
    matches!(subject, Subject::Pv(pv, _) if pv.move_order.is_some())
        || context.cache.move_of(backend, volume).is_some()
        || context.move_server.has(&backend.key(), volume)
}

impl Task<'_> {
    pub(super) async fn follow_move(&mut self, subject: &Subject, demand: &Demand<Assignment>) -> Followed {
        let is_in_transit = self.locked.mark().is_some_and(|mark| mark.transit.is_some() && !mark.has_left());
        if !is_in_transit && !is_due(self.context, self.status, self.name, subject) {
            return Followed { result: Ok(()), is_free: true };
        }
        let found = match Records::of(&self.context.kube).read(self.name).await {
            Ok(found) => found,
            // Not knowing is no reason to undo a copy.
            Err(error) => return Followed { result: Err(error), is_free: !is_in_transit },
        };
        let me = &self.context.node_name;
        let is_ours = |backend: &String| *backend == self.backend.config.key();
        let under_way = found.clone().filter(|found| is_ours(&found.backend) && !found.phase.has_ended());
        if under_way.as_ref().is_none_or(|found| found.from != *me) {
            self.withdraw_offer();
        }
        let (result, is_held) = match under_way {
            Some(found) if found.is_clone() && found.from == *me => self.lend(found, subject).await,
            _ if self.role() == Some(Role::Lent) => (self.end_lending().await, true),
            Some(found) if found.is_clone() && found.to == *me => {
                (self.end_unwanted_fetch(&found, demand).await, false)
            }
            Some(found) if found.from == *me => (self.depart(found).await, false),
            Some(found) if found.to == *me && ![Phase::Aborting, Phase::Switched].contains(&found.phase) => {
                (self.arrive(found).await, true)
            }
            _ => (self.take_up_order(subject, found).await, false),
        };
        // What is held and published may have its new PV, and pods that wait for it.
        let is_in_service = self.marked_state() == Some(State::Published) && matches!(subject, Subject::Pv(..));
        Followed { result, is_free: (!is_held || is_in_service) && self.role() != Some(Role::Leaving) }
    }
}
