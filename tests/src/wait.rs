use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// Only ends a wait that would never end. It is no measure of speed.
fn patience() -> Duration {
    Duration::from_secs(
        std::env::var("WHARFINGER_TEST_PATIENCE").ok().and_then(|text| text.parse().ok()).unwrap_or(240),
    )
}

/// Polls until `check` gives a value.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return Ok(value);
        }
        if started.elapsed() > patience() {
            bail!("gave up waiting until {what}");
        }
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    if let Err(error) = wait_for(what, || holds().then_some(())) {
        panic!("{error}");
    }
}
