//! The kinds of store. Each has a `Store`, a `Storage`, and the calls that its capability makes.

pub mod csi;
pub mod dirs;
#[cfg(debug_assertions)]
pub mod fake;
pub mod lvm;
mod roots;
pub mod templated;

use std::sync::Arc;

use crate::cluster::Cluster;
use crate::config::grants::Grants;
use crate::store::Store;

/// The config allows a backend at most one of these grants.
pub(crate) fn granted(grants: &Grants, cluster: Arc<dyn Cluster>) -> Option<Arc<dyn Store>> {
    if let Some(grant) = &grants.dirs {
        return Some(Arc::new(dirs::DirStore::new(grant)));
    }
    if let Some(grant) = &grants.lvm {
        return Some(Arc::new(lvm::LvmStore::new(grant)));
    }
    if let Some(grant) = &grants.commands {
        return Some(Arc::new(templated::NodeStore::new(grant, cluster)));
    }
    if let Some(grant) = &grants.remote {
        return Some(Arc::new(templated::RemoteStore::new(grant, cluster)));
    }
    if let Some(grant) = &grants.csi {
        return Some(Arc::new(csi::CsiStore::new(grant)));
    }
    None
}
