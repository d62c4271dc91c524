//! The plain types that every layer shares.

pub mod attachment;
pub mod chap;
pub mod class_match;
pub mod csi;
pub mod csi_handle;
pub mod description;
pub mod error;
pub mod fence;
pub mod fill;
pub mod holder;
pub mod mark;
pub mod node;
pub mod parameters;
pub mod path;
pub mod place;
pub mod reference;
pub mod reply;
pub mod request;
pub mod secret;
pub mod size;
pub mod snapshot;
pub mod source;
pub mod summary;
pub mod text;
pub mod transit;

#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 2000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
