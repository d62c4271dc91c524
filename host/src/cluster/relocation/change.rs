//! How a PV differs from the one that its volume would get today. Nothing here reads or changes anything.

use wharfinger_storage::MarkHome;
use wharfinger_storage::config::grants::Grants;
use wharfinger_storage::exports::{pv_source, source_now};
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::node::NodeInfo;
use wharfinger_storage::model::source::Source;

use crate::backend::Backend;
use crate::cluster::objects::{Mounter, Node, Pv, new_pv};
use crate::cluster::verified_store::is_node_bound;

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// It is this other node's. That may be this machine's old name, or a machine that sees the same storage.
    Node(String),
    Root,
    /// The PV's node affinity leaves its own node out.
    Affinity,
    /// Its server or export is another. The old one may still work, and only the operator knows.
    Address,
    /// The PV is right, and the mark was restored from before it was mended.
    Mark,
}

pub struct Relocation {
    /// The weightiest, if there are several.
    pub change: Change,
    /// What its PV would say today.
    pub source: Result<Source>,
    /// Its directory's path in the PV and its path today, if those are two paths on a node.
    pub paths: Option<(String, String)>,
}

impl Relocation {
    /// `None` if the PV is right, or is not this volume's.
    pub fn of(backend: &Backend, node: &Node, mark: &Mark, pv: &Pv) -> Option<Self> {
        let old = pv.source.as_ref().filter(|_| is_pv_of(mark, pv))?;
        let grants = &backend.config.grants;
        // Its Secret stays where it is.
        let namespace = old.secret().map(|secret| secret.namespace.clone()).unwrap_or_default();
        let source = source_now(mark, grants, &NodeInfo { name: node.name.clone(), address: node.address, namespace });
        let now = source.as_ref().ok();
        let paths = now.and_then(|now| changed_paths(mark, grants, old, now));
        let is_local = is_node_bound(backend) && pv_source(old).is_some_and(|source| source.is_local);
        let change = if let Some(former) = former_node(backend, node, mark, Some(pv)) {
            Change::Node(former)
        } else if paths.is_some() {
            Change::Root
        } else if is_local && !pv.leads.may_be_used_on(node) {
            Change::Affinity
        } else if now.is_some_and(|now| leads_elsewhere(node, mark, pv, now)) {
            Change::Address
        } else if now == Some(old) && mark.source() != Some(old) {
            Change::Mark
        } else {
            return None;
        };
        Some(Self { change, source, paths })
    }
}

/// Whether the PV was made for this very storage, wherever that was then.
pub fn is_pv_of(mark: &Mark, pv: &Pv) -> bool {
    let Ok(record) = &pv.record else { return false };
    matches!(mark.state, State::Offered | State::Published)
        && !pv.is_static
        && (&pv.name, &pv.provisioner) == (&mark.volume, &mark.provisioner)
        && (&record.store, Some(&record.place)) == (&mark.store, mark.place.as_ref())
        && record.created.iter().all(|time| *time == mark.created)
}

/// The other node whose volume this is, if any.
pub fn former_node(backend: &Backend, node: &Node, mark: &Mark, pv: Option<&Pv>) -> Option<String> {
    // A mark in a folder names only its maker, and any host that sees the folder may serve it.
    let by_mark = (backend.features().marks == MarkHome::OnStorage).then_some(&mark.host);
    let by_pv = pv.and_then(Pv::node).filter(|_| is_node_bound(backend));
    by_mark.into_iter().chain(by_pv).find(|name| **name != node.name).cloned()
}

pub fn with_source(mut mark: Mark, source: &Source) -> Mark {
    if let Some(offer) = &mut mark.offer {
        offer.source = source.clone();
    }
    mark
}

fn changed_paths(mark: &Mark, grants: &Grants, old: &Source, now: &Source) -> Option<(String, String)> {
    let path_in = |source| Some(pv_source(source)?.fields.get("path")?.as_str()?.to_string());
    let (old, now) = (path_in(old)?, path_in(now)?);
    let is_on_node = now == mark.path_in_root()?.below(&grants.dirs.as_ref()?.root);
    (is_on_node && old != now).then_some((old, now))
}

fn leads_elsewhere(node: &Node, mark: &Mark, pv: &Pv, now: &Source) -> bool {
    if pv.source.as_ref() == Some(now) {
        return false;
    }
    // Each attachment brings the address of the day.
    if pv.mounter == Mounter::Host && matches!(now, Source::Iscsi(_)) {
        return false;
    }
    if !matches!(now, Source::Published(_)) {
        return true;
    }
    // The rest of an operator's source, such as its options, says nothing of where the volume lies.
    let renewed = new_pv(&with_source(mark.clone(), now), node, "", false, Mounter::Kubelet);
    renewed.is_ok_and(|renewed| Pv::from(renewed).leads.addresses != pv.leads.addresses)
}
