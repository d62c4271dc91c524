//! Works out where a driver may put a volume, and where it had best.

use std::collections::{BTreeMap, BTreeSet};

use wharfinger_storage::model::csi::{Segment, Spread};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::request::TopologyTerm;

/// By node. `None` for a node that lacks the labels that its driver names.
pub type Sites = BTreeMap<String, Option<Segment>>;

/// Bounds what allowedTopologies can multiply out to.
const MAX_SEGMENTS: usize = 10_000;

pub struct Case<'a> {
    pub claim_name: &'a str,
    pub allowed: &'a [TopologyTerm],
    pub selected_node: Option<&'a str>,
    pub is_strict: bool,
    /// Whether to name the cluster's segments when nothing else narrows them.
    pub is_immediate: bool,
}

/// `no-space` if the selected node will not do.
pub fn spread(case: &Case, sites: &Sites) -> Result<Option<Spread>> {
    let selected = case.selected_node.map(|node| match sites.get(node) {
        Some(Some(segment)) => Ok(segment),
        Some(None) => {
            Err(Kind::Retry.error(format!("node {node} lacks the driver's topology labels: check the driver there")))
        }
        None => Err(Kind::NoSpace.error(format!("the driver is not registered on node {node}: run it there"))),
    });
    let selected = selected.transpose()?;
    let same_keys = |segment: &&Segment| selected.is_none_or(|selected| selected.keys().eq(segment.keys()));
    let mut segments: Vec<Segment> = match (case.allowed, selected) {
        ([], None) if !case.is_immediate => return Ok(None),
        ([], _) => sites.values().flatten().filter(same_keys).cloned().collect::<BTreeSet<_>>(),
        (allowed, _) => multiply_out(allowed)?,
    }
    .into_iter()
    .collect();
    if segments.is_empty() {
        return Err(
            Kind::Retry.error("no node has the driver's topology: run its node plugin, or set allowedTopologies")
        );
    }
    let Some(selected) = selected else {
        return Ok(Some(Spread::new(&segments, turn(case.claim_name) as usize % segments.len())));
    };
    let covers = |segment: &Segment| segment.iter().all(|(key, value)| selected.get(key) == Some(value));
    let mut first = segments.iter().position(covers).ok_or_else(|| {
        Kind::Invalid
            .error("allowedTopologies leave the node out, or use labels that are not the driver's: correct them")
    })?;
    if case.is_strict {
        segments = vec![selected.clone()];
        first = 0;
    }
    Ok(Some(Spread::new(&segments, first)))
}

fn multiply_out(terms: &[TopologyTerm]) -> Result<BTreeSet<Segment>> {
    let count = |term: &TopologyTerm| term.values().map(Vec::len).fold(1, usize::saturating_mul);
    if terms.iter().map(count).fold(0, usize::saturating_add) > MAX_SEGMENTS {
        return Err(
            Kind::Invalid.error(format!("allowedTopologies give over {MAX_SEGMENTS} combinations: narrow them"))
        );
    }
    let extend = |segments: Vec<Segment>, (key, values): (&String, &Vec<String>)| {
        let with = |segment: &Segment, value: &String| {
            segment.clone().into_iter().chain([(key.clone(), value.clone())]).collect()
        };
        segments.iter().flat_map(|segment| values.iter().map(move |value| with(segment, value))).collect()
    };
    let all = terms.iter().flat_map(|term| term.iter().fold(vec![Segment::new()], extend));
    Ok(all.filter(|segment| !segment.is_empty()).collect())
}

/// The claims of one StatefulSet pod get the same turn, and the next pod's get the next. The hash is
/// external-provisioner's, 32-bit FNV-1, so that a set goes on in the order that it began in.
fn turn(claim_name: &str) -> u32 {
    let numbered = claim_name.rsplit_once('-').and_then(|(rest, ordinal)| Some((rest, ordinal.parse::<u32>().ok()?)));
    let (set, ordinal) =
        numbered.map_or((claim_name, 0), |(rest, ordinal)| (rest.rsplit('-').next().unwrap_or(rest), ordinal));
    set.bytes()
        .fold(0x811c_9dc5, |hash: u32, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte))
        .wrapping_add(ordinal)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANY: Case =
        Case { claim_name: "data", allowed: &[], selected_node: None, is_strict: false, is_immediate: true };

    /// The preferred zones, in order.
    fn zones(case: Case) -> Result<String, Kind> {
        let site = |(node, zone): (&str, &str)| (node.into(), Some([("zone".into(), zone.into())].into()));
        let mut sites: Sites = [("n1", "a"), ("n2", "b"), ("n3", "c"), ("n4", "c")].map(site).into();
        sites.insert("unlabelled".into(), None);
        let spread = spread(&case, &sites).map_err(|error| error.kind)?;
        Ok(spread.iter().flat_map(Spread::preferred).map(|segment| segment["zone"].clone()).collect())
    }

    #[test]
    fn the_selected_node_comes_first_or_alone() {
        let allowed = &[[("zone".into(), vec!["b".into(), "a".into()])].into()];
        let on = |node| Case { selected_node: Some(node), ..ANY };
        assert_eq!(zones(on("n2")).unwrap(), "bca");
        assert_eq!(zones(Case { is_strict: true, ..on("n3") }).unwrap(), "c");
        assert_eq!(zones(Case { allowed, ..on("n2") }).unwrap(), "ba");
        assert_eq!(zones(Case { allowed, is_strict: true, ..on("n3") }), Err(Kind::Invalid));
        assert_eq!(zones(on("absent")), Err(Kind::NoSpace));
        assert_eq!(zones(on("unlabelled")), Err(Kind::Retry));
        assert_eq!(zones(Case { is_immediate: false, ..ANY }).unwrap(), "");
    }

    #[test]
    fn a_stateful_set_spreads_over_the_zones_and_a_pods_claims_stay_together() {
        let first = |claim_name| zones(Case { claim_name, ..ANY }).unwrap().remove(0);
        assert_eq!(BTreeSet::from(["data-db-0", "data-db-1", "data-db-2"].map(first)).len(), 3);
        assert_eq!(first("data-db-1"), first("logs-db-1"));
        assert_eq!(turn("a"), 0x050c_5d7e);
    }
}
