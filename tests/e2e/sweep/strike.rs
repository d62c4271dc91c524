//! The sweep itself. Each case has a volume of its own, so one kill of the host serves for all.

use super::effects::Effects;
use super::sample::assert_effects;
use super::settle::{count_down, pvs, settle, wait_until_writes_stop};
use super::stage::{GROWN, Operation, SMALL, Stage, Strike, new_claim};
use crate::world::*;

struct Point {
    operation: Operation,
    /// As `name#count`.
    effect: String,
    strike: Strike,
}

struct Case {
    point: Point,
    claim: Claim,
}

pub fn sweep(stage: &mut impl Stage, effects: &Effects) {
    stage.start("");
    assert_effects(stage, effects);

    let of_provision = points(stage, Operation::Provision, effects.provision);
    let mut of_the_rest = points(stage, Operation::Expand, effects.expand);
    of_the_rest.extend(points(stage, Operation::Delete, effects.delete));
    let count = of_provision.len() + of_the_rest.len();

    let kept = sweep_provision(stage, of_provision);
    sweep_expand_and_delete(stage, of_the_rest, kept);
    eprintln!("Struck {count} points.");
}

fn points(stage: &impl Stage, operation: Operation, effects: &[&str]) -> Vec<Point> {
    let mut strikes = stage.strikes();
    strikes.retain(|strike| strike.is_deleted || operation != Operation::Delete);
    let mut points = Vec::new();
    for (index, name) in effects.iter().enumerate().filter(|(_, name)| stage.is_swept(name)) {
        let count = effects[..=index].iter().filter(|earlier| *earlier == name).count();
        points.extend(strikes.iter().map(|&strike| Point { operation, effect: format!("{name}#{count}"), strike }));
    }
    assert!(!points.is_empty(), "nothing of {operation:?} is swept");
    points
}

/// Returns the claims that were kept.
fn sweep_provision(stage: &mut impl Stage, points: Vec<Point>) -> Vec<Claim> {
    stage.kill();
    let mut cases = Vec::new();
    for (index, point) in points.into_iter().enumerate() {
        cases.push(Case { point, claim: new_claim(stage.world(), &format!("provision-{index}")) });
    }
    strike(stage, &cases);

    // Once there is a PV, a pod may write, whatever the mark says.
    let with_pv: Vec<String> = pvs(stage.world()).iter().map(|pv| text(&pv["metadata"]["name"])).collect();
    let has_pv = |claim: &&Claim| with_pv.contains(&claim.volume);
    // Only here does a PV exist that the mark knows nothing of.
    let is_unrecorded = |case: &&Case| case.point.effect == "create-the-PV#1" && case.point.strike.how == "after";
    let unrecorded: Vec<&Claim> = cases.iter().filter(is_unrecorded).map(|case| &case.claim).collect();
    assert!(!unrecorded.is_empty() && unrecorded.iter().all(has_pv), "no host was stopped just after it made a PV");
    stage.put_markers(&cases.iter().map(|case| &case.claim).filter(has_pv).collect::<Vec<_>>());

    let kept = recover(stage, cases, SMALL);
    assert_markers(stage, &kept.iter().filter(has_pv).collect::<Vec<_>>());
    kept
}

/// `claims` are bound, and are used first, since a real disk is slow to make.
fn sweep_expand_and_delete(stage: &mut impl Stage, points: Vec<Point>, mut claims: Vec<Claim>) {
    for index in claims.len()..points.len() {
        claims.push(new_claim(stage.world(), &format!("more-{index}")));
    }
    for spare in claims.split_off(points.len()) {
        spare.delete();
    }
    settle(stage, &claims.iter().collect::<Vec<_>>(), SMALL);
    stage.kill();
    stage.put_markers(&claims.iter().collect::<Vec<_>>());
    let cases: Vec<Case> = points.into_iter().zip(claims).map(|(point, claim)| Case { point, claim }).collect();
    strike(stage, &cases);

    let kept = recover(stage, cases, GROWN);
    assert_markers(stage, &kept.iter().collect::<Vec<_>>());
    for claim in &kept {
        Operation::Delete.order(stage.world(), claim);
    }
    settle(stage, &[], 0);
}

/// Gives the orders, and runs a host until each volume has come to its point. The host is down before and after.
fn strike(stage: &mut impl Stage, cases: &[Case]) {
    let mut faults = Vec::new();
    for Case { point, claim } in cases {
        point.operation.order(stage.world(), claim);
        let fault = format!("{}={}:{}", claim.volume, point.effect, point.strike.how);
        // So that a failure, which names a volume, can be traced to its point.
        eprintln!("{:?}, {}: {fault}", point.operation, if point.strike.is_deleted { "deleted" } else { "kept" });
        faults.push(fault);
    }
    stage.start(&faults.join(","));
    count_down("every fault has struck", || {
        let log = stage.log();
        let volumes = cases.iter().map(|case| case.claim.volume.clone());
        volumes.filter(|volume| !log.contains(&format!("struck {volume}"))).collect()
    });
    stage.kill();
}

/// Deletes the claims that are to go, and has a new host put all in order. Returns the claims that were kept.
fn recover(stage: &mut impl Stage, cases: Vec<Case>, mebibytes: u64) -> Vec<Claim> {
    let mut kept = Vec::new();
    for Case { point, claim } in cases {
        if !point.strike.is_deleted {
            kept.push(claim);
        } else if point.operation != Operation::Delete {
            claim.delete();
        }
    }
    stage.start("");
    let claims: Vec<&Claim> = kept.iter().collect();
    settle(stage, &claims, mebibytes);
    wait_until_writes_stop(stage);
    assert_eq!(stage.sizes(&claims), vec![mebibytes << 20; claims.len()]);
    kept
}

#[track_caller]
fn assert_markers(stage: &impl Stage, claims: &[&Claim]) {
    assert!(!claims.is_empty(), "no volume that was kept had data");
    let markers = stage.markers(claims);
    assert_eq!(markers.len(), claims.len());
    let volumes = claims.iter().map(|claim| &claim.volume);
    let emptied: Vec<_> = volumes.zip(&markers).filter(|(volume, marker)| volume != marker).collect();
    assert!(emptied.is_empty(), "these volumes have lost their data, and hold this in its place: {emptied:?}");
}
