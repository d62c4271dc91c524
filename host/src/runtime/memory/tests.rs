use std::collections::VecDeque;
use std::future::Future;
use std::pin::Pin;

use futures::FutureExt;
use proptest::prelude::*;
use wharfinger_storage::model::error::{Cause, Kind, Result};

use super::*;

const MI: u64 = 1 << 20;
const TOTAL: u64 = 384 * MI;

type Waiting = Pin<Box<dyn Future<Output = Result<Reservation>>>>;

fn ask(budget: &Budget, backend: &str, bytes: u64) -> Waiting {
    ask_for(budget, backend, "tenant", bytes)
}

fn ask_for(budget: &Budget, backend: &str, namespace: &'static str, bytes: u64) -> Waiting {
    let (budget, holder) = (budget.clone(), Holder::Backend(backend.into()));
    Box::pin(tokio::task::unconstrained(async move { budget.reserve(holder, namespace, bytes).await }))
}

fn granted(waiting: &mut Waiting) -> Option<Reservation> {
    waiting.now_or_never().map(Result::unwrap)
}

fn take_all(budget: &Budget, backend: &str, bytes: u64) -> Vec<Reservation> {
    std::iter::from_fn(|| granted(&mut ask(budget, backend, bytes))).collect()
}

#[tokio::test]
async fn a_greedy_backend_leaves_room_for_the_largest_call_of_another() {
    for bytes in [5 * MI, 30 * MI, 68 * MI] {
        let budget = Budget::new(TOTAL);
        let held = take_all(&budget, "greedy", bytes);
        assert!(held.len() as u64 * bytes > TOTAL / 2);
        assert!(granted(&mut ask(&budget, "other", 68 * MI)).is_some());
    }
}

#[tokio::test]
async fn many_greedy_backends_leave_room_for_a_small_call() {
    let budget = Budget::new(TOTAL);
    let _held: Vec<_> = (17..=68).rev().map(|size| take_all(&budget, &size.to_string(), size * MI)).collect();
    assert!(granted(&mut ask(&budget, "small", 6 * MI)).is_some());
}

#[tokio::test]
async fn the_largest_request_is_not_starved_and_holds_up_no_small_one() {
    let budget = Budget::new(TOTAL);
    let mut held = take_all(&budget, "busy", 68 * MI);
    let mut largest = ask(&budget, "compiler", u64::MAX);
    while let Some(finished) = held.pop() {
        assert!(granted(&mut largest).is_none());
        drop(finished);
        assert!(granted(&mut ask(&budget, "busy", 68 * MI)).is_none());
        assert!(granted(&mut ask(&budget, "small", 6 * MI)).is_some());
    }
    assert_eq!(granted(&mut largest).unwrap().bytes(), 352 * MI);
}

#[tokio::test]
async fn a_namespace_waits_for_one_call_of_a_crowded_one() {
    // Of the larger only one fits, so the crowd holds nothing between two of its calls.
    for bytes in [28 * MI, 200 * MI] {
        let budget = Budget::new(TOTAL);
        let mut held = take_all(&budget, "backend", bytes);
        let mut crowd: Vec<_> = (0..15).map(|_| ask(&budget, "backend", bytes)).collect();
        assert!(crowd.iter_mut().all(|waiting| granted(waiting).is_none()));
        let mut other = ask_for(&budget, "backend", "other", bytes);
        assert!(granted(&mut other).is_none());
        held.pop();
        assert!(granted(&mut other).is_some());
        assert!(granted(&mut crowd[0]).is_some());
    }
}

#[tokio::test]
async fn backends_that_are_never_idle_do_not_starve_the_largest_request() {
    for backends in [2, 3, 12] {
        let budget = Budget::new(TOTAL);
        let call = |index: usize| (index, ask(&budget, &(index % backends).to_string(), 5 * MI));
        let mut held: VecDeque<_> =
            (0..3 * backends).map(call).map(|(index, mut waiting)| (index, granted(&mut waiting).unwrap())).collect();
        let mut largest = ask(&budget, "compiler", u64::MAX);
        assert!(granted(&mut largest).is_none());
        // Each call that was under way ends, and another is asked for in its place.
        let mut waiting = Vec::new();
        for _ in 0..3 * backends {
            let (index, ended) = held.pop_front().unwrap();
            drop(ended);
            waiting.push(call(index));
            waiting.retain_mut(|(index, call)| granted(call).map(|memory| held.push_back((*index, memory))).is_none());
        }
        assert!(!held.is_empty(), "small calls go on meanwhile");
        assert_eq!(granted(&mut largest).map(|memory| memory.bytes()), Some(352 * MI), "{backends} backends");
    }
}

#[tokio::test]
async fn a_large_request_that_waits_for_hung_calls_holds_up_no_small_one() {
    let budget = Budget::new(TOTAL);
    let _hung = ["a", "b", "c"].map(|backend| granted(&mut ask(&budget, backend, 15 * MI)).unwrap());
    let mut largest = ask(&budget, "compiler", u64::MAX);
    assert!(granted(&mut largest).is_none());
    let _stalled = take_all(&budget, "stalling", 5 * MI);
    for _ in 0..10 {
        assert!(granted(&mut ask(&budget, "small", 6 * MI)).is_some());
    }
}

#[tokio::test]
async fn code_takes_at_most_a_third_and_small_code_still_fits_then() {
    let budget = Budget::new(TOTAL);
    let load = |bytes| granted(&mut ask(&budget, "loader", bytes)).unwrap().keep_as_code(bytes);
    assert_eq!(load(129 * MI).err().unwrap().kind, Kind::Invalid);
    let large = load(128 * MI).unwrap();
    assert_eq!(load(3 * MI).err().unwrap().kind, Kind::Retry);
    assert!(load(MI).is_ok());
    drop(large);
    assert!(load(3 * MI).is_ok());
}

#[tokio::test]
async fn a_call_that_cannot_grow_is_cut_short_and_one_with_its_whole_limit_is_not() {
    let budget = Budget::new(TOTAL);
    let memory = CallMemory::new(budget.clone(), 0);
    let mut likely = memory.reserve_likely("a", "tenant", 64 * MI).await.unwrap();
    let mut whole = memory.reserve_all("a", "tenant", 64 * MI).await.unwrap();
    let _rest = take_all(&budget, "a", MI);
    assert_eq!(likely.grow(24 * MI).unwrap_err().cause, Some(Cause::NoMemory));
    assert_eq!(whole.grow(64 * MI), Ok(()));
    assert!(whole.grow(1).unwrap_err().message.contains("limits.memory"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn everyone_is_served_within_the_total(requests in prop::collection::vec((0..12usize, 1..500u64, 0..80u64), 1..40)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let _inside = runtime.enter();
        let budget = Budget::new(TOTAL);
        let mut waiting: Vec<_> =
            requests.iter().map(|(backend, size, grown)| (ask_for(&budget, &(backend / 2).to_string(), ["a", "b"][backend % 2], size * MI), grown * MI)).collect();
        let mut held: Vec<Reservation> = Vec::new();
        while !waiting.is_empty() {
            waiting.retain_mut(|(request, grown)| {
                let Some(mut reservation) = granted(request) else { return true };
                reservation.grow_to(*grown);
                held.push(reservation);
                false
            });
            prop_assert!(held.iter().map(Reservation::bytes).sum::<u64>() <= TOTAL);
            prop_assert!(!held.is_empty(), "all wait, and nobody holds anything");
            held.remove(0);
        }
    }
}
