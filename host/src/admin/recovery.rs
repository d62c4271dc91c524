//! Gives their PVs back to the volumes of a cluster that is gone, and to those that this one has forgotten.

use std::collections::HashMap;

use serde_json::json;
use wharfinger_storage::MarkHome;
use wharfinger_storage::exports::source_now;
use wharfinger_storage::fault;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::holder::{Holder, PvVersion};
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::request::{ClaimRef, Policy, Request};
use wharfinger_storage::model::source::Source;
use wharfinger_storage::model::{class_match, snapshot};

use crate::admin::local_backend::{LocalBackend, Presence, still_served_by};
use crate::backend::conformance;
use crate::cluster::api::KubeApi;
use crate::cluster::known_volumes::Known;
use crate::cluster::moves::records::Records;
use crate::cluster::objects::{Advert, Claim, Mounter, Move, Phase, Pv, claim_digest, new_pv};
use crate::cluster::relocation::former_node;
use crate::cluster::relocation::successor::Successors;
use crate::cluster::{guard, verified_store};

const HAS_ANOTHER: &str = "its claim has another PV. To give it this one, delete both, and run this again";
const HAS_MOVED_HERE: &str = "it has moved here, but its PV leads to the old copy: stop its pods, set that PV to \
                              Retain, delete it, take off its finalizers, and run this again";
const IS_MOVING: &str = "it is moving to another node: wait for that, or run `wharfinger claim move --cancel`";

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// It gets a PV for its claim, or keeps the one that was restored.
    Reserve,
    /// It becomes this cluster's, but the claim has another volume.
    Keep,
    /// Several volumes were made for claims of its name.
    Ask,
    Skip(&'static str),
    /// The operator must mend this first.
    Blocked(String),
}

pub struct Find<'a> {
    pub local: &'a LocalBackend<'a>,
    pub mark: Mark,
    /// The one of its name, which a backup tool has restored.
    pub pv: Option<Pv>,
    /// `namespace/name`
    pub claim: String,
    pub step: Step,
    /// Where there may be another volume for its claim, which this run cannot recover.
    pub rival: Option<String>,
    source: Option<Source>,
    /// Whether this cluster has gone back to before the volume went to its last claim.
    is_forgotten: bool,
}

/// What recovery would do. `named` are the volumes that the operator has chosen, and `from` the one
/// cluster to take them from. Changes nothing.
pub async fn survey<'a>(
    kube: &KubeApi,
    locals: &'a [LocalBackend<'a>],
    named: &[String],
    from: Option<&str>,
    successors: &Successors,
) -> Result<Vec<Find<'a>>> {
    let pvs: HashMap<String, Pv> = kube.pvs("", |_| true).await?.into_iter().map(|pv| (pv.name.clone(), pv)).collect();
    let moves = Records::of(kube).all().await?;
    let mut finds = Vec::new();
    for local in locals {
        let is_wanted = |cluster: &str| {
            cluster == local.cluster || from.map_or(cluster != conformance::CLUSTER, |from| from == cluster)
        };
        let marks = local.marks().await?;
        let known = local.known_volumes().read(&local.access.ids).await?;
        // One whose PV is being replaced has not lost it.
        let is_being_replaced = |mark: &Mark| mark.cluster == local.cluster && successors.of(mark).is_some();
        for mark in marks.into_iter().filter(|mark| is_wanted(&mark.cluster) && !is_being_replaced(mark)) {
            let (pv, is_named) = (pvs.get(&mark.volume).cloned(), named.contains(&mark.volume));
            let has_arrived = |found: &Move| found.phase == Phase::Switched && mark.transit.is_none();
            let is_moving = moves
                .iter()
                .any(|found| found.volume == mark.volume && !found.phase.has_ended() && !has_arrived(found));
            let find = Find::new(local, mark, pv, is_named, &known).await?;
            finds.extend(
                find.map(|find| if is_moving { Find { step: Step::Blocked(IS_MOVING.into()), ..find } } else { find }),
            );
        }
    }
    // A snapshot, or one of this cluster's own volumes, can be asked for on a root that a living cluster shares.
    let is_own_and_named = |name: &String| {
        snapshot::is_name(name) || finds.iter().any(|find| find.mark.volume == *name && !find.is_foreign())
    };
    if from.is_none() && !named.is_empty() && named.iter().all(is_own_and_named) {
        finds.retain(|find| !find.is_foreign());
    }
    let is_surveyed = |host: &Advert| {
        let is_its = |local: &LocalBackend| {
            local.backend.config.key() == class_match::backend_key(&host.provisioner, &host.class_match.when)
        };
        locals.iter().any(|local| is_its(local) && (host.node == local.node.name || host.leadership.is_some()))
    };
    let others: Vec<Advert> =
        kube.visible_adverts().await?.into_iter().map(|(_, host, _)| host).filter(|host| !is_surveyed(host)).collect();
    finds.sort_by(|a, b| (&a.claim, &a.mark.created).cmp(&(&b.claim, &b.mark.created)));
    let (mut rivals, skipped): (Vec<_>, Vec<_>) = finds.into_iter().partition(|find| find.step == Step::Reserve);
    for group in rivals.chunk_by_mut(|a, b| a.claim == b.claim) {
        let bound = kube.claim_by_full_name(&group[0].claim).await?.and_then(|claim| claim.volume);
        let is_outsider = |pv: &&Pv| {
            pv.reserved_for.as_ref() == Some(&group[0].claim) && !group.iter().any(|find| find.mark.volume == pv.name)
        };
        let taken = bound.or_else(|| pvs.values().find(is_outsider).map(|pv| pv.name.clone()));
        let mut candidates: Vec<_> = group.iter().map(|find| (find.mark.volume.as_str(), find.pv.is_some())).collect();
        let blocked = skipped.iter().find(|find| find.claim == group[0].claim && matches!(find.step, Step::Blocked(_)));
        let elsewhere = || others.iter().find(|host| host.awaited.lists(&claim_digest(&group[0].claim)));
        let rival = blocked.map(|find| format!("volume {}", find.mark.volume));
        let rival = rival.or_else(|| elsewhere().map(|host| format!("backend {} on node {}", host.backend, host.node)));
        candidates.extend(rival.as_ref().map(|_| ("", blocked.is_some_and(|find| find.pv.is_some()))));
        let steps = settle(&candidates, taken.as_deref(), named);
        let is_taken_by_outsider = taken.is_some() && !steps.contains(&Step::Reserve);
        for (find, step) in group.iter_mut().zip(steps) {
            // To take it for kept on purpose would give the next claim of its name an empty volume.
            find.step = if find.is_forgotten && is_taken_by_outsider { Step::Skip(HAS_ANOTHER) } else { step };
            find.rival = rival.clone();
        }
    }
    rivals.retain(|find| {
        find.step != Step::Keep || find.is_foreign() || find.is_forgotten || named.contains(&find.mark.volume)
    });
    Ok(rivals.into_iter().chain(skipped).collect())
}

/// For the volumes of one claim's name, each with whether it has a PV. One with no name is out of reach.
/// `taken` is the PV that the claim has already.
fn settle(candidates: &[(&str, bool)], taken: Option<&str>, named: &[String]) -> Vec<Step> {
    let only = |is_picked: &dyn Fn(&(&str, bool)) -> bool| {
        let picked: Vec<_> = candidates.iter().filter(|candidate| is_picked(candidate)).collect();
        if let [(volume, _)] = picked[..] { Some(*volume) } else { None }
    };
    let winner = taken
        .or_else(|| only(&|(volume, _)| named.iter().any(|name| name == volume)))
        .or_else(|| only(&|(_, has_pv)| *has_pv).filter(|volume| !volume.is_empty()))
        .or_else(|| only(&|_| true));
    let step = |(volume, _): &(&str, bool)| {
        winner.map_or(Step::Ask, |winner| if winner == *volume { Step::Reserve } else { Step::Keep })
    };
    candidates.iter().map(step).collect()
}

impl<'a> Find<'a> {
    /// `None` for a volume of this cluster that needs nothing.
    async fn new(
        local: &'a LocalBackend<'a>,
        mark: Mark,
        pv: Option<Pv>,
        is_named: bool,
        known: &Known,
    ) -> Result<Option<Self>> {
        let is_own = mark.cluster == local.cluster && mark.state == State::Published;
        let is_forgotten = match &pv {
            _ if !is_own => false,
            Some(pv) => pv.claim.as_ref().is_some_and(|claim| known.is_behind(&mark, claim, pv.is_bound())),
            // Another node's volume is in that node's list.
            None if verified_store::is_node_bound(&local.backend) && mark.host != local.node.name => false,
            // It may have been made since the PVs were listed.
            None => known.has_lost(&mark) && local.kube.pv(&mark.volume).await?.is_none(),
        };
        let telling = pv.as_ref().filter(|pv| !is_forgotten || (pv.is_bound() && is_named));
        let by_pv = telling.and_then(|pv| pv.reserved_for.clone().or_else(|| Some(pv.claim.as_ref()?.full_name())));
        let claim = by_pv.unwrap_or_else(|| mark.last_claim());
        let mut find = Self { local, mark, pv, claim, step: Step::Reserve, rival: None, source: None, is_forgotten };
        if is_own && find.has_moved_here() {
            find.step = Step::Blocked(HAS_MOVED_HERE.into());
            return Ok(Some(find));
        }
        let is_due = find.is_foreign() || (is_own && find.is_due(is_named).await?);
        if !is_due {
            return Ok(None);
        }
        if let Some(former) = former_node(&local.backend, &local.node, &find.mark, find.pv.as_ref())
            && is_own
        {
            let presence = local.presence_of(&former).await?;
            if presence == Presence::Running {
                find.step = Step::Blocked(still_served_by(&former));
                return Ok(is_named.then_some(find));
            }
            if find.is_another_hosts() && !local.may_take_from(presence, is_named) {
                return Ok(None);
            }
        }
        match find.source(is_named) {
            Ok(source) => find.source = Some(source),
            Err(step) => find.step = step,
        }
        Ok(Some(find))
    }

    /// For a published volume of this cluster.
    async fn is_due(&self, is_named: bool) -> Result<bool> {
        let LocalBackend { kube, backend, .. } = self.local;
        // With a fixed clusterID, the old cluster's marks look like our own.
        let may_be_old = is_named || backend.settings.cluster_id.is_some();
        Ok(match &self.pv {
            _ if self.is_forgotten => true,
            None => may_be_old || self.is_another_hosts(),
            // Kubernetes binds a claim that was restored as bound only to a PV that has its UID.
            Some(pv) if pv.reserved_for.is_some() => {
                // An ordinary binding writes the PV before the claim, and may have come after the listing.
                self.restored_claim().await?.is_some()
                    && kube.pv(&pv.name).await?.is_some_and(|now| now.reserved_for.is_some())
            }
            Some(pv) if pv.orders_deletion() && guard::check_current(&self.mark, pv).is_err() => true,
            Some(pv) => may_be_old && pv.phase == "Released" && !pv.is_terminating,
        })
    }

    /// Whether its PV is from before that, and so leads to the old copy.
    fn has_moved_here(&self) -> bool {
        let Some(record) = self.pv.as_ref().and_then(|pv| pv.record.as_ref().ok()) else { return false };
        let is_older =
            record.created.as_ref().map_or(record.store != self.mark.store, |time| *time < self.mark.created);
        is_older && self.mark.host == self.local.node.name && record.node.iter().any(|node| *node != self.mark.host)
    }

    /// Whether no host here would touch it.
    fn is_another_hosts(&self) -> bool {
        self.local.backend.features().marks == MarkHome::OnStorage && self.mark.host != self.local.node.name
    }

    pub fn is_foreign(&self) -> bool {
        self.mark.cluster != self.local.cluster
    }

    /// The claim, if it names this volume.
    async fn restored_claim(&self) -> Result<Option<Claim>> {
        Ok(self
            .local
            .kube
            .claim_by_full_name(&self.claim)
            .await?
            .filter(|claim| claim.volume.as_ref() == Some(&self.mark.volume)))
    }

    /// What its PV is to say, or why it is skipped.
    fn source(&self, is_named: bool) -> Result<Source, Step> {
        match self.mark.state {
            State::Published => {}
            State::Offered if is_named || self.pv.is_some() => {}
            State::Making | State::Offered | State::Importing => return Err(Step::Skip("unfinished")),
            State::Undoing | State::Deleting => return Err(Step::Skip("half deleted")),
            State::Kept => return Err(Step::Skip("archived")),
        }
        let now = source_now(&self.mark, &self.local.backend.config.grants, &self.local.node_info());
        let Some(pv) = &self.pv else { return now.map_err(|error| Step::Blocked(error.message)) };
        if self.is_forgotten && pv.is_bound() && !is_named {
            return Err(Step::Blocked(
                "its PV is bound to a claim that had it earlier: set the PV to Retain and delete that claim, or keep \
                 it there with --use"
                    .into(),
            ));
        }
        let is_here = |node: &String| *node == self.mark.host || *node == self.local.node.name;
        match &pv.record {
            _ if pv.is_terminating => {
                Err(Step::Blocked("its PV is being deleted: take off that one's finalizers".into()))
            }
            Ok(record)
                if record.store == self.mark.store
                    && record.node.iter().all(is_here)
                    && [self.mark.source(), now.as_ref().ok()].contains(&Some(&record.source)) =>
            {
                Ok(record.source.clone())
            }
            _ => Err(Step::Blocked("another volume's PV has its name: delete that, under Retain".into())),
        }
    }

    /// The PV comes first, since the old mark is all that holds a waiting claim back until then.
    pub async fn carry_out(&self) -> Result<()> {
        fault::working_on(&self.mark.volume, self.take_steps()).await
    }

    async fn take_steps(&self) -> Result<()> {
        let (LocalBackend { kube, node, .. }, store) = (self.local, self.local.verify_store().await?);
        let mut locked = self.local.lock_volume(&store.ids, &self.mark.volume).await?;
        if locked.mark() != Some(&self.mark) {
            return Err(Kind::Busy.error("its mark has changed, so the old cluster may still run: stop its hosts"));
        }
        let mut mark = Mark {
            state: State::Published,
            cluster: store.cluster.clone(),
            host: node.name.clone(),
            ..self.mark.clone()
        };
        mark.offer.iter_mut().zip(self.source.clone()).for_each(|(offer, source)| offer.source = source);
        let (namespace, name) = self.claim.split_once('/').unwrap_or_default();
        let uid = self.restored_claim().await?.map(|claim| claim.id.uid).unwrap_or_default();
        let claim = ClaimRef { namespace: namespace.into(), name: name.into(), uid: uid.clone() };
        mark.request.policy = Policy::Retain;
        // No PV has this version, so no order is current until a host has seen the PV again.
        let retained_at = uid.is_empty().then(PvVersion::default);
        mark.set_holder(Holder { claim: claim.clone(), retained_at });

        let reserved = Mark { request: Request { claim, ..mark.request.clone() }, ..mark.clone() };
        let mounter = Mounter::of_new_volumes(&self.local.backend.config);
        let new = new_pv(&reserved, node, &store.location, store.is_node_bound, mounter)?;
        if let Some(pv) = &self.pv {
            // Restored with its old claim's UID, it is Released, which under Delete would be an order.
            let mut spec = json!({ "persistentVolumeReclaimPolicy": "Retain" });
            if self.step == Step::Reserve {
                spec["claimRef"] = json!({ "namespace": namespace, "name": name, "uid": uid, "resourceVersion": null });
            } else if pv.claim.is_none() {
                // A UID that no claim has keeps it from all.
                spec["claimRef"] =
                    json!({ "namespace": namespace, "name": name, "uid": uuid::Uuid::nil().to_string() });
            }
            let metadata = json!({ "labels": new.metadata.labels, "annotations": new.metadata.annotations });
            kube.patch_pv(pv, json!({ "metadata": metadata, "spec": spec })).await?;
            if kube.pv(&pv.name).await?.is_none_or(|pv| pv.policy != Policy::Retain || pv.is_terminating) {
                return Err(Kind::Busy.error("something deletes its PV, or sets that back to Delete: stop that"));
            }
        } else if self.step == Step::Reserve {
            kube.create_pv(&new).await?;
        }
        self.local.known_volumes().add(&mark.store, &mark.volume, &uid).await?;
        locked.step(move |volume| volume.update(|stored| *stored = mark)).await
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    #[test]
    fn the_claims_own_volume_wins_then_the_named_one_then_the_one_with_a_pv() {
        let (plain, restored, named) = ([("a", false), ("b", false)], [("a", true), ("b", false)], ["b".to_string()]);
        assert_eq!(settle(&plain[..1], None, &[]), [Reserve]);
        assert_eq!(settle(&plain, None, &[]), [Ask, Ask]);
        assert_eq!(settle(&[("a", false), ("", true)], None, &[]), [Ask, Ask]);
        assert_eq!(settle(&restored, None, &[]), [Reserve, Keep]);
        assert_eq!(settle(&restored, None, &named), [Keep, Reserve]);
        assert_eq!(settle(&restored, Some("a"), &named), [Reserve, Keep]);
        assert_eq!(settle(&plain, Some("elsewhere"), &named), [Keep, Keep]);
    }
}
