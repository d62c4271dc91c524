//! Shares a backend's workers among namespaces, and among kinds of work.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::Mark;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// A new volume or a check, until it needs a long job.
    Quick,
    /// Until it needs a long job.
    Grow,
    Delete,
    /// One that the host makes itself.
    Copy,
    /// Any other long job, such as zeroing.
    Long,
}

/// Where a volume waits for its turn.
#[derive(Clone, Debug, PartialEq)]
pub struct Lane {
    /// Empty for work that no tenant waits for.
    pub namespace: String,
    pub work: Work,
}

/// How many slots each kind of work holds.
#[derive(Default)]
struct Held([usize; 5]);

impl Held {
    fn all(&self) -> usize {
        self.0.iter().sum()
    }

    /// `share` gives the part of each limit that applies.
    fn has_room(&self, work: Work, slots: usize, share: fn(usize) -> usize) -> bool {
        let of_its_kind = match work {
            Work::Quick => slots,
            Work::Grow | Work::Delete => slots.div_ceil(2),
            Work::Copy | Work::Long => slots.div_ceil(4),
        };
        // Of three slots or more, one is left for new volumes. Of two, a copy must not hold up every delete.
        let of_slow_kinds = (slots - slots.div_ceil(4)).max(2);
        let slow = self.all() - self.0[Work::Quick as usize];
        self.all() < share(slots)
            && self.0[work as usize] < share(of_its_kind)
            && (work == Work::Quick || slow < share(of_slow_kinds))
    }
}

#[derive(Default)]
struct Tenant {
    held: Held,
    /// The lowest goes first. It is renewed whenever one of the namespace's turns begins or ends.
    ticket: u64,
    waiting: BTreeMap<Work, Line>,
}

struct Line {
    ticket: u64,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    volume: String,
    sender: oneshot::Sender<Slot>,
}

struct Turn {
    lane: Lane,
    /// The long job that it was not allowed to begin.
    put_off: Option<Work>,
}

#[derive(Default)]
struct State {
    held: Held,
    tenants: HashMap<String, Tenant>,
    /// By volume.
    turns: HashMap<String, Turn>,
    tickets: u64,
}

pub struct Slots {
    count: usize,
    state: Mutex<State>,
}

/// The right to work on one volume, until it is dropped.
pub struct Slot {
    /// `None` if it never reached its waiter.
    slots: Option<Arc<Slots>>,
    volume: String,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self { count, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Joins the lane at once. To drop the receiver is to leave it.
    pub fn request(self: &Arc<Self>, volume: &str, lane: &Lane) -> oneshot::Receiver<Slot> {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.state();
        let ticket = state.ticket();
        let tenant = state.tenants.entry(lane.namespace.clone()).or_insert(Tenant { ticket, ..Default::default() });
        let line = tenant.waiting.entry(lane.work).or_insert(Line { ticket, waiters: VecDeque::new() });
        line.waiters.push_back(Waiter { volume: volume.into(), sender });
        self.hand_out(&mut state);
        receiver
    }

    /// What a volume's long jobs must pass.
    pub fn gate(self: &Arc<Self>, volume: &str) -> impl Fn(&Mark) -> Result<()> + use<> {
        let (slots, volume) = (self.clone(), volume.to_string());
        move |mark| {
            let (work, others) = if mark.awaits_copy() { (Work::Copy, "copies") } else { (Work::Long, "long jobs") };
            let wait = || Kind::Pending.error(format!("Waiting for other {others} to end"));
            slots.lengthen(&volume, work).then_some(()).ok_or_else(wait)
        }
    }

    /// Makes a volume's quick turn or growth one for a long job, if that passes no limit and nobody who waits.
    fn lengthen(&self, volume: &str, work: Work) -> bool {
        let mut state = self.state();
        let State { held, tenants, turns, .. } = &mut *state;
        let is_short = |turn: &&mut Turn| [Work::Quick, Work::Grow].contains(&turn.lane.work);
        let Some(turn) = turns.get_mut(volume).filter(is_short) else { return true };
        let is_next = tenants.values().all(|tenant| !tenant.waiting.contains_key(&work));
        let Some(tenant) = tenants.get_mut(&turn.lane.namespace) else { return true };
        held.0[turn.lane.work as usize] -= 1;
        tenant.held.0[turn.lane.work as usize] -= 1;
        if is_next && has_room(held, tenant, work, self.count) {
            turn.lane.work = work;
        } else {
            turn.put_off = Some(work);
        }
        held.0[turn.lane.work as usize] += 1;
        tenant.held.0[turn.lane.work as usize] += 1;
        turn.lane.work == work
    }

    fn hand_out(self: &Arc<Self>, state: &mut State) {
        while let Some(lane) = state.next_lane(self.count) {
            let Some(Waiter { volume, sender }) = state.take_waiter(&lane) else { return };
            match sender.send(Slot { slots: Some(self.clone()), volume: volume.clone() }) {
                Ok(()) => state.begin(volume, lane),
                Err(mut slot) => {
                    slot.slots = None;
                    state.tidy(&lane.namespace);
                }
            }
        }
    }
}

impl Slot {
    /// The long job for which there was no room in this turn.
    pub fn put_off(&self) -> Option<Work> {
        self.slots.as_ref()?.state().turns.get(&self.volume)?.put_off
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(slots) = &self.slots {
            let mut state = slots.state();
            state.end(&self.volume);
            slots.hand_out(&mut state);
        }
    }
}

fn three_quarters(limit: usize) -> usize {
    limit - limit / 4
}

/// A namespace leaves a quarter of each limit to the others.
fn has_room(held: &Held, tenant: &Tenant, work: Work, slots: usize) -> bool {
    held.has_room(work, slots, |limit| limit) && tenant.held.has_room(work, slots, three_quarters)
}

impl State {
    fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    /// The namespace that holds the fewest goes first, and among equals the one that has waited longest. Its kinds of
    /// work take turns.
    fn next_lane(&self, slots: usize) -> Option<Lane> {
        if self.held.all() >= slots {
            return None;
        }
        let lines = self.tenants.iter().flat_map(|(namespace, tenant)| {
            tenant.waiting.iter().map(move |(work, line)| (namespace, tenant, *work, line.ticket))
        });
        let open = lines.filter(|(_, tenant, work, _)| has_room(&self.held, tenant, *work, slots));
        let (namespace, _, work, _) =
            open.min_by_key(|(_, tenant, _, ticket)| (tenant.held.all(), tenant.ticket, *ticket))?;
        Some(Lane { namespace: namespace.clone(), work })
    }

    fn take_waiter(&mut self, lane: &Lane) -> Option<Waiter> {
        let waiting = &mut self.tenants.get_mut(&lane.namespace)?.waiting;
        let waiter = waiting.get_mut(&lane.work)?.waiters.pop_front();
        waiting.retain(|_, line| !line.waiters.is_empty());
        waiter
    }

    fn begin(&mut self, volume: String, lane: Lane) {
        self.held.0[lane.work as usize] += 1;
        self.send_to_back(&lane).held.0[lane.work as usize] += 1;
        self.turns.insert(volume, Turn { lane, put_off: None });
    }

    fn end(&mut self, volume: &str) {
        let Some(Turn { lane, .. }) = self.turns.remove(volume) else { return };
        self.held.0[lane.work as usize] -= 1;
        self.send_to_back(&lane).held.0[lane.work as usize] -= 1;
        self.tidy(&lane.namespace);
    }

    fn send_to_back(&mut self, lane: &Lane) -> &mut Tenant {
        let ticket = self.ticket();
        let tenant = self.tenants.entry(lane.namespace.clone()).or_default();
        tenant.ticket = ticket;
        if let Some(line) = tenant.waiting.get_mut(&lane.work) {
            line.ticket = ticket;
        }
        tenant
    }

    fn tidy(&mut self, namespace: &str) {
        if self.tenants.get(namespace).is_some_and(|tenant| tenant.held.all() == 0 && tenant.waiting.is_empty()) {
            self.tenants.remove(namespace);
        }
    }
}
