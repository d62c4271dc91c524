mod any_driver;
mod faults;
mod handover;
mod requests;
pub mod rig;
mod sources;
mod topology;
