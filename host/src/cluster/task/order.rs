//! Whether a waiting claim is this host's to serve.

use std::sync::Arc;

use crate::cluster::cache::Reservation;
use crate::cluster::controller::Controller;
use crate::cluster::duty::{Duty, Post};
use crate::cluster::objects::{Advert, Claim, Class, DataSource, Wish, claim_digest, volume_name};
use crate::cluster::origins::{self, Source};
use crate::cluster::placement::{self, Case, Chooser, Verdict};
use crate::model::csi::OriginKind;
use crate::model::description::Scope;
use crate::model::dialect;
use crate::model::error::{Kind, Result};
use crate::model::parameters::NODES;
use crate::model::request::Parameters;

/// The claim and the class are in our own words, whatever aliases they use.
pub struct Order {
    pub claim: Arc<Claim>,
    pub class: Arc<Class>,
    pub chooser: Chooser,
    pub source: Option<Box<Source>>,
}

/// `has_begun` says that this host may have storage for the claim already.
pub async fn take(
    controller: &Controller,
    duty: &Duty,
    post: &Post,
    claim: &Arc<Claim>,
    has_begun: bool,
) -> Result<Option<Order>> {
    let config = &post.backend.config;
    let (mut claim, mut class) = (claim.clone(), class_named(controller, &claim.wish.class).await?);
    if class.provisioner != config.provisioner || (class.waits_for_consumer && claim.wish.selected_node.is_none()) {
        return Ok(None);
    }
    match config.taker(&class.parameters) {
        Ok(name) if name == config.name && !is_for_a_peer(controller, &class, Some(&config.dialect.when)) => {}
        Err(problem) if !is_for_a_peer(controller, &class, None) => return Err(Kind::Invalid.error(problem)),
        _ => return Ok(None),
    }
    if !config.dialect.aliases.is_empty() {
        claim = Arc::unwrap_or_clone(claim).in_dialect(&config.dialect).into();
        class = Arc::unwrap_or_clone(class).in_dialect(&config.dialect).into();
    }
    if !claim.wish.is_fresh && !claim.wish.awaits_import {
        check_no_old_data(controller, &claim)?;
    }
    let source = match (&claim.wish.data_source, &config.grants.csi) {
        (Some(DataSource::Copy(OriginKind::Claim, name)), None) => {
            Some(Box::new(Source::find(&controller.live, config, &claim.id.namespace, name).await?))
        }
        _ => None,
    };
    let mut order = Order { claim, class, chooser: Chooser::Fixed, source };
    let Some(chooser) = choose(controller, duty, post, &order, has_begun).await? else { return Ok(None) };
    order.chooser = chooser;
    Ok(Some(order))
}

/// An empty volume would look to the claim's pods as if their data were lost, and they would write on.
fn check_no_old_data(controller: &Controller, claim: &Claim) -> Result<()> {
    const OR_FRESH: &str = "For an empty volume, annotate the claim with wharfinger.dev/fresh=true";
    match controller.cache.reservation(&claim.id.full_name()) {
        Some(Reservation::Open(pv)) => {
            return Err(Kind::Invalid.error(format!(
                "PV {pv} is reserved for this claim: if they do not bind, ask for its class and modes, and for no more \
                 than its size. {OR_FRESH}"
            )));
        }
        Some(Reservation::JustEnded) => return Err(Kind::Pending.error("the claim is being bound")),
        None => {}
    }
    let (digest, provisioner, mut keepers) = (claim_digest(claim.id.full_name()), &claim.wish.provisioner, Vec::new());
    let me = &controller.node_name;
    for (name, duty) in &controller.duties_of(provisioner) {
        let post = duty.post().ok_or_else(|| Kind::Pending.error("a backend's marks have not been read yet"))?;
        keepers.extend(post.awaited.includes(&digest).then(|| (me.clone(), Advert::lease_of(me, name))));
    }
    // Under cluster scope every host has the same store, so a silent one knows nothing more.
    for peer in controller.cache.peers.all() {
        let counts =
            |host: &&Advert| host.provisioner == *provisioner && (host.standing.is_none() || peer.live().is_some());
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
fn is_for_a_peer(controller: &Controller, class: &Class, own: Option<&Parameters>) -> bool {
    let asks_more = |host: &Advert| {
        let when = &host.dialect.when;
        host.provisioner == class.provisioner
            && own.is_none_or(|own| when.len() > own.len())
            && dialect::takes(when, &class.parameters)
    };
    controller.cache.peers.find(|peer| peer.live().is_some_and(asks_more)).is_some()
}

/// What gives the claim to this host, if anything does.
async fn choose(
    controller: &Controller,
    duty: &Duty,
    post: &Post,
    order: &Order,
    has_begun: bool,
) -> Result<Option<Chooser>> {
    let (Order { claim, class, .. }, config) = (order, &post.backend.config);
    let (mut wish, defaults) = (&claim.wish, config.defaults());
    let from_class = class.parameters.get(NODES).filter(|_| config.grants.csi.is_none());
    let nodes = from_class.or(defaults.get(NODES)).map(String::as_str);
    if post.backend.scope() == Scope::Cluster {
        if nodes.is_some() || wish.node.is_some() {
            return Err(Kind::Invalid.error(
                "this backend's volumes lie on no node: remove the class's `nodes` and the claim's wharfinger.dev/node",
            ));
        }
        return Ok(Some(Chooser::Fixed));
    }
    // Only the source's node can copy it.
    if let (Some(DataSource::Copy(OriginKind::Claim, name)), Some(desk)) = (&wish.data_source, &post.desk)
        && let (_, source) = origins::bound_claim(&controller.live, &claim.id.namespace, name).await?
        && let Ok(is_here) = desk.is_here(&source, &controller.node())
    {
        return Ok(is_here.then_some(Chooser::Fixed));
    }
    let pinned;
    if let Some(node) = order.source.as_ref().and_then(|source| source.pv.node()) {
        if wish.node.as_ref().is_some_and(|asked| asked != node) {
            return Err(
                Kind::Invalid.error(format!("a clone is made on its source's node: ask for {node}, or for none"))
            );
        }
        pinned = Wish { node: Some(node.clone()), ..wish.clone() };
        wish = &pinned;
    }

    let (me, peers, name) = (controller.node_name.as_str(), controller.cache.peers.all(), config.duty());
    let is_rival = |host: &&Advert| {
        host.node != me && host.standing.is_none() && dialect::duty(&host.provisioner, &host.dialect.when) == name
    };
    let others = peers.iter().filter_map(|peer| peer.live()).filter(is_rival);
    let hosts: Vec<Advert> = others.cloned().chain([duty.advert(post, controller)]).collect();
    let (volume, kind) = (volume_name(&claim.id.uid), placement::kind_of(wish, &class.parameters));
    let case = Case { id: &volume, wish, kind: &kind, nodes, is_local: !config.grants.serves_over_network() };
    let could_be_here = || matches!(placement::place(&case, &hosts[hosts.len() - 1..]), Verdict::Host(..));
    match placement::place(&case, &hosts) {
        Verdict::Host(node, chooser) if node == me => Ok(Some(chooser)),
        // What has been begun here is finished here, even if the advert does not say so yet.
        Verdict::Host(_, Chooser::Room) if has_begun && could_be_here() => Ok(Some(Chooser::Room)),
        Verdict::Nobody(reason, is_for_scheduler) if placement::speaker(case.id, &hosts) == Some(me) => {
            if is_for_scheduler {
                controller.live.reschedule(claim).await?;
            }
            Err(Kind::Invalid.error(reason))
        }
        Verdict::Host(..) | Verdict::Nobody(..) => Ok(None),
    }
}

async fn class_named(controller: &Controller, name: &str) -> Result<Arc<Class>> {
    if let Some(class) = controller.cache.classes.get(name) {
        return Ok(class);
    }
    // It may be newer than the cache.
    let class = controller.live.class(name).await?;
    class.map(Arc::new).ok_or_else(|| Kind::Invalid.error(format!("StorageClass {name:?} does not exist: create it")))
}
