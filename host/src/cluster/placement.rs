//! Decides whether a waiting claim is this host's to serve.

use super::objects::{Class, Node, Wish};
use crate::model::description::Scope;
use crate::model::error::{Kind, Result};
use crate::model::parameters::NODES;
use crate::model::request::Parameters;
use crate::model::text::comma_list;

/// Where several hosts may take a claim, all of them do, and creating the PV picks the winner.
pub fn is_for(node: &Node, scope: Scope, wish: &Wish, class: &Class, defaults: &Parameters) -> Result<bool> {
    if class.waits_for_consumer && wish.selected_node.is_none() {
        return Ok(false);
    }
    let nodes = class.parameters.get(NODES).or(defaults.get(NODES));
    if scope == Scope::Cluster {
        if nodes.is_some() || wish.node.is_some() {
            return Err(Kind::Invalid.error(
                "this backend's volumes lie on no node: remove the class's `nodes` and the claim's wharfinger.dev/node",
            ));
        }
        return Ok(true);
    }
    let is_allowed = nodes.is_none_or(|nodes| comma_list(nodes).any(|name| name == node.name));
    let is_allowed = is_allowed && node.lies_in(&class.topology);
    match wish.node.as_ref().or(wish.selected_node.as_ref()) {
        None => Ok(is_allowed),
        Some(chosen) if *chosen != node.name => Ok(false),
        Some(_) if is_allowed => Ok(true),
        Some(chosen) => Err(Kind::Invalid.error(format!(
            "the claim is meant for node {chosen}, which the class's `nodes` or allowedTopologies leave out: choose \
             another node"
        ))),
    }
}
