//! Storage of ours that no PV or content names, for an operator to list and to purge.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;
use wharfinger_storage::LockedVolume;
use wharfinger_storage::model::csi::Purpose;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::stores::csi::{self, CallContext};

use super::snapshots;
use crate::admin::local_backend::LocalBackend;
use crate::cluster::api::list;
use crate::cluster::csi::{journal, secrets};
use crate::cluster::guard::{Footprint, Guard, Reason};
use crate::cluster::objects::Pv;
use crate::cluster::pv_index::{IndexedPv, PvIndex};
use crate::cluster::verified_store;

/// The operator waits, and can give up sooner.
const PATIENCE: Duration = Duration::from_hours(24);

/// What a PV could name storage by.
struct Mention {
    pv: IndexedPv,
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
        Self { spec: if pv.record.is_ok() { String::new() } else { spec }, pv: (&pv).into() }
    }

    /// Errs on the side of yes. Someone may have written a PV by hand, to get at the data.
    fn names(&self, mark: &Mark, by_name_too: bool) -> bool {
        let address = mark.place.as_ref().and_then(|place| place.address(mark.state == State::Kept));
        let edges = [("/", "/"), ("/", "\""), ("\"", "/"), (":\"", "\"")];
        let is_at =
            |address: String| edges.iter().any(|(start, end)| self.spec.contains(&format!("{start}{address}{end}")));
        (by_name_too && self.spec.contains(&mark.volume)) || address.is_some_and(is_at)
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
        let snapshots =
            if self.backend.features().is_forwarded() { Vec::new() } else { snapshots::with_contents(self).await? };
        let origins: HashSet<String> =
            snapshots.iter().filter_map(|(mark, _)| Some(mark.request.origin.clone()?.volume)).collect();
        marks.extend(snapshots.into_iter().filter(|(_, contents)| contents.is_empty()).map(|(mark, _)| mark));
        marks.retain(|mark| {
            let is_half_purged = mark.state == State::Undoing && (mark.offer.is_some() || mark.snapshot.is_some());
            let stays_for_snapshots = mark.state == State::Deleting && origins.contains(&mark.volume);
            (matches!(mark.state, State::Published | State::Kept) || is_half_purged || stays_for_snapshots)
                && mark.cluster == self.cluster
                && self.access.ids.contains(&mark.store)
        });
        let mentions = list("list the PVs", &self.kube.volumes(), "", |pv| Some(Mention::of(pv))).await?;
        let mut orphans = Vec::new();
        let by_name: HashSet<&String> = mentions.iter().map(|mention| &mention.pv.name).collect();
        marks.retain(|mark| {
            let footprint = Footprint::of(
                mark,
                &self.backend.config.grants,
                verified_store::is_node_bound(&self.backend).then_some(&self.node),
            );
            // The name of a static CSI PV says nothing of its volume, and may be used again for another.
            let csi = self.backend.config.grants.csi.as_ref();
            let is_name_telling = csi.is_none_or(|csi| mark.volume.starts_with(&format!("{}-", csi.name_prefix)));
            let is_named =
                |mention: &Mention| mention.names(mark, is_name_telling) || footprint.is_reached_by(&mention.pv);
            let has_its_pv = is_name_telling && by_name.contains(&mark.volume) && !mark.has_left();
            !has_its_pv && !mentions.iter().any(is_named)
        });
        for mark in marks {
            // A static PV need never have had a claim. If its name is in use again, no claim waits for it.
            if mark.snapshot.is_some() || mark.request.claim.name.is_empty() || by_name.contains(&mark.volume) {
                orphans.push(mark);
                continue;
            }
            // A claim that still waits gets its PV back, and one that is Lost may be given it.
            let (id, claim) = (&mark.holder().claim, self.kube.claim_by_full_name(&mark.last_claim()).await?);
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
        let store = self.verify_store().await?;
        let guard = Guard { backend: &self.backend.config, store: &store, node: self.node.clone().into() };
        let pvs = PvIndex::read(self.kube, "").await?;
        match (&orphan.csi, locked.mark()) {
            (Some(terms), _) => {
                let credentials = secrets::read(self.kube, terms.secrets.get(&Purpose::Provisioner)).await?;
                let mark = Mark { state: State::Undoing, ..orphan.clone() };
                locked.touch(|held| csi::assume(held, mark, CallContext { credentials, enter: None }))?;
                guard.check(&mut locked, &orphan, Reason::Purge, &pvs).await?;
                self.destroy(&mut locked).await?;
                journal::remove_kept(&self.kube.client, &self.journal(), &orphan).await
            }
            (None, None) => {
                guard.check(&mut locked, &orphan, Reason::Purge, &pvs).await?;
                locked.lend(PATIENCE, |mut held| held.destroy_archive()).await
            }
            (None, Some(mark)) if mark.state == orphan.state => {
                guard.check(&mut locked, &orphan, Reason::Purge, &pvs).await?;
                locked.step(|held| held.condemn()).await?;
                self.destroy(&mut locked).await
            }
            (None, Some(_)) => Err(Kind::Busy.error("a host is still at work on it: try again")),
        }
    }

    async fn destroy(&self, locked: &mut LockedVolume) -> Result<()> {
        if locked.mark().is_some_and(|mark| mark.snapshot.is_some()) {
            return self.steps().destroy_snapshot(locked).await;
        }
        self.steps().destroy(locked, PATIENCE, |secret| async move { self.kube.delete_chap(&secret).await }).await?;
        locked.lend(PATIENCE, |mut held| held.forget()).await
    }
}
