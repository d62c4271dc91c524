//! What both ends of a move do.

use std::net::SocketAddr;

use serde_json::json;
use tracing::{debug, warn};
use wharfinger_storage::config::MovesConfig;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::mark::Mark;
use wharfinger_storage::model::request::ClaimRef;
use wharfinger_storage::model::text::clip;
use wharfinger_storage::model::transit::Role;
use wharfinger_storage::transfer::Source;

use crate::cluster::moves::records::Records;
use crate::cluster::objects::{Advert, Claim, Move, Mover, Phase, SELECTED_NODE};
use crate::cluster::reconcile::task::Task;

/// Asks for another look in a moment, and says what the move waits for.
pub fn wait(reason: impl Into<String>) -> Error {
    Kind::Pending.error(reason)
}

pub fn host_is_down(node: &str) -> String {
    format!("no host with `moves` serves the backend on node {node}")
}

impl Task<'_> {
    pub(super) fn role(&self) -> Option<Role> {
        self.locked.mark().and_then(Mark::role)
    }

    pub(super) fn records(&self) -> Result<Records> {
        self.writer().map(Records::of)
    }

    pub(super) fn moves_config(&self) -> Result<MovesConfig> {
        let node = &self.context.node_name;
        if !self.store.is_node_bound {
            return Err(Kind::Invalid.error("the volume lies on no one node, so there is nothing to move"));
        }
        let off = || Kind::Invalid.error(format!("moves are off on node {node}: set `moves.enabled` in the chart"));
        self.backend.settings.moves.ok_or_else(off)
    }

    /// `None` unless that node's host is alive, and takes part in moves.
    pub(super) fn mover_on(&self, node: &str) -> Option<Mover> {
        let peer = self.context.cache.peers.get(&Advert::lease_of(node, &self.backend.config.key()))?;
        peer.alive()?.moves.clone()
    }

    pub(super) fn offer(&self, found: &Move, source: Source) -> Result<()> {
        let MovesConfig { address, port } = self.moves_config()?;
        let address = address.map_or_else(|| self.context.node_info().address(), Ok)?;
        self.context.move_server.offer(SocketAddr::new(address, port), found, source)?;
        self.admit_peer(found);
        Ok(())
    }

    /// Returns how long the other host has been silent.
    pub(super) fn admit_peer(&self, found: &Move) -> std::time::Duration {
        self.context.move_server.admit(found, self.mover_on(&found.to).map(|mover| mover.key))
    }

    pub(super) fn withdraw_offer(&self) {
        self.context.move_server.withdraw(&self.backend.config.key(), self.name);
    }

    /// Kubernetes would take up to 15 s to see that a Lost claim has its PV again. Any write to the claim has it look.
    pub(super) async fn hasten_binding(&self, claim: &ClaimRef, node: &str) {
        // In two steps, since the annotation may name that node already.
        for value in [None, Some(node)] {
            let edited = self.context.kube.edit_claim(claim, json!({ "annotations": { SELECTED_NODE: value } })).await;
            if let Err(error) = edited {
                debug!("{error}");
            }
        }
    }

    /// Fails for good if it is gone or going.
    pub(super) async fn moving_claim(&self, found: &Move) -> Result<Claim> {
        let claim = self.context.kube.claim(&found.claim).await?.filter(|claim| !claim.is_deleting);
        claim.ok_or_else(|| Kind::Failed.error("the claim has been deleted"))
    }

    /// Aborts the move for an error that no other try would mend, and otherwise notes the error. Either way the volume
    /// gets another look in a moment.
    pub(super) async fn react(&self, mut found: Move, error: Error) -> Error {
        let message = match error.kind {
            Kind::Pending | Kind::Busy => clip(&error.message, 800),
            _ => clip(&format!("node {}: {error}", self.context.node_name), 800),
        };
        let aborts = error.kind.is_final() && found.phase.may_abort();
        let is_trouble = error.kind != Kind::Pending && (error.kind != Kind::Busy || found.phase == Phase::Closing);
        // Hosts that have just changed their keys or their ports fail once as a matter of course.
        if is_trouble && !aborts && found.note.as_ref() == Some(&message) {
            warn!("the move is held up: {error}");
            self.context.events.warning(self.note(&found.claim, "MoveDelayed", &message)).await;
        }
        let change = |found: &mut Move| match aborts {
            true => {
                found.enter(Phase::Aborting);
                found.failure = Some(message.clone());
            }
            false => found.note = Some(message.clone()),
        };
        if aborts || found.note.as_ref() != Some(&message) {
            let written = async { self.records()?.change(&mut found, change).await };
            if let Err(error) = written.await {
                return error;
            }
        }
        wait(message)
    }
}
