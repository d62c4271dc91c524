//! The machine's side of things. Knows neither WebAssembly nor Kubernetes. Every call blocks,
//! but for those to a CSI driver or an `api` grant's server.

pub mod api;
pub mod ceph;
pub mod command;
pub mod copy;
pub mod credential;
pub mod csi;
pub mod device_links;
pub mod files;
pub mod filesystem;
pub mod fstab;
pub mod initiator;
pub mod iscsiadm;
pub mod lio;
pub mod lock;
pub mod lvm;
pub mod memory_lock;
pub mod mounts;
pub mod nfsd;
pub mod node;
pub mod ownership;
pub mod quota;
pub mod room;
pub mod root;
pub mod sysfs;
pub mod targetcli;
pub mod tenants;
pub mod tool_slots;
pub mod tree;
pub mod users;
