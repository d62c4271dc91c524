//! Real LVM, LIO and nfsd in one guest, and real clients in a second. These tests take turns.

mod commands;
mod failures;
mod iscsi;
mod lvm;
mod nfs;
mod restore;
mod rig;
mod sweep;
