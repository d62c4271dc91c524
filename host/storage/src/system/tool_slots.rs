//! Bounds how many of the node's tools run at once, since their memory counts against the host's pod.
//!
//! Each store may always run one of each program, so a tool that hangs, or that takes long, stops only its own kind
//! in its own store. All further ones share a few slots.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

const SHARED_SLOTS: usize = 4;

/// A store's name, and a program's.
type Key = (Option<Arc<str>>, String);

/// Served in the order of arrival.
#[derive(Default)]
struct Line {
    arrived: u64,
    started: u64,
    running: usize,
}

static LINES: Mutex<BTreeMap<Key, Line>> = Mutex::new(BTreeMap::new());
static CHANGED: Condvar = Condvar::new();

thread_local! {
    static STORE: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// The tools that `work` runs count as this store's.
pub fn for_store<T>(store: Arc<str>, work: impl FnOnce() -> T) -> T {
    let outer = STORE.replace(Some(store));
    let result = work();
    STORE.set(outer);
    result
}

/// The right to run one tool, until it is dropped.
pub struct ToolSlot(Key);

impl ToolSlot {
    pub fn wait_for(program: &str) -> Self {
        let key = (STORE.with_borrow(Clone::clone), program.to_string());
        let mut lines = lines();
        let line = lines.entry(key.clone()).or_default();
        let place = line.arrived;
        line.arrived += 1;
        loop {
            let shared: usize = lines.values().map(|line| line.running.saturating_sub(1)).sum();
            let line = lines.entry(key.clone()).or_default();
            if line.started == place && (line.running == 0 || shared < SHARED_SLOTS) {
                line.started += 1;
                line.running += 1;
                CHANGED.notify_all();
                return Self(key);
            }
            lines = CHANGED.wait(lines).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Drop for ToolSlot {
    fn drop(&mut self) {
        let mut lines = lines();
        if let Some(line) = lines.get_mut(&self.0) {
            line.running -= 1;
        }
        lines.retain(|_, line| line.running > 0 || line.started < line.arrived);
        CHANGED.notify_all();
    }
}

fn lines() -> MutexGuard<'static, BTreeMap<Key, Line>> {
    LINES.lock().unwrap_or_else(PoisonError::into_inner)
}
