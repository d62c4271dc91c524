use serde_json::json;
use wharfinger_storage::MarkHome;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::request::Policy;
use wharfinger_storage::stores::fake::{Blob, Contents, Fault, Steps};

use super::plugin::Conduct;
use super::world::{DATA, Setup, USUAL, VOLUME, World};
use crate::cluster::reconcile::Next;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Aftermath {
    ClaimStays,
    /// Right after the fault, before the host can look again.
    ClaimGoes,
}

/// Like [`World::settle`], across one fault. A fatal one takes the host down.
async fn settle_across(world: &mut World, fault: Fault, aftermath: Aftermath) {
    while !world.steps.has_struck() {
        if world.take_turn().await && !world.steps.has_struck() {
            return;
        }
    }
    world.steps.heal();
    if fault.is_fatal {
        world.stop_host();
    }
    if aftermath == Aftermath::ClaimGoes {
        world.delete_claim();
    }
    world.settle().await;
}

/// Provisions, grows and deletes. Returns whether the life was long enough for the fault to strike.
async fn live(setup: Setup, fault: Fault, aftermath: Aftermath) -> bool {
    let mut world = World::new(setup, Steps::failing(fault));
    let case = |world: &World| format!("{setup:?} {fault:?} {aftermath:?} {:#?}", world.steps.names());
    for (size, bytes) in [("1Mi", 1 << 20), ("2Mi", 2 << 20)] {
        world.ask_for(size);
        settle_or_across(&mut world, fault, aftermath).await;
        let Some(claim) = world.claim() else { break };
        assert_eq!(claim["status"]["capacity"]["storage"], size, "{}", case(&world));
        assert_eq!(world.blob(), Some(Blob { bytes, data: DATA.into() }), "{}", case(&world));
        assert_eq!(world.marked_state(), Some(State::Published), "{}", case(&world));
    }
    world.delete_claim();
    settle_or_across(&mut world, fault, aftermath).await;

    if setup.policy == Policy::Delete {
        assert_eq!(*world.store.contents(), Contents::default(), "{}", case(&world));
        assert_eq!(world.pv(), None, "{}", case(&world));
    } else if world.has_data {
        assert_eq!(world.data().as_deref(), Some(DATA), "{}", case(&world));
    } else {
        let is_kept_or_gone = world.marked_state() == Some(State::Published) || world.blob().is_none();
        assert!(is_kept_or_gone, "{}", case(&world));
    }
    world.steps.names().len() > fault.step
}

async fn settle_or_across(world: &mut World, fault: Fault, aftermath: Aftermath) {
    if world.steps.names().len() > fault.step {
        world.settle().await
    } else {
        settle_across(world, fault, aftermath).await
    }
}

async fn fail_every_step(setup: Setup) {
    for aftermath in [Aftermath::ClaimStays, Aftermath::ClaimGoes] {
        for (takes_effect, is_fatal) in [(false, false), (true, false), (false, true), (true, true)] {
            let mut step = 0;
            while live(setup, Fault { step, takes_effect, is_fatal }, aftermath).await {
                step += 1;
            }
            assert_eq!(step, steps_of_a_life(setup).await.len());
        }
    }
}

async fn steps_of_a_life(setup: Setup) -> Vec<String> {
    let mut world = World::bound(setup).await;
    world.ask_for("2Mi");
    world.settle().await;
    world.delete_claim();
    world.settle().await;
    world.steps.names()
}

#[tokio::test]
async fn the_intent_comes_before_each_effect_and_the_mark_goes_last() {
    let mut effects = steps_of_a_life(USUAL).await;
    effects.retain(|step| !["read", "list", "look"].iter().any(|verb| step.starts_with(verb)));
    let provision = ["mark Making", "make the storage", "mark Offered", "create the PV", "mark Published"];
    let expand = ["update the claim", "grow the storage", "mark Published", "update the PV", "update the claim"];
    let delete = ["delete the PV", "mark Deleting", "destroy the storage", "update the PV", "remove the mark"];
    assert_eq!(effects, [provision, expand, delete].concat());
}

#[tokio::test]
async fn no_fault_loses_or_leaks_a_volume_whose_mark_lies_beside_it() {
    fail_every_step(USUAL).await;
}

#[tokio::test]
async fn no_fault_loses_or_leaks_a_volume_that_carries_its_mark() {
    fail_every_step(Setup { marks: MarkHome::OnStorage, ..USUAL }).await;
}

#[tokio::test]
async fn no_fault_destroys_data_under_retain() {
    fail_every_step(Setup { policy: Policy::Retain, ..USUAL }).await;
}

#[tokio::test]
async fn an_idle_host_takes_no_step() {
    let mut world = World::bound(USUAL).await;
    let taken = world.steps.names();
    world.settle().await;
    assert_eq!(world.steps.names(), taken);
}

#[tokio::test]
async fn an_order_that_only_the_cache_still_shows_destroys_nothing() {
    let mut world = World::bound(USUAL).await;
    world.delete_claim();
    world.refresh_host().await;
    world.api.objects().edit_pv(VOLUME, json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } }));
    assert_eq!(world.look().await, Next::BackOff);
    world.settle().await;
    assert_eq!(world.data().as_deref(), Some(DATA));
}

#[tokio::test]
async fn another_clusters_volume_is_left_alone() {
    let mut world = World::bound(USUAL).await;
    world.store.contents().marks.get_mut(VOLUME).unwrap().cluster = "another".into();
    world.delete_claim();
    world.settle().await;
    assert_eq!(world.data().as_deref(), Some(DATA));
    assert!(world.has_warned("names cluster another"));
}

#[tokio::test]
async fn storage_with_no_mark_is_left_alone() {
    let mut world = World::bound(USUAL).await;
    world.store.contents().marks.clear();
    world.delete_claim();
    world.refresh_host().await;
    assert_eq!(world.look().await, Next::Rest);
    assert_eq!(world.data().as_deref(), Some(DATA));
    assert!(world.has_warned("no mark says that the storage is this volume's"));
}

#[tokio::test]
async fn storage_that_is_lost_is_not_made_again_empty() {
    let mut world = World::bound(USUAL).await;
    world.store.contents().blobs.clear();
    world.stop_host();
    world.take_turn().await;
    assert_eq!(world.blob(), None);
    assert!(world.has_warned("is gone"));
}

#[tokio::test]
async fn a_host_that_has_lost_its_lease_destroys_nothing() {
    let mut world = World::bound(USUAL).await;
    world.fence = Fence::shut();
    world.stop_host();
    world.delete_claim();
    assert!(!world.take_turn().await);
    assert_eq!(world.marked_state(), Some(State::Published));
    assert_eq!(world.data().as_deref(), Some(DATA));
}

#[tokio::test]
async fn keep_data_lets_the_pv_go_and_keeps_the_storage() {
    for marks in [MarkHome::BesideStorage, MarkHome::OnStorage] {
        let mut world = World::bound(Setup { marks, keep_data: true, ..USUAL }).await;
        world.delete_claim();
        world.settle().await;
        assert_eq!(world.pv(), None);
        assert_eq!(world.marked_state(), Some(State::Kept));
        assert_eq!(world.data().as_deref(), Some(DATA));
    }
}

#[tokio::test]
async fn only_a_final_failure_undoes_a_provision() {
    for (kind, left) in [(Kind::Failed, None), (Kind::NoSpace, None), (Kind::Retry, Some(State::Making))] {
        let mut world = World::new(Setup { plugin: Conduct::FailsLate(kind), ..USUAL }, Steps::default());
        world.take_turn().await;
        assert_eq!(world.marked_state(), left, "{kind:?}");
        assert_eq!(world.blob().is_some(), left.is_some(), "{kind:?}");
        assert!(world.has_warned("the plugin failed"));
    }
}

#[tokio::test]
async fn a_plugin_that_made_nothing_gets_no_pv() {
    let mut world = World::new(Setup { plugin: Conduct::MakesNothing, ..USUAL }, Steps::default());
    world.take_turn().await;
    assert_eq!(world.pv(), None);
    assert!(world.has_warned("the volume has no storage"));
}

#[tokio::test]
async fn a_delete_that_leaves_the_storage_keeps_the_pv_and_the_mark() {
    let mut world = World::bound(Setup { plugin: Conduct::NeverGivesUp, ..USUAL }).await;
    world.delete_claim();
    world.take_turn().await;
    assert!(world.pv().is_some());
    assert_eq!(world.marked_state(), Some(State::Deleting));
    assert!(world.has_warned("left the storage in place"));
}

#[tokio::test]
async fn no_pv_is_made_before_the_plugin_has_said_its_scope() {
    let step = steps_of_a_life(USUAL).await.iter().position(|step| step == "create the PV").unwrap();
    let mut world = World::new(USUAL, Steps::failing(Fault { step, takes_effect: false, is_fatal: false }));
    world.take_turn().await;
    assert_eq!(world.marked_state(), Some(State::Offered));

    world.stop_host();
    world.is_plugin_compiling = true;
    world.take_turn().await;
    assert_eq!(world.pv(), None);

    world.stop_host();
    world.is_plugin_compiling = false;
    world.settle().await;
    assert_eq!(world.data().as_deref(), Some(DATA));
}
