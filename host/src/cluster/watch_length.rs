//! How long a watch is asked to last. A load balancer may cut off a connection that is quiet for less than that.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub const LONGEST: Duration = Duration::from_secs(25);
const SHORTEST: Duration = Duration::from_secs(3);

/// Shared by watches that take the same way to the API server.
pub struct WatchLength(Mutex<Length>);

#[derive(Clone, Copy)]
pub struct Length {
    /// In whole seconds.
    pub time: Duration,
    /// Whether a quiet watch has lasted this long since the last cut.
    is_proven: bool,
}

impl WatchLength {
    pub fn new(resync: Duration) -> Self {
        let time = Duration::from_secs((resync * 2).min(LONGEST).as_secs().max(2));
        Self(Mutex::new(Length { time, is_proven: false }))
    }

    fn length(&self) -> MutexGuard<'_, Length> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self) -> Length {
        *self.length()
    }

    /// A watch that brought no object has ended on time.
    pub fn note_quiet_end(&self) {
        self.length().is_proven = true;
    }

    /// A watch that began with `asked` was cut off, or went silent, at this age.
    pub fn note_cut(&self, asked: Length, age: Duration) {
        let mut length = self.length();
        length.is_proven = false;
        // The first cut after good watches is more likely a restart of the API server.
        if asked.is_proven || age < SHORTEST {
            return;
        }
        let half = Duration::from_secs(asked.time.as_secs() / 2).max(SHORTEST);
        if half < length.time {
            tracing::warn!("watches will last {} s from now on, since longer ones are cut off", half.as_secs());
            length.time = half;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cuts two watches at once. Returns the seconds that the next will last.
    fn cut(length: &WatchLength, age: u64) -> u64 {
        let asked = length.get();
        length.note_cut(asked, Duration::from_secs(age));
        length.note_cut(asked, Duration::from_secs(age));
        length.get().time.as_secs()
    }

    #[test]
    fn each_cut_halves_it_down_to_a_floor() {
        let length = WatchLength::new(Duration::from_mins(5));
        assert_eq!([20, 10, 5, 3].map(|age| cut(&length, age)), [12, 6, 3, 3]);
    }

    #[test]
    fn a_restart_of_the_api_server_leaves_it_as_it_is() {
        let length = WatchLength::new(Duration::from_mins(5));
        length.note_quiet_end();
        assert_eq!([20, 0, 1].map(|age| cut(&length, age)), [25; 3]);
        assert_eq!(cut(&length, 20), 12);
    }
}
