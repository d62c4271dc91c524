//! Finds the PVs that are to be mended, and what stands in the way. Changes no PV and no mark.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use k8s_openapi::api::core::v1::PersistentVolume;
use wharfinger_storage::exports::pv_source;
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::model::mark::Mark;
use wharfinger_storage::model::source::Source;

use crate::admin::import::pods_using;
use crate::admin::local_backend::{LocalBackend, Presence, still_served_by};
use crate::cluster::api::KubeApi;
use crate::cluster::objects::{Mounter, Pv};
use crate::cluster::relocation::successor::{self, Successors};
use crate::cluster::relocation::{Change, Relocation, is_pv_of};

pub struct Wanted<'a> {
    /// The volumes that the operator has named.
    pub named: &'a [String],
    /// Whether a PV's old server, export or root is known to be gone.
    pub new_address: bool,
    /// Otherwise this runs in a pod that has only the roots of today's grants.
    pub sees_node: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Its PV leads to it, and only names the wrong owner.
    Update,
    Replace,
    /// It may be right as it is.
    Skip(String),
    /// The operator must mend this first.
    Blocked(String),
}

pub struct Mending<'a> {
    pub(super) local: &'a LocalBackend<'a>,
    pub mark: Mark,
    /// Its PV, or if an earlier run has deleted that, the one that was to come.
    pub pv: Pv,
    /// Set if an earlier run was cut short.
    pub(super) saved: Option<PersistentVolume>,
    /// `None` if there is only that run to finish.
    pub relocation: Option<Relocation>,
    pub step: Step,
    /// What its PV is to say.
    pub(super) source: Source,
    is_named: bool,
    /// Whether an old root that cannot be seen counts as gone.
    trusts_absence: bool,
}

pub async fn survey<'a>(
    kube: &KubeApi,
    locals: &'a [LocalBackend<'a>],
    successors: &Successors,
    wanted: &Wanted<'_>,
) -> Result<Vec<Mending<'a>>> {
    let pvs: HashMap<String, Pv> = kube.pvs("", |_| true).await?.into_iter().map(|pv| (pv.name.clone(), pv)).collect();
    let (mut mendings, mut nodes) = (Vec::new(), HashMap::new());
    for local in locals {
        for mark in local.marks().await?.into_iter().filter(|mark| mark.cluster == local.cluster) {
            let (pv, saved) = (pvs.get(&mark.volume), successors.of(&mark));
            let Some(mut mending) = Mending::new(local, mark, pv, saved, wanted) else { continue };
            let mut former = None;
            if let Some(node) = mending.former_node() {
                if !nodes.contains_key(node) {
                    nodes.insert(node.clone(), local.presence_of(node).await?);
                }
                former = nodes.get(node).copied();
            }
            if former == Some(Presence::Running) && !mending.is_named {
                continue;
            }
            if let Some(step) = mending.hindrance(former).await {
                mending.step = step;
            }
            mendings.push(mending);
        }
    }
    mendings.sort_by(|a, b| a.mark.volume.cmp(&b.mark.volume));
    Ok(mendings)
}

/// Removes what earlier runs saved for volumes of these stores that have since gone, or gone to another claim.
pub async fn discard_leftovers(kube: &KubeApi, locals: &[LocalBackend<'_>], successors: &Successors) -> Result<()> {
    for local in locals {
        let is_own = |pv: &Pv| {
            pv.provisioner == local.backend.config.provisioner
                && pv.record.as_ref().is_ok_and(|record| record.backend == local.backend.config.name)
                && pv.lies_in(&local.access.ids)
                && pv.node().is_none_or(|node| *node == local.node.name)
        };
        for pv in successors.all().filter(is_own) {
            let locked = local.lock_volume(&local.access.ids, &pv.name).await?;
            if locked.mark().is_none_or(|mark| successors.of(mark).is_none()) {
                successor::discard(kube, &pv.name).await?;
            }
        }
    }
    Ok(())
}

impl<'a> Mending<'a> {
    /// `None` for a volume that needs nothing.
    fn new(
        local: &'a LocalBackend<'a>,
        mark: Mark,
        live: Option<&Pv>,
        saved: Option<&PersistentVolume>,
        wanted: &Wanted,
    ) -> Option<Self> {
        let next = saved.cloned().map(Pv::from).filter(|next| is_pv_of(&mark, next));
        let saved = saved.filter(|_| next.is_some()).cloned();
        let is_taken = live.is_some_and(|pv| !is_pv_of(&mark, pv));
        let pv = live.filter(|_| !is_taken).cloned().or(next.clone())?;
        let relocation = Relocation::of(&local.backend, &local.node, &mark, &pv);
        if relocation.is_none() && saved.is_none() {
            return None;
        }
        let old = pv.source.clone()?;
        let now = relocation.as_ref().map_or(Ok(old.clone()), |relocation| relocation.source.clone());
        let is_address = relocation.as_ref().is_some_and(|relocation| relocation.change == Change::Address);
        let is_shut_out = is_local(&old) && !pv.leads.may_be_used_on(&local.node);
        let is_half_replaced = saved.is_some() && (live.is_none() || pv.is_terminating);
        let step = match &now {
            _ if is_taken => Step::Blocked("another volume's PV has its name: delete that, under Retain".into()),
            Err(error) => Step::Blocked(error.message.clone()),
            Ok(_) if is_address && !wanted.new_address && saved.is_none() => {
                Step::Skip("if its PV's server or export no longer works, give --new-address".into())
            }
            // Only its record has the address.
            Ok(_) if is_address && pv.mounter == Mounter::Host && !is_half_replaced => Step::Update,
            Ok(now) if *now != old || is_shut_out || is_half_replaced => Step::Replace,
            Ok(_) => Step::Update,
        };
        let is_named = wanted.named.contains(&mark.volume);
        let trusts_absence = wanted.sees_node || wanted.new_address;
        Some(Self { local, mark, pv, saved, relocation, step, source: now.unwrap_or(old), is_named, trusts_absence })
    }

    pub fn former_node(&self) -> Option<&String> {
        match &self.relocation.as_ref()?.change {
            Change::Node(node) => Some(node),
            Change::Root | Change::Affinity | Change::Address | Change::Mark => None,
        }
    }

    /// The step to take in place of one that is due, if that cannot be taken now. `former` is of [`Self::former_node`].
    pub(super) async fn hindrance(&self, former: Option<Presence>) -> Option<Step> {
        let node = self.former_node().cloned().unwrap_or_default();
        if former == Some(Presence::Running) {
            return Some(Step::Blocked(still_served_by(&node)));
        }
        if former.is_some_and(|former| !self.local.may_take_from(former, self.is_named)) {
            let advice =
                format!("node {node} may come back. If it is gone for good, run `kubectl delete node {node}` first");
            return Some(Step::Skip(advice));
        }
        // A csi PV is not replaced, but its pods' NFS mounts stay with the old server all the same.
        let has_new_server = matches!(self.source, Source::Nfs { .. }) && self.pv.source.as_ref() != Some(&self.source);
        if self.step != Step::Replace && !(self.step == Step::Update && has_new_server) {
            return None;
        }
        let checked = async {
            self.check_one_copy()?;
            self.check_unused(former).await
        };
        checked.await.err().map(|error| Step::Blocked(error.message))
    }

    /// Until now its pods have written to the old directory, so the new one may be out of date.
    fn check_one_copy(&self) -> Result<()> {
        let Some((old, new)) = self.relocation.as_ref().and_then(|relocation| relocation.paths.as_ref()) else {
            return Ok(());
        };
        let identity = |path: &String| {
            let found = fs::metadata(path).if_found().during(format_args!("look for {path}"));
            found.map(|found| found.map(|found| (found.dev(), found.ino())))
        };
        match (identity(old)?, identity(new)?) {
            (Some(old_one), new_one) if Some(old_one) != new_one => Err(Kind::Busy.error(format!(
                "{old} is still there, and may be newer than its copy: stop its pods, bring the copy up to date, and \
                 rename the old root"
            ))),
            (None, _) if !self.trusts_absence => Err(Kind::Busy.error(format!(
                "this pod cannot see whether {old} is newer than its copy: stop its pods, bring the copy up to date, \
                 rename the old root, and give --new-address"
            ))),
            (Some(_) | None, _) => Ok(()),
        }
    }

    /// A pod would go on with the old source. One that waits for a node that is gone has none.
    async fn check_unused(&self, former: Option<Presence>) -> Result<()> {
        let is_same_source = self.pv.source.as_ref() == Some(&self.source);
        let may_be_mounted = match former {
            Some(Presence::Gone) => !is_local(&self.source) && !is_same_source,
            Some(Presence::Registered | Presence::Running) => true,
            None => !is_same_source,
        };
        let Some(claim) = self.pv.claim.as_ref().filter(|_| may_be_mounted && self.pv.is_bound()) else {
            return Ok(());
        };
        match pods_using(self.local.kube, claim).await?.first() {
            Some(pod) => Err(Kind::Busy.error(format!("pod {pod} uses its claim: stop it"))),
            None => Ok(()),
        }
    }
}

fn is_local(source: &Source) -> bool {
    pv_source(source).is_some_and(|source| source.is_local)
}
