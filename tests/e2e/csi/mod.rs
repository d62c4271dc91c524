mod any_driver;
mod faults;
mod handover;
mod requests;
mod restores;
mod retained;
pub mod rig;
mod sources;
mod topology;
