//! The kinds of store. Each has a `Store`, a `Storage`, and the calls that its capability makes.

pub mod commands;
pub mod csi;
pub mod dirs;
#[cfg(debug_assertions)]
pub mod fake;
pub mod lvm;
mod roots;

use std::sync::Arc;

use crate::config::grants::Grants;
use crate::store::Store;

/// The config allows a backend at most one of these grants.
pub(crate) fn granted(grants: &Grants) -> Option<Arc<dyn Store>> {
    if let Some(grant) = &grants.dirs {
        return Some(Arc::new(dirs::DirStore::new(grant)));
    }
    if let Some(grant) = &grants.lvm {
        return Some(Arc::new(lvm::LvmStore::new(grant)));
    }
    if let Some(grant) = &grants.commands {
        return Some(Arc::new(commands::CommandStore::new(grant)));
    }
    if let Some(grant) = &grants.csi {
        return Some(Arc::new(csi::CsiStore::new(grant)));
    }
    None
}
