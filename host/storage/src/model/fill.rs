//! How full something is.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fill {
    pub used: u64,
    pub bytes: u64,
}

/// How much of a volume is taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    /// By files. When all is taken, writes fail.
    Filesystem(Fill),
    /// By the blocks of a thin device that have ever been written, which says nothing of the room inside it.
    Allocated(Fill),
}

impl Usage {
    pub fn fill(self) -> Fill {
        match self {
            Self::Filesystem(fill) | Self::Allocated(fill) => fill,
        }
    }
}
