//! Real LVM, LIO and nfsd in one guest, and real clients in a second. These tests take turns.

mod clones;
mod commands;
mod failures;
mod import;
mod iscsi;
mod labdisk;
mod lvm;
mod neighbours;
mod nfs;
mod recovery;
mod restore;
mod rig;
mod sweep;
mod upgrade;
