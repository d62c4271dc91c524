//! Checks that the next hosts, in the order of the nodes' names, still renew their Leases, and tells the others if not.
//!
//! Their renewals are quiet: no other host's watch brings them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use tracing::warn;
use wharfinger_storage::model::error::{Kind, Result};

use super::api::{ask, find, visit};
use super::context::Context;
use super::objects::{ADVERT_LABEL, Advert, Lease, Peer, QUIET_LABEL, SILENT_TIME, advert_label};

/// Of each host. One that keeps losing touch with the API server never counts a silence to its end.
const WITNESSES: usize = 2;
const TICK: Duration = Duration::from_secs(5);
/// A renewal may have come a tick before it was first read.
const SILENT_AFTER: Duration = Advert::DURATION.saturating_sub(TICK);
const LATE_AFTER: Duration = Advert::RENEW_AFTER.saturating_add(TICK);
/// Not the hosts' own manager, whose last write gives a Lease its age.
const MANAGER: &str = "wharfinger-witness";

pub async fn check_for_ever(context: &Context, served: &BTreeSet<String>) {
    let mut witnesses: Vec<Witness> = served.iter().map(|provisioner| Witness::new(context, provisioner)).collect();
    loop {
        tokio::time::sleep(TICK).await;
        for witness in &mut witnesses {
            // What keeps this host from the API server may keep the next from it too.
            let is_in_touch = context.cache.is_synced() && witness.round == context.cache.round();
            if !is_in_touch || witness.check().await.inspect_err(|error| warn!("{error}")).is_err() {
                *witness = Witness::new(context, witness.provisioner);
            }
        }
    }
}

struct Witness<'a> {
    context: &'a Context,
    provisioner: &'a str,
    leases: Api<Lease>,
    /// The cache's.
    round: u64,
    /// No silence is counted from before this.
    began: Instant,
    /// By Lease: its version, and when that was first read.
    versions: HashMap<String, (String, Instant)>,
    /// Whether `versions` has been filled from a list, since a host was late.
    has_listed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    Gone,
    Renewing,
    Late,
}

impl<'a> Witness<'a> {
    fn new(context: &'a Context, provisioner: &'a str) -> Self {
        Self {
            context,
            provisioner,
            leases: Api::default_namespaced(context.kube.client.clone()),
            round: context.cache.round(),
            began: Instant::now(),
            versions: HashMap::new(),
            has_listed: false,
        }
    }

    /// Goes round until it has met enough hosts that can be witnesses themselves.
    async fn check(&mut self) -> Result<()> {
        let me = &self.context.node_name;
        let backends = self.context.backends_of(self.provisioner);
        // This node's other Leases may be left from backends that it no longer has.
        let own: Vec<String> = backends.iter().map(|(key, _)| Advert::lease_of(me, key)).collect();
        let is_watched = |peer: &Peer| {
            peer.witnessed().is_some_and(|host| host.provisioner == self.provisioner) && !own.contains(&peer.lease)
        };
        let ring = in_ring_order(me, self.context.cache.peers.filter(is_watched));
        let (mut worst, mut checked, mut witnesses) = (Finding::Gone, BTreeSet::new(), 0);
        for node in ring.chunk_by(|a, b| node_of(a) == node_of(b)) {
            let mut can_witness = false;
            for peer in node {
                let finding = self.check_lease(peer).await?;
                let is_able = peer.alive().is_some_and(|host| !host.is_behind && host.node != *me);
                can_witness |= finding != Finding::Gone && is_able;
                worst = worst.max(finding);
                checked.insert(peer.lease.clone());
            }
            witnesses += usize::from(can_witness);
            if witnesses == WITNESSES {
                break;
            }
        }
        if worst != Finding::Late {
            self.versions.retain(|lease, _| checked.contains(lease));
            self.has_listed = false;
        } else if !std::mem::replace(&mut self.has_listed, true) {
            // Those after it may have died with it. Their silence is counted from now, and not one after the other.
            let (leases, label) = (self.leases.clone(), format!("{ADVERT_LABEL}={}", advert_label(self.provisioner)));
            let note = |lease: Lease| _ = self.first_read(&lease.into());
            visit("list the hosts' Leases", &leases, ListParams::default().labels(&label), note).await?;
        }
        Ok(())
    }

    async fn check_lease(&mut self, known: &Peer) -> Result<Finding> {
        let Some(lease) = find("read another host's Lease", self.leases.get(&known.lease)).await? else {
            return unless_changed(self.tell_of_deletion(&known.lease).await);
        };
        let found = Peer::from(lease.clone());
        if found.witnessed().is_none() {
            return Ok(Finding::Gone);
        }
        let since = if found.version == known.version { known.seen } else { self.first_read(&found) };
        match since.max(self.began).elapsed() {
            silence if silence >= SILENT_AFTER => unless_changed(self.tell_of_silence(&lease).await),
            silence if silence >= LATE_AFTER => Ok(Finding::Late),
            _ => Ok(Finding::Renewing),
        }
    }

    fn first_read(&mut self, peer: &Peer) -> Instant {
        let now = || (peer.version.clone(), Instant::now());
        let noted = self.versions.entry(peer.lease.clone()).or_insert_with(now);
        if noted.0 != peer.version {
            *noted = now();
        }
        noted.1
    }

    async fn tell_of_silence(&self, lease: &Lease) -> Result<()> {
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": lease.metadata.resource_version, "labels": { QUIET_LABEL: null } },
            "spec": { "renewTime": SILENT_TIME },
        }));
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() };
        find("tell of a silent host", self.leases.patch(&lease.name_any(), &params, &patch)).await?;
        warn!(node = lease.spec.holder_identity, "a host has stopped renewing its Lease, and now counts as gone");
        Ok(())
    }

    /// No watch shows the deletion of a quiet Lease. So one of that name comes and goes, with no advert.
    async fn tell_of_deletion(&self, name: &str) -> Result<()> {
        let labels = Some([(ADVERT_LABEL.into(), advert_label(self.provisioner))].into());
        let metadata = ObjectMeta { name: Some(name.into()), labels, ..Default::default() };
        let params = PostParams { field_manager: Some(MANAGER.into()), ..Default::default() };
        let blank = Lease { metadata, ..Default::default() };
        let ObjectMeta { uid, resource_version, .. } =
            ask("tell of a deleted Lease", self.leases.create(&params, &blank)).await?.metadata;
        let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
        find("tell of a deleted Lease", self.leases.delete(name, &params)).await.map(drop)
    }
}

/// After a conflict, the next check shows who else has written the Lease.
fn unless_changed(told: Result<()>) -> Result<Finding> {
    match told {
        Ok(()) => Ok(Finding::Gone),
        Err(error) if error.kind == Kind::Busy => Ok(Finding::Late),
        Err(error) => Err(error),
    }
}

fn node_of(peer: &Peer) -> &str {
    peer.advert.as_ref().map_or("", |advert| &advert.node)
}

/// Beginning with this node.
fn in_ring_order(own_node: &str, mut peers: Vec<Arc<Peer>>) -> Vec<Arc<Peer>> {
    peers.sort_unstable_by(|a, b| (node_of(a) < own_node, node_of(a)).cmp(&(node_of(b) < own_node, node_of(b))));
    peers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_begins_with_this_node_and_comes_round() {
        let peer = |node: &str| {
            let lease = Advert { node: node.into(), ..Default::default() }.lease();
            Arc::new(Peer::from(serde_json::from_value::<Lease>(lease).unwrap()))
        };
        let ring = in_ring_order("c", ["e", "a", "c", "d", "b", "d"].map(peer).into());
        assert_eq!(ring.iter().map(|peer| node_of(peer)).collect::<String>(), "cddeab");
    }
}
