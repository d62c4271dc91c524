//! Moves and clones of directories, between hosts on one control plane. Guests have those of LVs.

mod clones;
mod drain;
mod life_cycle;
mod losses;
mod mishaps;
mod peers;
pub mod rig;
mod sweep;
