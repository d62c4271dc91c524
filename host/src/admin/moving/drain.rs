//! Finds a new node for each volume of one node. Changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use wharfinger_storage::exports::pv_source;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::parameters::NODES;
use wharfinger_storage::model::request::ClaimRef;
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::comma_list;

use super::hosts::{Host, Hosts};
use crate::cluster::api::{KubeApi, list};
use crate::cluster::moves::records::Records;
use crate::cluster::objects::{Move, Order, Phase, Pv, claims_of, has_ended};

pub struct Item {
    pub volume: String,
    pub claim: Option<ClaimRef>,
    pub bytes: u64,
    /// Or why there is none.
    pub to: Result<String, String>,
    /// `None` while a move has taken it away.
    pub pv: Option<Pv>,
    /// That of a move which is under way already.
    pub id: Option<String>,
    pub deletes_source: bool,
}

/// The claims that a pod uses along with this one, by name. They have to end up on one node.
pub async fn companions(kube: &KubeApi, claim: &ClaimRef) -> Result<BTreeSet<String>> {
    Ok(companions_among(&claims_of_pods(kube, &claim.namespace).await?, &claim.name))
}

async fn claims_of_pods(kube: &KubeApi, namespace: &str) -> Result<Vec<Vec<String>>> {
    let several = |pod: Pod| Some(claims_of(&pod).collect::<Vec<_>>()).filter(|all| all.len() > 1 && !has_ended(&pod));
    list("list the pods", &Api::namespaced(kube.client.clone(), namespace), "", several).await
}

fn companions_among(pods: &[Vec<String>], claim: &str) -> BTreeSet<String> {
    let sharing = pods.iter().filter(|claims| claims.iter().any(|name| name == claim));
    sharing.flatten().filter(|name| *name != claim).cloned().collect()
}

/// Whether pods reach it only on its own node.
pub fn holds_its_pods(pv: &Pv) -> bool {
    pv.source.as_ref().and_then(pv_source).is_some_and(|source| source.is_local)
}

fn bytes_of(pv: &Pv) -> u64 {
    size::parse(&pv.capacity).unwrap_or(0)
}

struct Planner<'a> {
    kube: &'a KubeApi,
    hosts: &'a Hosts,
    node: &'a str,
    /// By claim, for each volume that holds its pods: where it is or will be, and its size.
    places: HashMap<String, (String, u64)>,
    /// By host's Lease.
    promised: HashMap<String, u64>,
    /// By namespace.
    pods: HashMap<String, Vec<Vec<String>>>,
}

pub async fn plan(kube: &KubeApi, node: &str) -> Result<Vec<Item>> {
    let hosts = Hosts::read(kube).await?;
    let records = Records::across(kube, hosts.0.iter().map(|host| &host.namespace)).await?;
    let mut moves: Vec<Move> = records.into_iter().map(|(_, found)| found).collect();
    moves.retain(|found| !found.is_clone() && !found.phase.has_ended());
    // After the moves, since one that ends meanwhile has a PV again.
    let all = kube.pvs("", |pv| pv.node().is_some()).await?;

    let mut planner =
        Planner { kube, hosts: &hosts, node, places: HashMap::new(), promised: HashMap::new(), pods: HashMap::new() };
    for pv in all.iter().filter(|pv| pv.is_bound() && holds_its_pods(pv)) {
        let place = ordered(pv).map(|order| order.to).or(pv.node().cloned());
        planner
            .places
            .extend(pv.claim.as_ref().zip(place).map(|(claim, node)| (claim.full_name(), (node, bytes_of(pv)))));
    }
    let going = moves.iter().filter(|found| found.phase != Phase::Aborting);
    planner.places.extend(going.map(|found| (found.claim.full_name(), (found.to.clone(), found.request.bytes))));

    let own = moves.into_iter().filter(|found| found.from == node);
    let mut items: BTreeMap<String, Item> = own.map(|found| (found.volume.clone(), under_way(found))).collect();
    let mut here: Vec<Pv> = all.into_iter().filter(|pv| pv.node().is_some_and(|its| its == node)).collect();
    // The largest are the hardest to place.
    here.sort_by_key(|pv| std::cmp::Reverse(bytes_of(pv)));
    for pv in here {
        let order = ordered(&pv);
        let to = match &order {
            Some(order) => Ok(order.to.clone()),
            None => planner.place(&pv).await?,
        };
        let (volume, claim, bytes) = (pv.name.clone(), pv.claim.clone(), bytes_of(&pv));
        let deletes_source = order.as_ref().is_some_and(|order| order.options.delete_source);
        let id = order.map(|order| order.id);
        items.insert(pv.name.clone(), Item { volume, claim, bytes, to, pv: Some(pv), id, deletes_source });
    }
    let mut items: Vec<Item> = items.into_values().collect();
    // The claims of one pod mostly end alike, and the pod is down until the last of them has moved.
    let ending = |claim: &ClaimRef| (claim.namespace.clone(), claim.name.chars().rev().collect::<String>());
    items.sort_by_key(|item| item.claim.as_ref().map(ending));
    Ok(items)
}

fn ordered(pv: &Pv) -> Option<Order> {
    Order::read(pv.move_order.as_ref()?).ok()
}

fn under_way(found: Move) -> Item {
    let Move { id, volume, claim, to, request, options, phase, .. } = found;
    let to = match phase {
        Phase::Aborting => Err("its last move has been given up, and its host has yet to put its PV back".into()),
        _ => Ok(to),
    };
    let deletes_source = options.delete_source && to.is_ok();
    Item { volume, claim: Some(claim), bytes: request.bytes, to, pv: None, id: Some(id), deletes_source }
}

impl Planner<'_> {
    async fn place(&mut self, pv: &Pv) -> Result<Result<String, String>> {
        let (source, claim) = match (self.hosts.source_of(pv), &pv.claim) {
            (Ok(source), Some(claim)) => (source, claim),
            (source, _) => return Ok(Err(source.err().unwrap_or_else(|| "it has no claim".into()))),
        };
        let class = self.kube.claim(claim).await?.map(|claim| claim.spec.class).unwrap_or_default();
        let found = if class.is_empty() { None } else { self.kube.class(&class).await? };
        let listed = found.and_then(|found| source.advert.class_match.parameters(&found.parameters).remove(NODES));
        let (beside, bytes) = if holds_its_pods(pv) { self.needs_of_pods(claim).await? } else { (None, 0) };
        let bytes = bytes.saturating_add(bytes_of(pv));

        let left = |host: &Host| {
            let promised = self.promised.get(&host.advert.lease_name()).copied().unwrap_or(0);
            (host.room().map(|room| room.saturating_sub(promised)), std::cmp::Reverse(promised))
        };
        let check = |host: &Host| {
            let node = &host.advert.node;
            if host.advert.is_cordoned == Some(true) {
                return Err(format!("node {node} is cordoned"));
            }
            if listed.as_ref().is_some_and(|listed| comma_list(listed).all(|name| name != node)) {
                return Err(format!("the `nodes` of class {class} leave node {node} out"));
            }
            match left(host).0.filter(|left| *left < bytes) {
                Some(left) => Err(format!("node {node} has room for {} more", size::roughly(left))),
                None => Ok(()),
            }
        };
        let wanted =
            self.hosts.targets(source, &class).filter(|(node, _)| beside.as_ref().is_none_or(|its| its == node));
        let (able, reasons): (Vec<_>, Vec<_>) =
            wanted.map(|(_, host)| host.and_then(|host| check(host).map(|()| host))).partition(Result::is_ok);
        let Some(host) = able.into_iter().flatten().max_by_key(|host| left(host)) else {
            let reasons: Vec<String> = reasons.into_iter().filter_map(Result::err).take(3).collect();
            let reasons =
                if reasons.is_empty() { "no other host serves its backend".into() } else { reasons.join("; ") };
            return Ok(Err(match beside {
                Some(node) => format!("its pod has another volume on node {node}, but {reasons}"),
                None => reasons,
            }));
        };
        let promised = self.promised.entry(host.advert.lease_name()).or_default();
        *promised = promised.saturating_add(bytes_of(pv));
        if holds_its_pods(pv) {
            self.places.insert(claim.full_name(), (host.advert.node.clone(), bytes_of(pv)));
        }
        Ok(Ok(host.advert.node.clone()))
    }

    /// The node to which the claim's pods are drawn by their other volumes, and the size of those that are to follow.
    async fn needs_of_pods(&mut self, claim: &ClaimRef) -> Result<(Option<String>, u64)> {
        if !self.pods.contains_key(&claim.namespace) {
            self.pods.insert(claim.namespace.clone(), claims_of_pods(self.kube, &claim.namespace).await?);
        }
        let names = companions_among(&self.pods[&claim.namespace], &claim.name);
        let places = names.iter().filter_map(|name| self.places.get(&format!("{}/{name}", claim.namespace)));
        let (here, elsewhere): (Vec<_>, Vec<_>) = places.partition(|(node, _)| node == self.node);
        let bytes = here.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
        Ok((elsewhere.first().map(|(node, _)| node.clone()), bytes))
    }
}
