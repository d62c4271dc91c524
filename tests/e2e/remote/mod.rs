//! Storage that is elsewhere, behind the grants `api` and `commands`.

mod authoring;
mod by_commands;
mod hostile;
mod life_cycle;
pub mod rig;
mod sessions;
mod sweep;
mod takeover;
mod truenas;
