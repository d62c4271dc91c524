//! Who may have how much memory, and who waits for it.
//!
//! Nobody waits while holding any, so there is no deadlock: a reservation grows at once, or not at all.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::size;

/// Longer than a call's default deadline. A call that hangs in the kernel never gives its memory back.
const PATIENCE: Duration = Duration::from_secs(120);
/// Code up to this size has some room that larger code cannot take.
const SMALL_CODE: u64 = 2 << 20;

/// Memory is shared fairly among these.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Backend(String),
    /// The loading of the plugin with this digest.
    Loader(String),
    /// Of all plugins. It lasts until they are unloaded, so nobody waits for it.
    Code,
}

/// A holder's part is shared fairly among its namespaces.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Account {
    holder: Holder,
    namespace: String,
}

#[derive(Clone)]
pub struct Budget(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    total: u64,
    used: u64,
    held: HashMap<Holder, u64>,
    lines: HashMap<Account, Line>,
    set_aside: SetAside,
    tickets: u64,
}

#[derive(Default)]
struct Line {
    held: u64,
    /// The lowest goes first. It is renewed whenever one of the account's reservations begins or ends.
    ticket: u64,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    id: u64,
    bytes: u64,
    reply: oneshot::Sender<Reservation>,
}

/// Saved up for the first waiter whose holder has nothing, so that a stream of smaller requests cannot starve it.
#[derive(Default)]
struct SetAside {
    waiter: u64,
    bytes: u64,
    /// What small requests have taken ahead of it, by reservation.
    passed: HashMap<u64, u64>,
}

/// Given back when it is dropped.
pub struct Reservation {
    budget: Budget,
    account: Account,
    id: u64,
    bytes: u64,
}

impl Budget {
    pub fn new(total: u64) -> Self {
        Self(Arc::new(Mutex::new(State { total, ..Default::default() })))
    }

    pub fn resize(&self, total: u64) {
        self.change(|state| state.total = total);
    }

    /// Waits for `bytes`, or for the most that one reservation can be, if that is less. `namespace` is empty for work
    /// that is no tenant's.
    pub async fn reserve(&self, holder: Holder, namespace: &str, bytes: u64) -> Result<Reservation> {
        let (reply, granted) = oneshot::channel();
        self.change(|state| {
            let id = state.ticket();
            let line = state.lines.entry(Account { holder, namespace: namespace.into() });
            line.or_insert(Line { ticket: id, ..Default::default() }).waiters.push_back(Waiter { id, bytes, reply });
        });
        if let Ok(Ok(reservation)) = tokio::time::timeout(PATIENCE, granted).await {
            return Ok(reservation);
        }
        let total = size::format(self.change(|state| state.total));
        Err(Kind::Retry.error(format!(
            "waited {PATIENCE:?} for a part of the {total} that all plugins share: look for calls that hang, \
             or raise runtime.memory"
        )))
    }

    /// Then admits whoever fits.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut state);
        let admitted = state.admit();
        // A reservation that nobody takes is dropped, which needs the lock.
        drop(state);
        for (account, Waiter { id, bytes, reply }) in admitted {
            let _ = reply.send(Reservation { budget: self.clone(), account, id, bytes });
        }
        result
    }
}

impl State {
    fn held_by(&self, holder: &Holder) -> u64 {
        self.held.get(holder).copied().unwrap_or(0)
    }

    fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    fn take(&mut self, account: &Account, bytes: u64) {
        self.used += bytes;
        *self.held.entry(account.holder.clone()).or_default() += bytes;
        self.lines.entry(account.clone()).or_default().held += bytes;
    }

    fn give_back(&mut self, reservation: &Reservation) {
        let Reservation { account, id, bytes, .. } = reservation;
        self.used -= bytes;
        match self.held_by(&account.holder) - bytes {
            0 => self.held.remove(&account.holder),
            left => self.held.insert(account.holder.clone(), left),
        };
        self.set_aside.passed.remove(id);
        self.send_to_back(account).held -= bytes;
    }

    fn send_to_back(&mut self, account: &Account) -> &mut Line {
        let ticket = self.ticket();
        let line = self.lines.entry(account.clone()).or_default();
        line.ticket = ticket;
        line
    }

    /// A twelfth stays for others. The rest is enough to compile a Python plugin beside its last version.
    fn largest_reservation(&self) -> u64 {
        (self.total - self.total / 12).saturating_sub(self.held_by(&Holder::Code))
    }

    /// Takes `bytes` for the reservation `id`, if it may. `is_alone`: whether that is its holder's only one.
    fn try_take(&mut self, account: &Account, id: u64, bytes: u64, is_alone: bool) -> bool {
        let Some(free) = self.total.checked_sub(self.used.saturating_add(bytes)) else { return false };
        let (held, little) = (self.held_by(&account.holder) + bytes, self.total / 24);
        let passed: u64 = self.set_aside.passed.values().sum();
        // However much a holder asks for, it leaves half as much as it has.
        let must_leave = if is_alone { little } else { little.max(held / 2) };

        if self.set_aside.waiter == id {
            // It need not leave room for small requests twice.
            if held > little && free + passed < must_leave {
                return false;
            }
            self.set_aside = SetAside::default();
        } else if free < must_leave + self.set_aside.bytes {
            // Together, those that pass leave enough for the waiter once all older reservations have ended.
            let spare = self.total.saturating_sub(self.held_by(&Holder::Code) + self.set_aside.bytes);
            if held > little || passed + bytes > spare {
                return false;
            }
            if self.set_aside.bytes > 0 {
                *self.set_aside.passed.entry(id).or_default() += bytes;
            }
        }
        self.take(account, bytes);
        true
    }

    /// A holder whose next request does not fit gets nothing else meanwhile.
    fn admit(&mut self) -> Vec<(Account, Waiter)> {
        self.forget_who_left();
        let mut admitted = Vec::new();
        let mut blocked = HashSet::new();
        while let Some((account, id, bytes)) = self.next_request(&blocked) {
            let bytes = bytes.min(self.largest_reservation());
            let is_alone = self.held_by(&account.holder) == 0;
            if self.try_take(&account, id, bytes, is_alone) {
                let waiter = self.send_to_back(&account).waiters.pop_front();
                admitted.extend(waiter.map(|waiter| (account, Waiter { bytes, ..waiter })));
                continue;
            }
            if is_alone && (self.set_aside.bytes == 0 || self.set_aside.waiter == id) {
                self.set_aside.waiter = id;
                self.set_aside.bytes = bytes;
            }
            blocked.insert(account.holder);
        }
        admitted
    }

    /// Its account, ID and bytes. After the one that memory is set aside for comes the account that holds least, and
    /// among equals the one that has waited longest.
    fn next_request(&self, blocked: &HashSet<Holder>) -> Option<(Account, u64, u64)> {
        let firsts = self.lines.iter().filter_map(|(account, line)| Some((account, line, line.waiters.front()?)));
        let open = firsts.filter(|(account, ..)| !blocked.contains(&account.holder));
        let (account, _, waiter) =
            open.min_by_key(|(_, line, waiter)| (waiter.id != self.set_aside.waiter, line.held, line.ticket))?;
        Some((account.clone(), waiter.id, waiter.bytes))
    }

    fn forget_who_left(&mut self) {
        self.lines.retain(|_, line| {
            line.waiters.retain(|waiter| !waiter.reply.is_closed());
            line.held > 0 || !line.waiters.is_empty()
        });
        let mut firsts = self.lines.values().filter_map(|line| line.waiters.front());
        if !firsts.any(|waiter| waiter.id == self.set_aside.waiter) {
            self.set_aside = SetAside::default();
        }
    }
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Never waits.
    pub fn grow_to(&mut self, bytes: u64) -> bool {
        if bytes <= self.bytes {
            return true;
        }
        let is_granted = self.budget.change(|state| {
            let is_alone = state.held_by(&self.account.holder) == self.bytes;
            state.try_take(&self.account, self.id, bytes - self.bytes, is_alone)
        });
        if is_granted {
            self.bytes = bytes;
        }
        is_granted
    }

    /// Keeps `bytes` of this for as long as a plugin is loaded, and gives back the rest.
    pub fn keep_as_code(mut self, bytes: u64) -> Result<Self> {
        let code = Account { holder: Holder::Code, namespace: String::new() };
        self.budget.change(|state| {
            let most = if bytes <= SMALL_CODE { state.total / 8 * 3 } else { state.total / 3 };
            let room = most.saturating_sub(state.held_by(&Holder::Code));
            if bytes > room.min(self.bytes) {
                let (needed, room) = (size::roughly(bytes), size::roughly(room));
                // Another plugin, or its own last version, may yet be unloaded.
                let kind = if bytes > most { Kind::Invalid } else { Kind::Retry };
                return Err(kind.error(format!(
                    "its code needs {needed} of memory, and {room} is left for code: raise runtime.memory"
                )));
            }
            state.give_back(&self);
            state.take(&code, bytes);
            Ok(())
        })?;
        self.account = code;
        self.bytes = bytes;
        Ok(self)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.change(|state| state.give_back(self));
    }
}
