//! LabDisk's prefix for annotations, and the `type`s of its classes.

pub const PREFIX: &str = "ragdollphysics.org/";
pub const ISCSI: &str = "iscsi";
pub const NFS: &str = "nfs";
pub const SHARED: &str = "shared-nfs";
