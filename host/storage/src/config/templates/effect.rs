//! What a template does, which decides when it may run.

use crate::config::field::Field;
use crate::config::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Read,
    Create,
    Grow,
    /// Ends a share or a target, and leaves the data.
    Withdraw,
    Destroy,
    Snapshot,
    /// Makes a volume from a snapshot.
    Restore,
    DestroySnapshot,
}

impl Effect {
    pub const OF_SNAPSHOTS: [Self; 3] = [Self::Snapshot, Self::Restore, Self::DestroySnapshot];
    pub const NAMED: [(&str, Self); 8] = [
        ("read", Self::Read),
        ("create", Self::Create),
        ("grow", Self::Grow),
        ("withdraw", Self::Withdraw),
        ("destroy", Self::Destroy),
        ("snapshot", Self::Snapshot),
        ("restore", Self::Restore),
        ("destroySnapshot", Self::DestroySnapshot),
    ];

    pub(super) fn read(field: &Field) -> Result<Self, Problem> {
        field.choice(&Self::NAMED)
    }

    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, known)| *known == self).map_or("", |(name, _)| name)
    }

    /// Whether what it acts on is a snapshot.
    pub fn is_on_snapshot(self) -> bool {
        [Self::Snapshot, Self::DestroySnapshot].contains(&self)
    }

    /// Whether it has nothing to do once the thing is gone.
    pub fn removes(self) -> bool {
        [Self::Withdraw, Self::Destroy, Self::DestroySnapshot].contains(&self)
    }
}
