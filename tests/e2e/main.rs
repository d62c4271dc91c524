//! Drives the built binary and real plugins against a real control plane.
//!
//! All tests share one control plane. Each has a provisioner name, a namespace and a root of its own.

mod authoring;
mod bounds;
mod ceph;
mod chart;
mod cli;
mod clones;
mod commands;
mod conformance;
mod containment;
mod crashes;
mod csi;
mod dialects;
mod expansion;
mod filesystems;
mod guest;
mod health;
mod import;
mod kubelet;
mod metrics;
mod orphans;
mod outages;
mod paths;
mod placement;
mod provisioning;
mod publish;
mod reclaim;
mod recovery;
mod reload;
mod restores;
mod roots;
mod shared;
mod soak;
mod stores;
mod sweep;
mod templates;
mod tenants;
mod twins;
mod upgrade;
mod world;
