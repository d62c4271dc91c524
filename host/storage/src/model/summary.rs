//! What a host remembers of a mark, to tell without reading it that it still agrees with the PV.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::holder::PvVersion;
use super::mark::{Admitted, Mark};
use super::request::ClaimRef;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MarkSummary {
    pub bytes: u64,
    claim: u64,
    retained_at: u64,
    admitted: u64,
}

impl MarkSummary {
    pub fn of(mark: &Mark) -> Self {
        let holder = mark.holder();
        Self {
            bytes: mark.offer.as_ref().map_or(0, |offer| offer.bytes),
            claim: hash(&holder.claim),
            retained_at: hash(holder.retained_at.as_ref()),
            admitted: hash(mark.admitted.as_ref()),
        }
    }

    pub fn admits(self, admitted: Option<&Admitted>) -> bool {
        self.admitted == hash(admitted)
    }

    pub fn has_claim(self, claim: &ClaimRef) -> bool {
        self.claim == hash(claim)
    }

    pub fn has_retained_at(self, version: Option<&PvVersion>) -> bool {
        self.retained_at == hash(version)
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
