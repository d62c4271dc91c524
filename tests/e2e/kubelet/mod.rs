//! A real kubelet, on a node with systemd. Each test has a process, a control plane and a node of its own.

mod chart;
mod driver;
mod hazards;
mod images;
mod moves;
mod node;
mod reboots;
mod release;
mod service;
mod snapshots;
mod writer;
