//! Waits for conditions. A wait that fails says what its last look saw.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// In seconds. The longest clock that a test waits out is a dead host's Lease, of 40 s.
const USUAL_PATIENCE: u64 = 90;
/// How many of the things that a look saw are shown, counted from the last.
const SHOWN: usize = 8;
const SHOWN_LINES: usize = 20;
const SHOWN_LINE_LENGTH: usize = 3000;

thread_local! {
    static LEAST_PATIENCE: Cell<u64> = const { Cell::new(0) };
    /// `Some` during the last look of a wait that has run out of patience.
    static SEEN: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Lets each later wait of this thread last this long, for a guest or other slow work.
pub fn allow_waits_of(seconds: u64) {
    LEAST_PATIENCE.set(seconds);
}

/// Only ends a wait that would never end. It is no measure of speed.
fn patience() -> Duration {
    let chosen = std::env::var("WHARFINGER_TEST_PATIENCE").ok().and_then(|text| text.parse().ok());
    Duration::from_secs(chosen.unwrap_or(USUAL_PATIENCE).max(LEAST_PATIENCE.get()))
}

/// Notes what a check has read, for the error of a wait that fails. At any other time `describe` is not called.
pub fn saw(describe: impl FnOnce() -> String) {
    // While the list is taken, what `describe` itself reads is not noted.
    let Some(mut seen) = SEEN.take() else { return };
    seen.push(tail(&describe()));
    SEEN.set(Some(seen));
}

/// The first line, which says what the text is, and the last ones.
fn tail(text: &str) -> String {
    let mut lines: Vec<String> = text.lines().map(|line| line.chars().take(SHOWN_LINE_LENGTH).collect()).collect();
    let left_out = lines.len().saturating_sub(SHOWN_LINES + 1);
    if left_out > 0 {
        lines.splice(1..=left_out, [format!("({left_out} lines left out)")]);
    }
    lines.join("\n    ")
}

/// Polls until `check` gives a value.
pub fn wait_for<T>(what: &str, check: impl FnMut() -> Option<T>) -> Result<T> {
    wait_at_most(patience(), what, check)
}

fn wait_at_most<T>(patience: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < patience {
        let look = Instant::now();
        if let Some(value) = check() {
            return Ok(value);
        }
        let pause = (started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250));
        // A costly look, such as a command in a guest, takes the CPU from the work that it waits for.
        std::thread::sleep(pause.max(look.elapsed() * 3).min(Duration::from_secs(2)));
    }

    SEEN.set(Some(Vec::new()));
    let last = check();
    let seen = SEEN.take().unwrap_or_default();
    if let Some(value) = last {
        return Ok(value);
    }
    let shown: String = seen[seen.len().saturating_sub(SHOWN)..].iter().map(|one| format!("\n  saw {one}")).collect();
    bail!("gave up waiting until {what}, after {} s{shown}", patience.as_secs())
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    if let Err(error) = wait_for(what, || holds().then_some(())) {
        panic!("{error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_fails_says_what_its_last_look_saw() {
        let mut looks = 0;
        let failed = wait_at_most(Duration::from_millis(50), "it rains", || {
            looks += 1;
            saw(|| format!("sunshine {looks}"));
            None::<()>
        });
        assert_eq!(
            failed.unwrap_err().to_string(),
            format!("gave up waiting until it rains, after 0 s\n  saw sunshine {looks}")
        );
    }

    #[test]
    fn a_long_text_keeps_its_first_line_and_its_end() {
        let text: String = (1..=100).map(|number| format!("line {number}\n")).collect();
        let shown = tail(&text);
        assert!(shown.starts_with("line 1\n    (79 lines left out)\n    line 81\n"), "{shown}");
        assert!(shown.ends_with("line 100"), "{shown}");
    }
}
