//! Whether a waiting claim is this host's to serve.

use std::sync::Arc;

use wharfinger_storage::Cloning;
use wharfinger_storage::model::class_match;
use wharfinger_storage::model::csi::OriginKind;
use wharfinger_storage::model::description::Scope;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::parameters::NODES;
use wharfinger_storage::model::request::Parameters;

use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::cache::Reservation;
use crate::cluster::context::Context;
use crate::cluster::objects::{Advert, Claim, ClaimSpec, Class, DataSource, claim_digest, volume_name};
use crate::cluster::origins::Source;
use crate::cluster::placement::{Case, Chooser, Verdict};
use crate::cluster::{origins, placement};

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
    let config = &status.backend.config;
    let (mut claim, mut class) = (claim.clone(), class_named(context, &claim.spec.class).await?);
    if class.provisioner != config.provisioner || (class.waits_for_consumer && claim.spec.selected_node.is_none()) {
        return Ok(None);
    }
    match config.taker(&class.parameters) {
        Ok(name) if name == config.name && !is_for_a_peer(context, &class, Some(&config.class_match.when)) => {}
        Err(problem) if !is_for_a_peer(context, &class, None) => return Err(Kind::Invalid.error(problem)),
        _ => return Ok(None),
    }
    if !config.class_match.aliases.is_empty() {
        claim = Arc::unwrap_or_clone(claim).without_aliases(&config.class_match).into();
        class = Arc::unwrap_or_clone(class).without_aliases(&config.class_match).into();
    }
    if !claim.spec.is_fresh && !claim.spec.awaits_import {
        check_no_old_data(context, &claim)?;
    }
    let source = match &claim.spec.data_source {
        Some(DataSource::Copy(OriginKind::Claim, name)) if status.backend.features().cloning != Cloning::ByDriver => {
            Some(Box::new(Source::find(&context.kube, config, &claim.id.namespace, name).await?))
        }
        _ => None,
    };
    let mut assignment = Assignment { claim, class, chooser: Chooser::Fixed, source };
    let Some(chooser) = choose(context, state, status, &assignment, has_begun).await? else { return Ok(None) };
    assignment.chooser = chooser;
    Ok(Some(assignment))
}

/// An empty volume would look to the claim's pods as if their data were lost, and they would write on.
fn check_no_old_data(context: &Context, claim: &Claim) -> Result<()> {
    const OR_FRESH: &str = "For an empty volume, annotate the claim with wharfinger.dev/fresh=true";
    match context.cache.reservation(&claim.id.full_name()) {
        Some(Reservation::Open(pv)) => {
            return Err(Kind::Invalid.error(format!(
                "PV {pv} is reserved for this claim: if they do not bind, ask for its class and modes, and for no more \
                 than its size. {OR_FRESH}"
            )));
        }
        Some(Reservation::JustEnded) => return Err(Kind::Pending.error("the claim is being bound")),
        None => {}
    }
    let (digest, provisioner, mut keepers) = (claim_digest(claim.id.full_name()), &claim.spec.provisioner, Vec::new());
    let me = &context.node_name;
    for (name, state) in &context.backends_of(provisioner) {
        let status = state.status().ok_or_else(|| Kind::Pending.error("a backend's marks have not been read yet"))?;
        keepers.extend(status.awaited.includes(&digest).then(|| (me.clone(), Advert::lease_of(me, name))));
    }
    // Under cluster scope every host has the same store, so a silent one knows nothing more.
    for peer in context.cache.peers.all() {
        let counts =
            |host: &&Advert| host.provisioner == *provisioner && (host.leadership.is_none() || peer.alive().is_some());
        let keeper = peer.keeper.as_ref().filter(|host| counts(host) && host.awaited.includes(&digest));
        keepers.extend(keeper.map(|host| (host.node.clone(), peer.lease.clone())));
    }
    keepers.into_iter().min().map_or(Ok(()), |(node, lease)| {
        Err(Kind::Invalid.error(format!(
            "node {node} has data that another cluster kept for a claim of this name: run `wharfinger recover` there, or \
             if its host is gone for good, delete Lease {lease}. {OR_FRESH}"
        )))
    })
}

/// Hosts with different configs may share a provisioner.
fn is_for_a_peer(context: &Context, class: &Class, own: Option<&Parameters>) -> bool {
    let asks_more = |host: &Advert| {
        let when = &host.class_match.when;
        host.provisioner == class.provisioner
            && own.is_none_or(|own| when.len() > own.len())
            && class_match::takes(when, &class.parameters)
    };
    context.cache.peers.find(|peer| peer.alive().is_some_and(asks_more)).is_some()
}

/// What gives the claim to this host, if anything does.
async fn choose(
    context: &Context,
    state: &BackendState,
    status: &BackendStatus,
    assignment: &Assignment,
    has_begun: bool,
) -> Result<Option<Chooser>> {
    let (Assignment { claim, class, .. }, config) = (assignment, &status.backend.config);
    let (mut spec, defaults) = (&claim.spec, config.defaults());
    let from_class = class.parameters.get(NODES).filter(|_| !status.backend.features().is_forwarded());
    let nodes = from_class.or(defaults.get(NODES)).map(String::as_str);
    if status.backend.scope() == Scope::Cluster {
        if nodes.is_some() || spec.node.is_some() {
            return Err(Kind::Invalid.error(
                "this backend's volumes lie on no node: remove the class's `nodes` and the claim's wharfinger.dev/node",
            ));
        }
        return Ok(Some(Chooser::Fixed));
    }
    // Only the source's node can copy it.
    if let (Some(DataSource::Copy(OriginKind::Claim, name)), Some(csi_state)) = (&spec.data_source, &status.csi_state)
        && let (_, source) = origins::bound_claim(&context.kube, &claim.id.namespace, name).await?
        && let Ok(is_here) = csi_state.is_here(&source, &context.node())
    {
        return Ok(is_here.then_some(Chooser::Fixed));
    }
    let pinned;
    if let Some(node) = assignment.source.as_ref().and_then(|source| source.pv.node()) {
        if spec.node.as_ref().is_some_and(|asked| asked != node) {
            return Err(
                Kind::Invalid.error(format!("a clone is made on its source's node: ask for {node}, or for none"))
            );
        }
        pinned = ClaimSpec { node: Some(node.clone()), ..spec.clone() };
        spec = &pinned;
    }

    let (me, peers, name) = (context.node_name.as_str(), context.cache.peers.all(), config.key());
    let is_rival = |host: &&Advert| {
        host.node != me
            && host.leadership.is_none()
            && class_match::backend_key(&host.provisioner, &host.class_match.when) == name
    };
    let others = peers.iter().filter_map(|peer| peer.alive()).filter(is_rival);
    let hosts: Vec<Advert> = others.cloned().chain([context.advert(state, status)]).collect();
    let (volume, kind) = (volume_name(&claim.id.uid), placement::kind_of(spec, &class.parameters));
    let case = Case { id: &volume, spec, kind: &kind, nodes, is_local: !config.grants.serves_over_network() };
    let could_be_here = || matches!(placement::place(&case, &hosts[hosts.len() - 1..]), Verdict::Host(..));
    match placement::place(&case, &hosts) {
        Verdict::Host(node, chooser) if node == me => Ok(Some(chooser)),
        // What has been begun here is finished here, even if the advert does not say so yet.
        Verdict::Host(_, Chooser::Room) if has_begun && could_be_here() => Ok(Some(Chooser::Room)),
        Verdict::Nobody(reason, is_for_scheduler) if placement::speaker(case.id, &hosts) == Some(me) => {
            if is_for_scheduler {
                context.kube.reschedule(claim).await?;
            }
            Err(Kind::Invalid.error(reason))
        }
        Verdict::Host(..) | Verdict::Nobody(..) => Ok(None),
    }
}

async fn class_named(context: &Context, name: &str) -> Result<Arc<Class>> {
    if let Some(class) = context.cache.classes.get(name) {
        return Ok(class);
    }
    // It may be newer than the cache.
    let class = context.kube.class(name).await?;
    class.map(Arc::new).ok_or_else(|| Kind::Invalid.error(format!("StorageClass {name:?} does not exist: create it")))
}
