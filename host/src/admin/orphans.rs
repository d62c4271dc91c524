//! Storage of ours that no PV names, for an operator to list and to purge.

use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;
use wharfinger_storage::LockedVolume;
use wharfinger_storage::model::csi::Purpose;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::stores::csi::{self, CallContext};

use crate::admin::local_backend::LocalBackend;
use crate::cluster::api::list;
use crate::cluster::csi::{journal, secrets};
use crate::cluster::objects::Pv;

/// The operator waits, and can give up sooner.
const PATIENCE: Duration = Duration::from_hours(24);

/// What a PV could name storage by.
struct Mention {
    volume: String,
    /// Empty for a PV of ours, which names its own volume alone.
    spec: String,
}

impl Mention {
    fn of(pv: PersistentVolume) -> Self {
        let mut spec = json!(pv.spec);
        for name in ["claimRef", "storageClassName", "nodeAffinity"] {
            spec[name].take();
        }
        let (spec, pv) = (spec.to_string(), Pv::from(pv));
        Self { spec: if pv.record.is_ok() { String::new() } else { spec }, volume: pv.name }
    }

    /// Errs on the side of yes. Someone may have written a PV by hand, to get at the data.
    fn names(&self, mark: &Mark) -> bool {
        let address = mark.place.as_ref().and_then(|place| place.address(mark.state == State::Kept));
        let edges = [("/", "/"), ("/", "\""), ("\"", "/"), (":\"", "\"")];
        let is_at =
            |address: String| edges.iter().any(|(start, end)| self.spec.contains(&format!("{start}{address}{end}")));
        self.volume == mark.volume || self.spec.contains(&mark.volume) || address.is_some_and(is_at)
    }
}

impl LocalBackend<'_> {
    fn journal(&self) -> String {
        journal::name(
            &self.backend.config.provisioner,
            (self.backend.scope() == Scope::Node).then_some(&self.node.name),
        )
    }

    /// The marks are read before the PVs, so a volume that is made meanwhile is not listed.
    pub async fn orphans(&self) -> Result<Vec<Mark>> {
        let mut marks = if self.backend.features().is_forwarded() {
            journal::read_kept(&self.kube.client, &self.journal()).await?
        } else {
            self.marks().await?
        };
        marks.retain(|mark| {
            // The last is a purge that was cut short.
            (matches!(mark.state, State::Published | State::Kept)
                || (mark.state == State::Undoing && mark.offer.is_some()))
                && mark.cluster == self.cluster
                && self.access.ids.contains(&mark.store)
        });
        let mentions = list("list the PVs", &self.kube.volumes(), "", |pv| Some(Mention::of(pv))).await?;
        let mut orphans = Vec::new();
        for mark in marks.into_iter().filter(|mark| !mentions.iter().any(|mention| mention.names(mark))) {
            // A claim that still waits gets its PV back, and one that is Lost may be given it.
            let (id, claim) = (&mark.request.claim, self.kube.claim_by_full_name(&mark.last_claim()).await?);
            if claim.is_none_or(|claim| claim.volume.map_or(claim.id != *id, |volume| volume != mark.volume)) {
                orphans.push(mark);
            }
        }
        Ok(orphans)
    }

    /// Checks once more, under the volume's lock, that it is an orphan.
    pub async fn purge(&self, volume: &str) -> Result<()> {
        self.backend.equipped()?;
        let mut locked = self.lock_volume(&self.access.ids, volume).await?;
        let orphan = self.orphans().await?.into_iter().find(|mark| mark.volume == volume);
        let orphan =
            orphan.ok_or_else(|| Kind::Invalid.error(format!("{volume} is no longer an orphan, and is left alone")))?;
        match (&orphan.csi, locked.mark()) {
            (Some(terms), _) => {
                let credentials = secrets::read(self.kube, terms.secrets.get(&Purpose::Provisioner)).await?;
                let mark = Mark { state: State::Undoing, ..orphan.clone() };
                locked.touch(|held| csi::assume(held, mark, CallContext { credentials, enter: None }))?;
                self.destroy(&mut locked).await?;
                journal::remove_kept(&self.kube.client, &self.journal(), volume).await
            }
            (None, None) => locked.lend(PATIENCE, |mut held| held.destroy_archive()).await,
            (None, Some(mark)) if mark.state == orphan.state => {
                locked.step(|held| held.condemn()).await?;
                self.destroy(&mut locked).await
            }
            (None, Some(_)) => Err(Kind::Busy.error("a host is still at work on it: try again")),
        }
    }

    async fn destroy(&self, locked: &mut LockedVolume) -> Result<()> {
        self.steps().destroy(locked, PATIENCE, |secret| async move { self.kube.delete_chap(&secret).await }).await?;
        locked.lend(PATIENCE, |mut held| held.forget()).await
    }
}
