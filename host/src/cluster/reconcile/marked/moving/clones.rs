//! A clone or a restore on another node than its source's. The new node asks, and the source's node lends.

use wharfinger_storage::model::csi::OriginKind;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::request::Request;
use wharfinger_storage::model::source::FsType;
use wharfinger_storage::model::transit::{Role, Transit};
use wharfinger_storage::{moving, transfer};

use super::common::{host_is_down, wait};
use crate::cluster::copy_source::Source;
use crate::cluster::objects::{Claim, DataSource, Move, Phase};
use crate::cluster::reconcile::assignment::Assignment;
use crate::cluster::reconcile::decide::Demand;
use crate::cluster::reconcile::subject::Subject;
use crate::cluster::reconcile::task::Task;

impl Task<'_> {
    /// Ends in `offered`.
    pub(crate) async fn fetch_clone(&mut self, request: Request, from: &str) -> Result<()> {
        self.moves_config()?;
        let origin = request.origin.clone();
        let nodes = [from, &self.context.node_name];
        let wanted = Move::new(&request.claim.uid.clone(), self.name, self.backend.config.key(), nodes, request);
        let found = self.ask_for(wanted).await?;
        let fetch = async {
            if let Some(failure) = &found.failure {
                return Err(Kind::Failed.error(failure));
            }
            if found.phase != Phase::Copying {
                let down = self.mover_on(from).is_none().then(|| host_is_down(from));
                let reason = down.or(found.note.clone()).map(|reason| format!(": {reason}")).unwrap_or_default();
                return Err(wait(format!("Waiting for node {from} to serve the source{reason}")));
            }
            self.make_empty(&found).await?;
            self.fill(&found).await?;
            self.locked
                .lend(std::time::Duration::from_hours(24), |mut volume| moving::finish_clone(&mut volume, origin))
                .await
        };
        let result = fetch.await;
        if result.as_ref().err().is_none_or(|error| error.kind.is_final()) {
            self.records()?.remove(&found).await?;
        }
        result
    }

    /// Returns the record, which is this host's.
    async fn ask_for(&self, wanted: Move) -> Result<Move> {
        let records = self.records()?;
        match records.read(self.name).await? {
            Some(found) if (&found.from, &found.to, &found.request) == (&wanted.from, &wanted.to, &wanted.request) => {
                return Ok(found);
            }
            Some(found) if !found.is_clone() || (found.to != wanted.to && self.mover_on(&found.to).is_some()) => {
                return Err(wait(format!("Node {} is making the copy", found.to)));
            }
            Some(found) => records.remove(&found).await?,
            None => {}
        }
        records.create(&wanted).await?;
        Ok(wanted)
    }

    /// So that the source's node lends no longer, and another node may ask.
    pub(super) async fn end_unwanted_fetch(&self, found: &Move, demand: &Demand<Assignment>) -> Result<()> {
        match demand {
            Demand::Absent | Demand::Refused(_) => self.records()?.remove(found).await,
            Demand::Wanted(_) | Demand::Unknown(_) => Ok(()),
        }
    }

    /// Also returns whether that is all that this host has to do with the claim.
    pub(super) async fn lend(&mut self, mut found: Move, subject: &Subject) -> (Result<()>, bool) {
        // Both hosts have begun. The one that makes the PV wins.
        let has_own = self.locked.mark().is_some() && self.role() != Some(Role::Lent);
        let claim = match subject {
            Subject::Waiting(claim) if !has_own && self.mover_on(&found.to).is_some() => claim,
            Subject::Waiting(_) | Subject::Pv(..) | Subject::Nothing => {
                let is_lent = self.role() == Some(Role::Lent);
                return (self.end_lending().await, is_lent);
            }
        };
        if found.failure.is_some() {
            return (self.end_lending().await, true);
        }
        match self.serve_origin(&mut found, claim).await {
            Err(error) => (Err(self.react(found, error).await), true),
            Ok(()) => (Ok(()), true),
        }
    }

    pub(super) async fn end_lending(&mut self) -> Result<()> {
        self.withdraw_offer();
        if self.role() != Some(Role::Lent) {
            return Ok(());
        }
        self.undo().await?;
        // While it had that mark, this host took itself to have begun the claim.
        Err(wait("the source has been lent"))
    }

    async fn serve_origin(&mut self, found: &mut Move, claim: &Claim) -> Result<()> {
        self.moves_config()?;
        let is_served = self.context.move_server.serves(found);
        if !is_served {
            self.check_is_its_source(found, claim).await?;
        }
        // Also while it is served, since a snapshot may have overflowed.
        let (source, filesystem) = self.open_origin(found).await?;
        if !is_served {
            self.offer(found, source)?;
        }
        self.admit_peer(found);
        if found.phase != Phase::Asked {
            return Ok(());
        }
        let accept = |found: &mut Move| {
            found.enter(Phase::Copying);
            found.filesystem = filesystem;
        };
        self.records()?.change(found, accept).await
    }

    /// The claim is the order, and not the record.
    async fn check_is_its_source(&self, found: &Move, claim: &Claim) -> Result<()> {
        let (kube, config, namespace) = (&self.context.kube, &self.backend.config, &claim.id.namespace);
        let source = match &claim.spec.data_source {
            Some(DataSource::Copy(OriginKind::Claim, name)) => {
                Some(Source::claim(kube, config, namespace, name).await?)
            }
            Some(DataSource::Copy(OriginKind::Snapshot, name)) => {
                Some(Source::snapshot(kube, config, namespace, name).await?)
            }
            Some(DataSource::Abroad | DataSource::Populator) | None => None,
        };
        let is_its = source.map(|source| source.origin()) == found.request.origin && found.request.claim == claim.id;
        is_its.then_some(()).ok_or_else(|| Kind::Failed.error("the claim has another source than was asked for"))
    }

    async fn open_origin(&mut self, found: &Move) -> Result<(transfer::Source, Option<FsType>)> {
        if self.marked_state() == Some(State::Undoing) {
            self.undo().await?;
        }
        let transit = Some(Transit { id: found.id.clone(), role: Role::Lent });
        let (mark, lender) = (Mark { transit, ..self.new_mark(found.request.clone()) }, self.store.handle.lender());
        self.locked.step(|volume| volume.begin(mark)).await?;
        loop {
            if let Some(opened) = self.locked.step(move |volume| moving::open_origin(volume, lender)).await? {
                return Ok(opened);
            }
            let offer = self.make_storage().await?;
            self.locked.step(|volume| moving::note_made(volume, offer)).await?;
        }
    }
}
