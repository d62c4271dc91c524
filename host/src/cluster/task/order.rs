//! Whether a waiting claim is this host's to serve.

use std::sync::Arc;

use crate::cluster::controller::Controller;
use crate::cluster::csi::origin;
use crate::cluster::duty::{Duty, Post};
use crate::cluster::objects::{Advert, Claim, Class, DataSource, volume_name};
use crate::cluster::placement::{self, Case, Chooser, Verdict};
use crate::model::csi::OriginKind;
use crate::model::description::Scope;
use crate::model::error::{Kind, Result};
use crate::model::parameters::NODES;

pub struct Order {
    pub claim: Arc<Claim>,
    pub class: Arc<Class>,
    pub chooser: Chooser,
}

/// `has_begun` says that this host may have storage for the claim already.
pub async fn take(
    controller: &Controller,
    duty: &Duty,
    post: &Post,
    claim: &Arc<Claim>,
    has_begun: bool,
) -> Result<Option<Order>> {
    let (wish, config) = (&claim.wish, &post.backend.config);
    let class = class_named(controller, &wish.class).await?;
    if class.provisioner != config.provisioner || (class.waits_for_consumer && wish.selected_node.is_none()) {
        return Ok(None);
    }
    let order = |chooser| Some(Order { claim: claim.clone(), class: class.clone(), chooser });
    let defaults = config.defaults();
    let from_class = class.parameters.get(NODES).filter(|_| config.grants.csi.is_none());
    let nodes = from_class.or(defaults.get(NODES)).map(String::as_str);
    if post.backend.scope() == Scope::Cluster {
        if nodes.is_some() || wish.node.is_some() {
            return Err(Kind::Invalid.error(
                "this backend's volumes lie on no node: remove the class's `nodes` and the claim's wharfinger.dev/node",
            ));
        }
        return Ok(order(Chooser::Fixed));
    }

    // Only the driver on the source's node can copy it.
    if let (Some(DataSource::Copy(OriginKind::Claim, name)), Some(desk)) = (&wish.data_source, &post.desk)
        && let (_, source) = origin::bound_claim(&controller.live, &claim.id.namespace, name).await?
        && let Ok(is_here) = desk.is_here(&source, &controller.node())
    {
        return Ok(order(Chooser::Fixed).filter(|_| is_here));
    }

    let (me, peers) = (controller.node_name.as_str(), controller.cache.peers.all());
    let others = peers
        .iter()
        .filter_map(|peer| peer.live())
        .filter(|host| host.provisioner == config.provisioner && host.node != me && host.standing.is_none());
    let hosts: Vec<Advert> = others.cloned().chain([duty.advert(post, controller)]).collect();
    let (volume, kind) = (volume_name(&claim.id.uid), placement::kind_of(wish, &class.parameters));
    let case = Case { id: &volume, wish, kind: &kind, nodes, is_local: !config.grants.serves_over_network() };
    let could_be_here = || matches!(placement::place(&case, &hosts[hosts.len() - 1..]), Verdict::Host(..));
    match placement::place(&case, &hosts) {
        Verdict::Host(node, chooser) if node == me => Ok(order(chooser)),
        // What has been begun here is finished here, even if the advert does not say so yet.
        Verdict::Host(_, Chooser::Room) if has_begun && could_be_here() => Ok(order(Chooser::Room)),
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
