//! Spreads the reading of a large store's marks over several resyncs.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// A store with no more volumes than this has all of them read each time.
const PER_TURN: usize = 256;
const MOST_TURNS: usize = 16;

/// One resync's share of the volumes.
#[derive(Clone, Copy)]
pub struct Rota {
    resync: u64,
    /// A power of two, so that no volume is passed over for longer while their number changes.
    turns: u64,
}

impl Rota {
    /// `resync` counts up.
    pub fn new(resync: u64, volumes: usize) -> Self {
        Self { resync, turns: volumes.div_ceil(PER_TURN).next_power_of_two().min(MOST_TURNS) as u64 }
    }

    pub fn includes(self, volume: &str) -> bool {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(volume) % self.turns == self.resync % self.turns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_volume_has_a_turn_in_any_sixteen_resyncs_however_the_store_grows_and_shrinks() {
        let sizes = [5000, 300, 100_000, 700, 2000];
        for volume in (0..1000).map(|index| format!("pvc-{index}")) {
            let has_turn = |resync: u64| Rota::new(resync, sizes[resync as usize % sizes.len()]).includes(&volume);
            assert!((0..32).all(|first| (first..first + 16).any(has_turn)), "{volume}");
            assert!(Rota::new(7, PER_TURN).includes(&volume) && Rota::new(7, 0).includes(&volume));
        }
    }

    #[test]
    fn a_turn_has_its_share() {
        let included = (0..4096).filter(|index| Rota::new(3, 4096).includes(&format!("pvc-{index}"))).count();
        assert!((200..320).contains(&included), "{included}");
    }
}
