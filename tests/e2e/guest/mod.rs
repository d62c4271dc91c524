//! Real LVM, LIO and nfsd in one guest, and real clients in a second. These tests take turns.

mod clones;
mod commands;
mod failures;
mod fencing;
mod import;
mod iscsi;
mod labdisk;
mod local;
mod local_import;
mod lvm;
mod lxd;
mod moves;
mod neighbours;
mod nfs;
mod recovery;
mod restore;
pub mod rig;
mod snapshots;
mod sweep;
mod truenas;
mod upgrade;
mod zfs;
