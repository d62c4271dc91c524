//! How stores differ. Callers ask this, and never which kind of store they have.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Features {
    pub marks: MarkHome,
    pub cloning: Cloning,
    pub snapshots: Snapshots,
    /// Whether a missing store can leave a look-alike in its place, as a missing mount does.
    pub can_be_mistaken: bool,
    /// Whether kept data moves to an archive, with its mark. Otherwise it stays, and its mark says `kept`.
    pub has_archives: bool,
}

/// Where a volume's mark is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MarkHome {
    /// In a folder. It is there before the storage, and after it.
    #[default]
    BesideStorage,
    /// On the storage itself. The two come and go in one step.
    OnStorage,
    /// In the cluster, since the storage is elsewhere. It is there before the storage, and after it.
    InCluster,
    /// In the cluster, and only until there is a PV. The store has no marks.
    Journal,
}

/// Who fills a volume that has a data source.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cloning {
    #[default]
    ByHost,
    ByDriver,
    /// The grant has no way to copy.
    Ungranted,
}

/// How the host takes a snapshot of a volume.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Snapshots {
    /// It does not.
    #[default]
    None,
    AtOneMoment,
    /// By the operator's templates, which the plugin may run.
    ByTemplates,
    /// File by file, while its pods write on.
    LiveCopy,
}

impl Features {
    /// Whether a CSI driver does the work, so that claims and PVs are read and written as external-provisioner does.
    pub fn is_forwarded(self) -> bool {
        self.marks == MarkHome::Journal
    }
}
