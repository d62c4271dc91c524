use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::mark::Mark;
use wharfinger_storage::model::mark::State::*;
use wharfinger_storage::model::request::Policy::{Delete, Retain};
use wharfinger_storage::model::source::Source;
use wharfinger_storage::model::summary::MarkSummary;

use crate::cluster::objects::{Claim, Mounter, Node, Pv, new_pv};
use crate::cluster::reconcile::decide::*;
use crate::cluster::reconcile::subject::Subject;
use crate::cluster::volume_index::Condition;

fn mark() -> Mark {
    let mark = serde_json::from_str(include_str!("../../../../../tests/fixtures/mark-v1.json")).unwrap();
    Mark { state: Published, ..mark }
}

/// Bound, and at rest.
fn pv() -> Pv {
    let pv = Pv::from(new_pv(&mark(), &Node::unregistered("node-1"), "here", true, Mounter::Kubelet).unwrap());
    Pv { phase: "Bound".into(), policy: Delete, ..pv }
}

#[test]
fn each_state_of_the_mark_has_its_step() {
    use Step::*;
    let columns = [Seen::PvInStore, Seen::PvElsewhere, Seen::WaitingClaim, Seen::Nothing];
    let table = [
        (None, [Tend, Tend, Provision, Provision]),
        (Some(Making), [Tend, Undo, Provision, Provision]),
        (Some(Importing), [LeaveToOperator; 4]),
        (Some(Offered), [SettleOffer; 4]),
        (Some(Published), [Tend, Tend, RestorePv, Rest]),
        (Some(Undoing), [FinishUndo; 4]),
        (Some(Deleting), [FinishDeletion; 4]),
        (Some(Kept), [Tend, Tend, Rest, Rest]),
    ];
    for (state, steps) in table {
        assert_eq!(columns.map(|seen| next_step(state, seen)), steps, "{state:?}");
    }
}

#[test]
fn an_offer_is_undone_only_where_no_pod_can_have_used_it() {
    use Settlement::{UndoUnlessAPvLeadsToIt as Drop, *};
    let columns = [FoundClaim::Waiting, FoundClaim::BoundToVolume, FoundClaim::Other];
    let (either, delete, retain) = (&[Delete, Retain][..], &[Delete][..], &[Retain][..]);
    let table = [
        // Only a forwarded volume is settled while it is `making`. Its PV has not been asked for.
        (Making, either, FoundPv::Ours, [Publish; 3]),
        (Making, either, FoundPv::None, [CreatePv, Drop, Drop]),
        (Making, either, FoundPv::Rival, [Undo; 3]),
        (Making, either, FoundPv::Stranger, [Blocked, Drop, Drop]),
        (Offered, either, FoundPv::Ours, [Publish; 3]),
        (Offered, delete, FoundPv::None, [CreatePv, Keep, Drop]),
        (Offered, retain, FoundPv::None, [CreatePv, Keep, Keep]),
        (Offered, either, FoundPv::Rival, [Undo; 3]),
        (Offered, delete, FoundPv::Stranger, [Blocked, Keep, Drop]),
        (Offered, retain, FoundPv::Stranger, [Blocked, Keep, Keep]),
        (Published, either, FoundPv::Ours, [Publish; 3]),
        (Published, either, FoundPv::None, [CreatePv, Leave, Leave]),
        (Published, either, FoundPv::Rival, [Leave; 3]),
        (Published, either, FoundPv::Stranger, [Leave; 3]),
    ];
    for (state, policies, pv, settlements) in table {
        for policy in policies {
            let found = columns.map(|claim| settle_offer(state, *policy, pv, claim));
            assert_eq!(found, settlements, "{state:?} {policy:?} {pv:?}");
        }
    }
}

#[test]
fn a_begun_volume_is_abandoned_unless_it_is_still_wanted_or_nobody_knows() {
    let table = [
        (Ok(Some("as begun")), false),
        (Ok(Some("changed")), true),
        (Ok(None), true),
        (Err(Kind::Invalid), true),
        (Err(Kind::Failed), true),
        (Err(Kind::Retry), false),
        (Err(Kind::Busy), false),
        (Err(Kind::Pending), false),
    ];
    for (answer, is_abandoned) in table {
        let demand = Demand::of(answer.map_err(|kind| kind.error("no")));
        assert_eq!(demand.abandons(|request| *request == "as begun"), is_abandoned, "{answer:?}");
    }
}

#[test]
fn a_mark_is_read_wherever_it_could_change_something() {
    let claim = Arc::new(Claim::from(PersistentVolumeClaim::default()));
    let sound = Some(Condition::Sound(MarkSummary::of(&mark())));
    let rebound = Some(Condition::Sound(MarkSummary::of(&Mark { rebound_to: Some("a/b".into()), ..mark() })));
    let alone = |pv: Pv| Subject::Pv(pv.into(), None);
    let table = [
        ("at rest", alone(pv()), false, sound, false),
        ("never swept", alone(pv()), false, None, true),
        ("missing", alone(pv()), false, Some(Condition::Missing), true),
        ("bound to another claim", alone(pv()), false, rebound, true),
        ("released", alone(Pv { phase: "Released".into(), ..pv() }), false, sound, true),
        ("set to Retain", alone(Pv { policy: Retain, ..pv() }), false, sound, true),
        ("being deleted", alone(Pv { is_terminating: true, ..pv() }), false, sound, true),
        ("with no record", alone(Pv { record: Err(Pv::not_ours("")), ..pv() }), false, sound, true),
        ("growing", Subject::Pv(pv().into(), Some(claim.clone())), false, sound, true),
        ("ours to make", Subject::Waiting(claim.clone()), true, None, true),
        ("another host's", Subject::Waiting(claim.clone()), false, None, false),
        ("begun here", Subject::Waiting(claim), false, Some(Condition::Unsettled), true),
        ("only a mark", Subject::Nothing, false, Some(Condition::Unsettled), true),
        ("nothing", Subject::Nothing, false, None, false),
    ];
    for (case, subject, is_assigned, known, is_read) in table {
        assert_eq!(must_read_mark(&subject, is_assigned, known, &[mark().store]), is_read, "{case}");
    }
}

#[test]
fn only_a_published_mark_with_the_same_source_vouches_for_a_pv() {
    let (own, other) = (mark().source().unwrap().clone(), Source::Local { path: "/etc".into() });
    let verdict = |state, source| check_vouches(&Mark { state, ..mark() }, source).map_err(|error| error.kind);
    assert_eq!(verdict(Published, &own), Ok(()));
    assert_eq!(verdict(Published, &other), Err(Kind::Invalid));
    assert_eq!(verdict(Kept, &own), Err(Kind::Invalid));
    for state in [Making, Importing, Offered, Undoing, Deleting] {
        assert_eq!(verdict(state, &own), Err(Kind::Retry), "{state:?}");
    }
}

#[test]
fn a_pv_has_the_finalizer_while_its_deletion_could_leave_storage() {
    use Finalizer::*;
    // The last two columns: without the finalizer, and with it.
    let table = [
        (Delete, "alive", [Add, Leave]),
        (Delete, "terminating", [Leave, Leave]),
        (Delete, "stranded", [Leave, Remove]),
        (Retain, "alive", [Leave, Remove]),
        (Retain, "terminating", [Leave, Remove]),
    ];
    for (policy, life, changes) in table {
        let pv = |has_finalizer| Pv { policy, has_finalizer, is_terminating: life != "alive", ..pv() };
        assert_eq!([false, true].map(|has| finalizer(&pv(has), life == "stranded")), changes, "{policy:?} {life}");
    }
}

#[test]
fn a_failure_is_retried_if_that_can_help_and_told_unless_it_passes() {
    let table = [
        (Kind::Pending, 9, true, false, Next::Soon),
        (Kind::Busy, 3, true, false, Next::BackOff),
        (Kind::Busy, 4, true, true, Next::BackOff),
        (Kind::Retry, 0, true, true, Next::BackOff),
        (Kind::Retry, 0, false, true, Next::Rest),
        (Kind::Failed, 0, true, true, Next::BackOff),
        (Kind::NoSpace, 0, true, true, Next::BackOff),
        (Kind::Missing, 0, true, true, Next::BackOff),
        (Kind::Invalid, 0, true, true, Next::Rest),
        (Kind::Unsupported, 0, true, true, Next::Rest),
        (Kind::Denied, 0, true, true, Next::Rest),
    ];
    for (kind, failures, can_work, warns, next) in table {
        assert_eq!(after_failure(kind, failures, can_work), Reaction { warns, next }, "{kind:?} {failures} {can_work}");
    }
}
