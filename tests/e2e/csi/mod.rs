mod any_driver;
mod faults;
mod handover;
mod requests;
mod rig;
mod sources;
mod topology;
