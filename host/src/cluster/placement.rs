//! Decides which host serves a waiting claim. Each host works it out alone, from the same adverts.
//! Should two disagree and both act, creating the PV picks the winner.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::text::{comma_list, sha256};

use super::objects::{Advert, ClaimSpec};

pub struct Case<'a> {
    /// The volume's name.
    pub id: &'a str,
    pub spec: &'a ClaimSpec,
    /// From [`kind_of`].
    pub kind: &'a str,
    /// The class's `nodes`.
    pub nodes: Option<&'a str>,
    /// Whether pods reach the volume only on its own node.
    pub is_local: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chooser {
    /// The claim's annotation, or the backend's Lease.
    Fixed,
    Scheduler,
    Room,
}

#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    Host(&'a str, Chooser),
    /// With the reason, and whether the scheduler should choose again.
    Nobody(String, bool),
}

/// Claims of one kind draw on the same space.
pub fn kind_of(spec: &ClaimSpec, class: &Parameters) -> String {
    let traits = (class, &spec.parameters, &spec.mode, &spec.limit);
    sha256(serde_json::json!(traits).to_string())[..16].into()
}

pub fn place<'a>(case: &Case, hosts: &'a [Arc<Advert>]) -> Verdict<'a> {
    let spec = case.spec;
    let bytes = spec.bytes();
    // A host that has begun has taken the room that it needs. What it has refused since were other claims.
    let has_begun = |host: &Advert| host.is_making(case.id);
    let is_full =
        |host: &'a Advert| host.refusals.get(case.kind).filter(|refusal| bytes >= refusal.bytes && !has_begun(host));
    let is_begun = hosts.iter().any(|host| has_begun(host) && obstacle(case, host).is_none());
    let on = |node: &str| match hosts.iter().find(|host| host.node == node) {
        Some(host) => obstacle(case, host).map_or(Ok(host), Err),
        None => Err(format!("no host there serves {}: start one, or choose another node", spec.provisioner)),
    };
    if let Some(node) = &spec.node {
        return match on(node) {
            Ok(host) => Verdict::Host(&host.node, Chooser::Fixed),
            Err(reason) => Verdict::Nobody(format!("the claim asks for node {node}, but {reason}"), false),
        };
    }
    match spec.selected_node.as_ref().map(|node| (node, on(node))) {
        Some((_, Ok(host))) if case.is_local || has_begun(host) || (is_full(host).is_none() && !is_begun) => {
            return Verdict::Host(&host.node, Chooser::Scheduler);
        }
        Some((node, Err(reason))) if case.is_local => {
            return Verdict::Nobody(format!("the scheduler chose node {node}, but {reason}"), true);
        }
        _ => {}
    }
    let heeds_cordons = heeds_cordons(case, hosts);
    let is_shunned = |host: &Advert| heeds_cordons && host.is_cordoned == Some(true) && !has_begun(host);
    // No pod could start beside a local volume there. Other volumes work, so such a node is their last resort.
    let cordon = |host: &Advert| (case.is_local && is_shunned(host)).then(|| CORDONED.into());
    let hindrance = |host: &'a Advert| {
        obstacle(case, host).or_else(|| is_full(host).map(|refusal| refusal.reason.clone())).or_else(|| cordon(host))
    };
    // Room is only a hint: a host that seems to have too little is tried last, and says so itself.
    // One that has begun goes first, since taking the storage has lowered its room.
    // One that is behind starts no work, and nothing says for how long.
    let rank =
        |host: &Advert| (has_begun(host), !is_shunned(host), host.room >= bytes, !host.is_behind, score(case.id, host));
    let able = hosts.iter().filter(|host| hindrance(host).is_none()).map(|host| (rank(host), host));
    if let Some((_, host)) = able.max_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal)) {
        return Verdict::Host(&host.node, Chooser::Room);
    }
    let mut reasons: Vec<String> =
        hosts.iter().filter_map(|host| Some(format!("{}: {}", host.node, hindrance(host)?))).collect();
    // Those that the class leaves out last, since an event has room for few.
    reasons.sort_by_key(|reason| (reason.ends_with(LEFT_OUT), reason.clone()));
    Verdict::Nobody(format!("no host can take the claim. {}", reasons.join("; ")), false)
}

/// Whether a clone that any of these hosts could make is left to its source's.
pub fn stays_beside(case: &Case, hosts: &[Arc<Advert>], source: &str) -> bool {
    let is_free = case.spec.node.is_none() && (case.spec.selected_node.is_none() || !case.is_local);
    let is_able = |host: &Advert| {
        let is_full = host.refusals.get(case.kind).is_some_and(|refusal| case.spec.bytes() >= refusal.bytes);
        obstacle(case, host).is_none() && !is_full && host.is_cordoned != Some(true)
    };
    is_free && hosts.iter().all(|host| if host.node == source { is_able(host) } else { !host.is_making(case.id) })
}

/// The one host that looks after a claim that none can take. One that is behind might not know of it.
pub fn speaker<'a>(id: &str, hosts: &'a [Arc<Advert>]) -> Option<&'a str> {
    hosts.iter().max_by_key(|host| (!host.is_behind, draw(id, host))).map(|host| host.node.as_str())
}

/// How a host's advert has changed.
pub struct Change<'a> {
    old: &'a Advert,
    new: &'a Advert,
    /// Whether more than its room, its refusals and what it is making have changed.
    is_broad: bool,
}

impl<'a> Change<'a> {
    pub fn new(old: &'a Advert, new: &'a Advert) -> Self {
        let Advert { room, making, refusals, .. } = new.clone();
        Self { old, new, is_broad: Advert { room, making, refusals, ..old.clone() } != *new }
    }

    /// Whether a claim may get another verdict or another speaker. A clone that lacks its source is not placed at all.
    pub fn may_move(&self, id: &str, spec: &ClaimSpec, lacks_source: bool) -> bool {
        if self.is_broad {
            return true;
        }
        if lacks_source || spec.node.is_some() {
            return false;
        }
        let standing = |host: &Advert| (host.is_making(id), host.room >= spec.bytes(), magnitude(host));
        self.old.refusals != self.new.refusals || standing(self.old) != standing(self.new)
    }
}

const LEFT_OUT: &str = "the class's `nodes` or allowedTopologies leave that node out";
const CORDONED: &str = "the node is cordoned: uncordon it, or name it in the claim's wharfinger.dev/node";

/// A host that knows no cordons would leave a claim to a cordoned one, which would leave it to that host.
fn heeds_cordons(case: &Case, hosts: &[Arc<Advert>]) -> bool {
    !names_one_node(case.nodes) && hosts.iter().all(|host| host.is_cordoned.is_some())
}

/// For a class's `nodes`.
pub fn names_one_node(nodes: Option<&str>) -> bool {
    nodes.is_some_and(|nodes| comma_list(nodes).count() == 1)
}

fn obstacle(case: &Case, host: &Advert) -> Option<String> {
    let is_listed = case.nodes.is_none_or(|nodes| comma_list(nodes).any(|name| name == host.node));
    if is_listed && !host.outside.contains(&case.spec.class) { host.problem.clone() } else { Some(LEFT_OUT.into()) }
}

fn draw(id: &str, host: &Advert) -> u32 {
    Sha256::digest(format!("{id} {}", host.node)).iter().take(4).fold(0, |draw, byte| draw << 8 | u32::from(*byte))
}

fn magnitude(host: &Advert) -> u32 {
    host.room.max(1).ilog2()
}

/// Weighted rendezvous hashing: a host wins a share of the claims in proportion to its room. The
/// weight is coarse, so that hosts agree while that room changes.
fn score(id: &str, host: &Advert) -> f64 {
    let weight = f64::from(magnitude(host)).exp2();
    weight / -((f64::from(draw(id, host)) + 0.5) / 2f64.powi(32)).ln()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::objects::Refusal;

    fn host(node: &str, gibibytes: u64) -> Advert {
        Advert { node: node.into(), room: gibibytes << 30, ..Default::default() }
    }

    fn place(case: &Case, hosts: &[Advert]) -> Verdict<'static> {
        super::place(case, Vec::leak(hosts.iter().cloned().map(Arc::new).collect()))
    }

    fn spec() -> ClaimSpec {
        ClaimSpec { class: "class".into(), size: "2Gi".into(), ..Default::default() }
    }

    fn full(mut host: Advert, gibibytes: u64) -> Advert {
        host.refusals.insert("kind".into(), Refusal { bytes: gibibytes << 30, reason: "full".into() });
        host
    }

    #[test]
    fn the_annotation_comes_first_then_the_scheduler_then_room() {
        let hosts = [host("small", 1), host("large", 8), full(host("full", 64), 2)];
        let cases = [
            (Some("small"), Some("large"), false, Verdict::Host("small", Chooser::Fixed)),
            (None, Some("small"), false, Verdict::Host("small", Chooser::Scheduler)),
            (None, Some("full"), true, Verdict::Host("full", Chooser::Scheduler)),
            (None, Some("full"), false, Verdict::Host("large", Chooser::Room)),
            (None, Some("diskless"), false, Verdict::Host("large", Chooser::Room)),
            (None, None, true, Verdict::Host("large", Chooser::Room)),
        ];
        for (node, selected, is_local, expected) in cases {
            let spec = ClaimSpec { node: node.map(Into::into), selected_node: selected.map(Into::into), ..spec() };
            assert_eq!(place(&Case { id: "id", spec: &spec, kind: "kind", nodes: None, is_local }, &hosts), expected);
        }
    }

    #[test]
    fn a_claim_that_nobody_can_take_gets_every_reason() {
        let broken = Advert { problem: Some("no disk".into()), ..host("c", 8) };
        let hosts = [host("a", 8), full(host("b", 8), 1), broken];
        let verdict =
            place(&Case { id: "id", spec: &spec(), kind: "kind", nodes: Some("b, c"), is_local: false }, &hosts);
        assert_eq!(
            verdict,
            Verdict::Nobody(format!("no host can take the claim. b: full; c: no disk; a: {LEFT_OUT}"), false)
        );
    }

    #[test]
    fn a_host_that_has_begun_keeps_the_claim_though_its_room_has_shrunk() {
        let hosts = [host("other", 64), Advert { making: vec!["id".into()], ..host("begun", 1) }];
        let verdict = place(&Case { id: "id", spec: &spec(), kind: "kind", nodes: None, is_local: false }, &hosts);
        assert_eq!(verdict, Verdict::Host("begun", Chooser::Room));
    }

    #[test]
    fn a_host_that_has_begun_keeps_the_claim_whatever_it_has_refused_and_the_scheduler_prefers() {
        let hosts = [host("other", 64), full(Advert { making: vec!["id".into()], ..host("begun", 1) }, 2)];
        let cases = [(None, Chooser::Room), (Some("other"), Chooser::Room), (Some("begun"), Chooser::Scheduler)];
        for (selected, chooser) in cases {
            let spec = ClaimSpec { selected_node: selected.map(Into::into), ..spec() };
            let verdict = place(&Case { id: "id", spec: &spec, kind: "kind", nodes: None, is_local: false }, &hosts);
            assert_eq!(verdict, Verdict::Host("begun", chooser));
        }
    }

    #[test]
    fn a_host_that_is_behind_gets_a_claim_only_if_no_other_has_room() {
        let behind = Advert { is_behind: true, ..host("behind", 1 << 20) };
        for (room, chosen) in [(2, "other"), (1, "behind")] {
            let hosts = [behind.clone(), host("other", room)];
            let verdict = place(&Case { id: "id", spec: &spec(), kind: "kind", nodes: None, is_local: false }, &hosts);
            assert_eq!(verdict, Verdict::Host(chosen, Chooser::Room));
        }
    }

    fn with_cordon(node: &str, gibibytes: u64, is_cordoned: bool) -> Advert {
        Advert { is_cordoned: Some(is_cordoned), ..host(node, gibibytes) }
    }

    #[test]
    fn a_cordoned_node_gets_only_the_claims_that_are_meant_for_it_or_that_it_has_begun() {
        let hosts = [with_cordon("cordoned", 1 << 20, true), with_cordon("open", 1, false)];
        let begun = [Advert { making: vec!["id".into()], ..hosts[0].clone() }, hosts[1].clone()];
        let it = Some("cordoned");
        let cases = [
            (None, None, None, &hosts, Verdict::Host("open", Chooser::Room)),
            (None, None, Some("cordoned,open"), &hosts, Verdict::Host("open", Chooser::Room)),
            (it, None, None, &hosts, Verdict::Host("cordoned", Chooser::Fixed)),
            (None, it, None, &hosts, Verdict::Host("cordoned", Chooser::Scheduler)),
            (None, None, it, &hosts, Verdict::Host("cordoned", Chooser::Room)),
            (None, None, None, &begun, Verdict::Host("cordoned", Chooser::Room)),
        ];
        for (node, selected, nodes, hosts, expected) in cases {
            let spec = ClaimSpec { node: node.map(Into::into), selected_node: selected.map(Into::into), ..spec() };
            for is_local in [true, false] {
                assert_eq!(place(&Case { id: "id", spec: &spec, kind: "kind", nodes, is_local }, hosts), expected);
            }
        }
    }

    #[test]
    fn beside_a_host_that_knows_no_cordons_every_claim_goes_where_that_host_expects() {
        let hosts = [with_cordon("a", 8, true), with_cordon("b", 8, false), host("released", 8)];
        let as_it_reads_them = hosts.clone().map(|host| Advert { is_cordoned: None, ..host });
        for id in (0..100).map(|index| index.to_string()) {
            let case = Case { id: &id, spec: &spec(), kind: "kind", nodes: None, is_local: true };
            assert_eq!(place(&case, &hosts), place(&case, &as_it_reads_them));
        }
    }

    #[test]
    fn only_a_change_that_placement_heeds_may_move_a_claim() {
        let (old, spec) = (host("a", 10), ClaimSpec { size: "9Gi".into(), ..spec() });
        let making = |id: &str| Advert { making: vec![id.into()], ..old.clone() };
        // Whether it may move a plain claim, and a clone that lacks its source.
        let cases = [
            (host("a", 11), [false, false]),
            (making("another"), [false, false]),
            (host("a", 8), [true, false]),
            (host("a", 16), [true, false]),
            (making("id"), [true, false]),
            (full(old.clone(), 1), [true, false]),
            (Advert { is_behind: true, ..old.clone() }, [true, true]),
            (Advert { is_cordoned: Some(true), ..old.clone() }, [true, true]),
            (Advert { problem: Some("no disk".into()), ..old.clone() }, [true, true]),
        ];
        for (new, expected) in cases {
            let moves = [false, true].map(|lacks_source| Change::new(&old, &new).may_move("id", &spec, lacks_source));
            assert_eq!(moves, expected, "{new:?}");
        }
    }

    #[test]
    fn claims_spread_in_proportion_to_room() {
        let hosts = [host("a", 16), host("b", 16), host("c", 32)];
        let wins = |node| {
            let spec = spec();
            let goes_there = |id: &String| {
                place(&Case { id, spec: &spec, kind: "kind", nodes: None, is_local: false }, &hosts)
                    == Verdict::Host(node, Chooser::Room)
            };
            (0..2000).map(|index| index.to_string()).filter(goes_there).count()
        };
        assert!((440..560).contains(&wins("a")) && (930..1070).contains(&wins("c")));
    }
}
