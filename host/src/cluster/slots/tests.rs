use super::Work::{Copy, Delete, Grow, Long, Quick};
use super::*;

struct Bench {
    slots: Arc<Slots>,
    waiting: Vec<oneshot::Receiver<Slot>>,
    running: VecDeque<Slot>,
}

impl Bench {
    fn new(count: usize) -> Self {
        Self { slots: Slots::new(count).into(), waiting: Vec::new(), running: VecDeque::new() }
    }

    /// Returns how many begin at once.
    fn ask(&mut self, namespace: &str, work: Work, count: usize) -> usize {
        let lane = Lane { namespace: namespace.into(), work };
        self.waiting.extend((0..count).map(|index| self.slots.request(&format!("{lane:?} {index}"), &lane)));
        self.collect()
    }

    fn collect(&mut self) -> usize {
        let before = self.running.len();
        self.waiting.retain_mut(|waiter| waiter.try_recv().map(|slot| self.running.push_back(slot)).is_err());
        self.running.len() - before
    }

    /// Ends the oldest turn, and says whose begins.
    fn next(&mut self) -> (String, Work) {
        self.running.pop_front();
        assert_eq!(self.collect(), 1);
        let lane = self.slots.state().turns[&self.running.back().unwrap().volume].lane.clone();
        (lane.namespace, lane.work)
    }
}

#[test]
fn each_kind_of_work_and_each_namespace_leaves_slots_to_the_rest() {
    for (work, of_one, of_all) in [(Quick, 24, 32), (Grow, 12, 16), (Delete, 12, 16), (Copy, 6, 8), (Long, 6, 8)] {
        let mut bench = Bench::new(32);
        assert_eq!(bench.ask("a", work, 100), of_one);
        assert_eq!(bench.ask("b", work, 100), of_all - of_one);
    }
}

#[test]
fn slow_work_of_every_kind_and_namespace_leaves_a_slot_for_a_claim() {
    for count in 3..=64 {
        let mut bench = Bench::new(count);
        for (namespace, work) in
            ["a", "b", "c"].iter().flat_map(|name| [Grow, Delete, Copy, Long].map(|work| (name, work)))
        {
            bench.ask(namespace, work, count);
        }
        assert_eq!(bench.ask("d", Quick, count), count.div_ceil(4));
    }
}

#[test]
fn of_two_slots_a_copy_leaves_one_for_a_delete_and_a_claim_gets_the_next() {
    let mut bench = Bench::new(2);
    assert_eq!([bench.ask("a", Copy, 9), bench.ask("a", Delete, 9), bench.ask("b", Quick, 1)], [1, 1, 0]);
    assert_eq!(bench.next(), ("b".into(), Quick));
}

#[test]
fn namespaces_take_turns_and_so_do_the_kinds_of_work_of_each() {
    let mut bench = Bench::new(1);
    bench.ask("a", Delete, 2000);
    bench.ask("a", Quick, 1);
    bench.ask("b", Quick, 2);
    let order = [("b", Quick), ("a", Quick), ("b", Quick), ("a", Delete), ("a", Delete)];
    assert_eq!(order.map(|_| bench.next()), order.map(|(namespace, work)| (namespace.into(), work)));
}

#[test]
fn namespaces_that_come_and_go_do_not_pass_one_that_waits() {
    let mut bench = Bench::new(1);
    for namespace in ["a", "patient", "b"] {
        bench.ask(namespace, Quick, 1);
    }
    assert_eq!(bench.next().0, "patient");
}

#[test]
fn a_quick_turn_becomes_a_long_one_only_within_the_limits() {
    let mut bench = Bench::new(4);
    bench.ask("a", Quick, 3);
    let lengthen = |bench: &Bench, index: usize, work| bench.slots.lengthen(&bench.running[index].volume, work);
    assert!(lengthen(&bench, 0, Long) && lengthen(&bench, 0, Long));
    assert!(!lengthen(&bench, 1, Long) && lengthen(&bench, 2, Copy));
    assert_eq!(Vec::from_iter(bench.running.iter().map(Slot::put_off)), [None, Some(Long), None]);
    assert_eq!(bench.ask("b", Long, 1), 0);
    assert_eq!(bench.next(), ("b".into(), Long));
}

#[test]
fn a_growth_that_needs_a_long_job_waits_for_the_same_slots() {
    let mut bench = Bench::new(8);
    assert_eq!(bench.ask("a", Grow, 3), 3);
    let allowed = bench.running.iter().map(|slot| bench.slots.lengthen(&slot.volume, Long));
    assert_eq!(Vec::from_iter(allowed), [true, true, false]);
}

#[test]
fn a_waiter_that_leaves_takes_nothing_with_it() {
    let mut bench = Bench::new(1);
    bench.ask("a", Quick, 3);
    bench.waiting.clear();
    bench.running.clear();
    drop(bench.slots.request("gone", &Lane { namespace: "b".into(), work: Copy }));
    assert!(bench.slots.state().tenants.is_empty());
    assert_eq!(bench.ask("c", Quick, 2), 1);
}
