//! Every effect that each backend's operations have, in order. A change to a list is a change to what a crash can
//! leave behind.
//!
//! A name with a dot is a host call, and comes before its steps. `mark-*` stores the mark in that state.

pub struct Effects {
    pub provision: &'static [&'static str],
    pub expand: &'static [&'static str],
    pub delete: &'static [&'static str],
}

pub const LOCAL: Effects = Effects {
    provision: &[
        "dirs.create",
        "mark-Making",
        "reserve-the-path",
        "move-into-place",
        "dirs.limit",
        "mark-Offered",
        "create-the-PV",
        "mark-Published",
    ],
    expand: &[
        "update-the-claim",
        "send-an-event",
        "dirs.limit",
        "mark-Published",
        "update-the-PV",
        "update-the-claim",
        "send-an-event",
    ],
    delete: &[
        "delete-the-PV",
        "mark-Deleting",
        "dirs.remove",
        "move-out-of-place",
        "clear-the-storage",
        "empty-the-trash",
        "update-the-PV",
        "end-the-mark",
    ],
};

pub const SHARED: Effects = Effects {
    provision: &[
        "dirs.create",
        "mark-Making",
        "reserve-the-path",
        "move-into-place",
        "dirs.limit",
        "nfs.serve",
        "mark-Offered",
        "create-the-PV",
        "mark-Published",
    ],
    ..LOCAL
};

pub const CEPHFS: Effects = LOCAL;

pub const CSI_FORWARD: Effects = Effects {
    provision: &["csi.create-volume", "enter-the-intent", "create-the-PV"],
    expand: &[
        "update-the-claim",
        "send-an-event",
        "csi.expand-volume",
        "update-the-PV",
        "update-the-claim",
        "send-an-event",
    ],
    delete: &["delete-the-PV", "csi.delete-volume", "update-the-PV"],
};

pub const NFS: Effects = Effects {
    provision: &[
        "lvm.create",
        "filesystem.format",
        "mark-Making",
        "filesystem.mount",
        "mark-Making",
        "nfs.serve",
        "mark-Offered",
        "create-the-PV",
        "mark-Published",
    ],
    expand: &[
        "update-the-claim",
        "send-an-event",
        "lvm.grow",
        "filesystem.grow",
        "mark-Published",
        "update-the-PV",
        "update-the-claim",
        "send-an-event",
    ],
    delete: &[
        "delete-the-PV",
        "mark-Deleting",
        "nfs.withdraw",
        "filesystem.unmount",
        "lvm.remove",
        "clear-the-storage",
        "update-the-PV",
        "end-the-mark",
    ],
};

pub const LVM_ISCSI: Effects = Effects {
    provision: &[
        "lvm.create",
        "filesystem.format",
        "mark-Making",
        "iscsi.serve",
        "make-the-backstore",
        "map-the-LUN",
        "guard-the-target",
        "open-the-portal",
        "mark-Offered",
        "create-the-CHAP-Secret",
        "create-the-PV",
        "mark-Published",
    ],
    expand: &[
        "update-the-claim",
        "send-an-event",
        "lvm.grow",
        "mark-Published",
        "update-the-PV",
        "update-the-claim",
        "send-an-event",
    ],
    delete: &[
        "delete-the-PV",
        "mark-Deleting",
        "iscsi.withdraw",
        "remove-the-portal-group",
        "remove-the-target",
        "lvm.remove",
        "delete-the-CHAP-Secret",
        "clear-the-storage",
        "update-the-PV",
        "end-the-mark",
    ],
};

pub const LVM_LOCAL: Effects = Effects {
    provision: &["lvm.create", "filesystem.format", "mark-Making", "mark-Offered", "create-the-PV", "mark-Published"],
    expand: LVM_ISCSI.expand,
    delete: &["delete-the-PV", "mark-Deleting", "lvm.remove", "clear-the-storage", "update-the-PV", "end-the-mark"],
};

/// Around each request that changes something, the mark says that it has started, and then that it has ended. The first
/// request follows the intent, and the second starts a job, which is marked too.
pub const TRUENAS: Effects = Effects {
    provision: &[
        "api.run",
        "mark-Making",
        "mark-Making",
        "mark-Making",
        "api.run",
        "mark-Making",
        "mark-Making",
        "mark-Making",
        "api.run",
        "mark-Making",
        "mark-Making",
        "mark-Offered",
        "create-the-PV",
        "mark-Published",
    ],
    expand: &[
        "update-the-claim",
        "send-an-event",
        "api.run",
        "mark-Published",
        "mark-Published",
        "mark-Published",
        "update-the-PV",
        "update-the-claim",
        "send-an-event",
    ],
    delete: &[
        "delete-the-PV",
        "mark-Deleting",
        "api.run",
        "mark-Deleting",
        "mark-Deleting",
        "api.attempt",
        "mark-Deleting",
        "mark-Deleting",
        "clear-the-storage",
        "update-the-PV",
        "end-the-mark",
    ],
};
