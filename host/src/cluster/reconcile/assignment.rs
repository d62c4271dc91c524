//! Whether a waiting claim is this host's to serve.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use wharfinger_storage::Cloning;
use wharfinger_storage::model::class_match;
use wharfinger_storage::model::csi::OriginKind;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::parameters::{NODES, PREFIX};
use wharfinger_storage::model::request::{ClaimRef, Parameters};

use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::copy_source::Source;
use crate::cluster::events::Note;
use crate::cluster::objects::{Advert, Claim, ClaimSpec, Class, Content, DataSource, Pv, claim_reference, volume_name};
use crate::cluster::placement::{Case, Chooser, Verdict};
use crate::cluster::{old_data, origins, placement};

/// The claim and the class are in our own words, whatever aliases they use.
pub struct Assignment {
    pub claim: Arc<Claim>,
    pub class: Arc<Class>,
    pub chooser: Chooser,
    pub source: Option<Box<Source>>,
}

/// `has_begun` says that this host may have storage for the claim already.
pub async fn take(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    claim: &Arc<Claim>,
    has_begun: bool,
) -> Result<Option<Assignment>> {
    context.check_caught_up(status)?;
    if has_begun {
        // As a refusal, this would start an undo.
        context.check_node(status)?;
    } else if has_pv_elsewhere(context, claim) {
        return Ok(None);
    }
    let config = &status.backend.config;
    let choice = Choice::new(context, state, status, claim, has_begun);
    let Some(mut class) = choice.class_named(&claim.spec.class).await? else { return Ok(None) };
    if class.provisioner != config.provisioner || (class.waits_for_consumer && claim.spec.selected_node.is_none()) {
        return Ok(None);
    }
    match config.taker(&class.parameters) {
        Ok(name) if name == config.name && !is_for_a_peer(context, &class, Some(&config.class_match.when)) => {}
        Err(problem) if choice.minds() && !is_for_a_peer(context, &class, None) => {
            return Err(Kind::Invalid.error(problem));
        }
        _ => return Ok(None),
    }
    if let Err(refusal) = claim.check(&config.class_match) {
        return if choice.minds() { Err(refusal) } else { Ok(None) };
    }
    let mut claim = claim.clone();
    if !config.class_match.aliases.is_empty() {
        claim = Arc::unwrap_or_clone(claim).without_aliases(&config.class_match).into();
        class = Arc::unwrap_or_clone(class).without_aliases(&config.class_match).into();
    }
    let Some(outcome) = choice.make(&claim, &class).await.transpose() else { return Ok(None) };
    // Old data comes before any other trouble.
    if !claim.spec.is_fresh && !claim.spec.awaits_import {
        old_data::check_none_for(context, &claim)?;
    }
    match outcome? {
        Outcome::Here(chooser, source) => {
            let is_free = chooser == Chooser::Room && !placement::names_one_node(choice.nodes_of(&class).as_deref());
            if is_free && !has_begun && context.node().is_cordoned {
                warn_of_cordon(context, &claim).await;
            }
            Ok(Some(Assignment { claim, class, chooser, source }))
        }
        Outcome::BackToScheduler(reason) => context.kube.reschedule(&claim).await.and(Err(Kind::Invalid.error(reason))),
    }
}

/// A busy cluster takes long to bind it. Meanwhile any news may place the claim anew, and each host that got it would
/// make storage only to undo it.
fn has_pv_elsewhere(context: &Context, claim: &Claim) -> bool {
    let pv = context.cache.all_pvs.get(&volume_name(&claim.id.uid));
    pv.and_then(|pv| pv.node).is_some_and(|node| node != context.node_name)
}

async fn warn_of_cordon(context: &Context, claim: &Claim) {
    let message = &format!(
        "node {} is cordoned, but gets the volume, since no other node can take it or some host is of an older \
         release. To have it elsewhere, uncordon another node or upgrade that host, and make the claim again",
        context.node_name
    );
    let (about, from) = (claim_reference(&claim.id), &claim.spec.provisioner);
    context.events.warning(Note { about, from, reason: "NodeCordoned", message }).await;
}

/// Whether [`take`] might find an abridged claim to be this host's, to serve or to look after, if it were read whole.
/// The host must have begun nothing for it.
pub fn may_concern(context: &Context, state: &BackendState, status: &BackendStatus, claim: &Claim) -> bool {
    let choice = Choice::new(context, state, status, claim, false);
    if choice.minds() {
        return true;
    }
    let Some(class) = context.cache.classes.get(&claim.spec.class) else { return false };
    if claim.spec.data_source.is_some() && choice.is_mover(&context.node_name) {
        return true;
    }
    if let Some(DataSource::Copy(OriginKind::Claim, name)) = &claim.spec.data_source {
        if status.backend.features().cloning == Cloning::ByDriver {
            return status.csi_state.is_none() || context.cache.bound_claims.includes(&claim.id.namespace, name);
        }
        let Some(source) = choice.cached_source(claim, name) else { return false };
        if let Some(node) = source.node() {
            return *node == context.node_name;
        }
    }
    if let Some(DataSource::Copy(OriginKind::Snapshot, name)) = &claim.spec.data_source
        && let Some(node) = choice.cached_content(claim, name).and_then(|content| content.node.clone())
    {
        return node == context.node_name;
    }
    choice.may_place_here(&claim.spec, &Arc::unwrap_or_clone(class).without_aliases(&status.backend.config.class_match))
}

/// Hosts with different configs may share a provisioner.
fn is_for_a_peer(context: &Context, class: &Class, own: Option<&Parameters>) -> bool {
    let asks_more = |host: &Arc<Advert>| {
        let when = &host.class_match.when;
        host.provisioner == class.provisioner
            && own.is_none_or(|own| when.len() > own.len())
            && class_match::takes(when, &class.parameters)
    };
    context.cache.peers.find(|peer| peer.alive().is_some_and(asks_more)).is_some()
}

enum Outcome {
    Here(Chooser, Option<Box<Source>>),
    BackToScheduler(String),
}

/// The choice of a host for one claim.
#[derive(Clone)]
struct Choice<'a> {
    context: &'a Context,
    status: &'a BackendStatus,
    volume: String,
    /// Those that serve the backend. This host is the last.
    hosts: Vec<Arc<Advert>>,
    has_begun: bool,
    /// It takes a hash for each host, which a claim that the scheduler has placed is spared.
    is_speaker: OnceLock<bool>,
    /// The node of its source, where a copy is cheapest.
    beside: Option<&'a str>,
}

impl<'a> Choice<'a> {
    fn new(
        context: &'a Context,
        state: &BackendState,
        status: &'a BackendStatus,
        claim: &Claim,
        has_begun: bool,
    ) -> Self {
        let (me, peers, name) = (context.node_name.as_str(), context.cache.peers.all(), status.backend.config.key());
        let is_rival = |host: &&Arc<Advert>| {
            host.node != me
                && host.leadership.is_none()
                && class_match::backend_key(&host.provisioner, &host.class_match.when) == name
        };
        let (volume, mut own) = (volume_name(&claim.id.uid), context.advert(state, status));
        // The advert tells only of slow volumes, and not of all.
        own.making.extend(has_begun.then(|| volume.clone()));
        let hosts =
            peers.iter().filter_map(|peer| peer.alive()).filter(is_rival).cloned().chain([own.into()]).collect();
        Self { context, status, volume, hosts, has_begun, is_speaker: OnceLock::new(), beside: None }
    }

    /// Whether this host looks after the claim while none can take it. The others ask the API server nothing
    /// about it, and warn of nothing: their watches tell them when that changes.
    fn minds(&self) -> bool {
        let is_speaker = || placement::speaker(&self.volume, &self.hosts) == Some(&self.context.node_name);
        self.has_begun || self.status.backend.scope() == Scope::Cluster || *self.is_speaker.get_or_init(is_speaker)
    }

    async fn class_named(&self, name: &str) -> Result<Option<Arc<Class>>> {
        let cached = self.context.cache.classes.get(name);
        if cached.is_some() || !self.minds() {
            return Ok(cached);
        }
        // It may be newer than the cache.
        let missing = || Kind::Invalid.error(format!("StorageClass {name:?} does not exist: create it"));
        Ok(Some(self.context.kube.class(name).await?.ok_or_else(missing)?.into()))
    }

    /// `None` if the claim is another host's, to serve or to look after.
    async fn make(&self, claim: &Claim, class: &Class) -> Result<Option<Outcome>> {
        let (kube, config, namespace) = (&self.context.kube, &self.status.backend.config, &claim.id.namespace);
        match &claim.spec.data_source {
            Some(DataSource::Copy(OriginKind::Claim, name))
                if self.status.backend.features().cloning == Cloning::ByDriver =>
            {
                self.place_drivers_clone(claim, class, name).await
            }
            Some(DataSource::Copy(OriginKind::Claim, name)) => {
                let node = self.cached_source(claim, name).map(|pv| pv.node().cloned());
                let node = node.or_else(|| self.mover_with_source(claim, name).map(Some));
                self.place_copy(claim, class, node, Source::claim(kube, config, namespace, name)).await
            }
            Some(DataSource::Copy(OriginKind::Snapshot, name)) if config.is_csi_driver => {
                let node = self.cached_content(claim, name).map(|content| content.node.clone());
                self.place_copy(claim, class, node, Source::snapshot(kube, config, namespace, name)).await
            }
            _ => self.place(&claim.spec, class),
        }
    }

    /// Only the source's node can copy it, unless that and another host have `moves`. `cached` is the source's node,
    /// if the cache has the source. `find` reads that live.
    async fn place_copy(
        &self,
        claim: &Claim,
        class: &Class,
        cached: Option<Option<String>>,
        find: impl Future<Output = Result<Source>>,
    ) -> Result<Option<Outcome>> {
        let place_beside = |node: Option<&String>| match (node, &claim.spec.node) {
            (Some(node), _) if self.may_stream(&claim.spec, node) => self.place_among_movers(&claim.spec, class, node),
            (Some(node), Some(asked)) if asked != node => {
                let problem = format!(
                    "a clone is made on its source's node, unless both hosts have `moves`: ask for {node}, or for none"
                );
                if self.minds() { Err(Kind::Invalid.error(problem)) } else { Ok(None) }
            }
            (node, asked) => {
                self.place(&ClaimSpec { node: node.or(asked.as_ref()).cloned(), ..claim.spec.clone() }, class)
            }
        };
        let is_worth_a_read = match cached {
            Some(node) => place_beside(node.as_ref())?.is_some(),
            None => self.minds(),
        };
        if !is_worth_a_read {
            return Ok(None);
        }
        let source = find.await?;
        Ok(match place_beside(source.node())? {
            Some(Outcome::Here(chooser, _)) => Some(Outcome::Here(chooser, Some(Box::new(source)))),
            other @ (Some(Outcome::BackToScheduler(_)) | None) => other,
        })
    }

    fn is_mover(&self, node: &str) -> bool {
        self.hosts.iter().any(|host| host.node == node && host.moves.is_some())
    }

    /// Whether the source's host could send the copy to the node that the claim or its pod is to have.
    fn may_stream(&self, spec: &ClaimSpec, source: &str) -> bool {
        let is_local = !self.status.backend.config.grants.serves_over_network();
        let asked = spec.node.as_ref().or(spec.selected_node.as_ref().filter(|_| is_local));
        // Hours of copying are not undone because that host is down.
        let is_awaited = self.has_begun
            && self.is_mover(&self.context.node_name)
            && self.hosts.iter().all(|host| host.node != source);
        (self.is_mover(source) || is_awaited) && asked.is_none_or(|node| self.is_mover(node))
    }

    fn place_among_movers(&self, spec: &ClaimSpec, class: &Class, source: &str) -> Result<Option<Outcome>> {
        if !self.is_mover(&self.context.node_name) {
            return Ok(None);
        }
        let hosts = self.hosts.iter().filter(|host| host.moves.is_some()).cloned().collect();
        Choice { hosts, beside: Some(source), ..self.clone() }.place(spec, class)
    }

    /// The cache has no PV of another node's.
    fn mover_with_source(&self, clone: &Claim, name: &str) -> Option<String> {
        if !self.is_mover(&self.context.node_name) {
            return None;
        }
        let is_source = |own: &ClaimRef| own.name == name && own.namespace == clone.id.namespace;
        let pvs = &self.context.cache.all_pvs;
        let found = pvs.find(|pv| pv.is_bound && pv.claim.as_ref().is_some_and(is_source)).ok()??;
        pvs.get(&found)?.node.filter(|node| self.is_mover(node))
    }

    fn cached_source(&self, clone: &Claim, name: &str) -> Option<Arc<Pv>> {
        self.context.cache.pvs.find(|pv| {
            let has_its_claim =
                pv.claim.as_ref().is_some_and(|own| own.name == name && own.namespace == clone.id.namespace);
            has_its_claim && pv.is_bound() && origins::is_of(&self.status.backend.config, pv)
        })
    }

    /// Retained contents may bear that name too. One that this node has is enough for a live read.
    fn cached_content(&self, restore: &Claim, name: &str) -> Option<Arc<Content>> {
        let named = self.context.cache.contents.filter(|content| {
            let is_named = content.owner.name == name && content.owner.namespace == restore.id.namespace;
            is_named && content.status.is_ready && !content.is_let_go
        });
        named.into_iter().max_by_key(|content| content.node.as_ref().is_none_or(|node| *node == self.context.node_name))
    }

    /// The source need not be of this provisioner, so the cache may lack its PV.
    async fn place_drivers_clone(&self, claim: &Claim, class: &Class, name: &str) -> Result<Option<Outcome>> {
        let (context, namespace) = (self.context, &claim.id.namespace);
        if let (Scope::Node, Some(csi_state)) = (self.status.backend.scope(), &self.status.csi_state) {
            if !self.minds() && !context.cache.bound_claims.includes(namespace, name) {
                return Ok(None);
            }
            let (_, source) = origins::bound_claim(&context.kube, namespace, name).await?;
            if let Ok(is_here) = csi_state.is_here(&source, &context.node()) {
                return Ok(is_here.then_some(Outcome::Here(Chooser::Fixed, None)));
            }
        }
        self.place(&claim.spec, class)
    }

    fn nodes_of(&self, class: &Class) -> Option<String> {
        let backend = &self.status.backend;
        let from_class = class.parameters.get(NODES).filter(|_| !backend.features().is_forwarded());
        from_class.or(backend.config.defaults().get(NODES)).cloned()
    }

    fn case<'c>(&'c self, spec: &'c ClaimSpec, kind: &'c str, nodes: Option<&'c str>) -> Case<'c> {
        let is_local = !self.status.backend.config.grants.serves_over_network();
        Case { id: &self.volume, spec, kind, nodes, is_local }
    }

    /// An abridged claim may be of any kind, and may ask for a node under an alias.
    fn may_place_here(&self, spec: &ClaimSpec, class: &Class) -> bool {
        let mut targets = self.status.backend.config.class_match.aliases.values();
        if targets.any(|target| target.strip_prefix(PREFIX).is_some_and(|ours| ours.split('=').next() == Some("node")))
        {
            return true;
        }
        let refused = self.hosts.iter().flat_map(|host| host.refusals.keys()).map(String::as_str);
        let (kinds, nodes) = (refused.chain(["any other"]).collect::<BTreeSet<_>>(), self.nodes_of(class));
        kinds.into_iter().any(|kind| {
            let verdict = placement::place(&self.case(spec, kind, nodes.as_deref()), &self.hosts);
            matches!(verdict, Verdict::Host(node, _) if node == self.context.node_name)
        })
    }

    fn place(&self, spec: &ClaimSpec, class: &Class) -> Result<Option<Outcome>> {
        let (backend, me) = (&self.status.backend, self.context.node_name.as_str());
        let nodes = self.nodes_of(class);
        if backend.scope() == Scope::Cluster {
            if nodes.is_some() || spec.node.is_some() {
                return Err(Kind::Invalid.error(
                    "this backend's volumes lie on no node: remove the class's `nodes` and the claim's wharfinger.dev/node",
                ));
            }
            return Ok(Some(Outcome::Here(Chooser::Fixed, None)));
        }
        let kind = placement::kind_of(spec, &class.parameters);
        let case = self.case(spec, &kind, nodes.as_deref());
        // What has been begun here is finished here, even if another host has begun too.
        if self.has_begun
            && let Verdict::Host(_, chooser) = placement::place(&case, &self.hosts[self.hosts.len() - 1..])
        {
            return Ok(Some(Outcome::Here(chooser, None)));
        }
        if let Some(source) = self.beside.filter(|source| placement::stays_beside(&case, &self.hosts, source)) {
            return Ok((source == me).then_some(Outcome::Here(Chooser::Room, None)));
        }
        match placement::place(&case, &self.hosts) {
            Verdict::Host(node, chooser) => Ok((node == me).then_some(Outcome::Here(chooser, None))),
            Verdict::Nobody(..) if placement::speaker(case.id, &self.hosts) != Some(me) => Ok(None),
            Verdict::Nobody(reason, true) => Ok(Some(Outcome::BackToScheduler(reason))),
            Verdict::Nobody(reason, false) => Err(Kind::Invalid.error(reason)),
        }
    }
}
