//! The top-level keys for a host that is a CSI driver.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::backend::BackendConfig;
use super::field::{Field, Section};
use super::problem::Problem;
use crate::model::error::{Kind, Result};
use crate::model::text::is_driver_name;

/// k0s and MicroK8s come first, since their nodes may have an unused /var/lib/kubelet too.
const USUAL_ROOTS: [&str; 3] =
    ["/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet", "/var/lib/kubelet"];
const REGISTRY: &str = "plugins_registry";
const MAX_REMOTE_DRIVERS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum KubeletRoot {
    #[default]
    Usual,
    At(String),
    /// Another host is the driver on this node.
    None,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KubeletConfig {
    pub root: KubeletRoot,
    /// The provisioners of backends that other configs have.
    pub remote_drivers: Vec<String>,
}

impl KubeletConfig {
    pub(super) fn read(top: &Section) -> Result<Self, Problem> {
        let root = |field: &Field| match field.text()?.trim().eq_ignore_ascii_case("none") {
            true => Ok(KubeletRoot::None),
            false => field.absolute_path().map(KubeletRoot::At),
        };
        let drivers = |field: &Field| {
            let names = field.list(is_driver_name, "a CSI driver's name, such as shared.wharfinger.dev")?;
            if names.len() > MAX_REMOTE_DRIVERS {
                return Err(field.problem(format!("has more than {MAX_REMOTE_DRIVERS} drivers")));
            }
            Ok(names)
        };
        Ok(Self {
            root: top.optional("kubeletRoot", root)?.unwrap_or_default(),
            remote_drivers: top.optional("remoteDrivers", drivers)?.unwrap_or_default(),
        })
    }

    /// The names to register. A backend's `nodes` do not count, since its pods may run on any node.
    pub fn drivers(&self, backends: &[BackendConfig]) -> BTreeSet<String> {
        if self.root == KubeletRoot::None {
            return BTreeSet::new();
        }
        let own = backends.iter().filter(|backend| backend.is_csi_driver).map(|backend| &backend.provisioner);
        own.chain(&self.remote_drivers).cloned().collect()
    }
}

impl KubeletRoot {
    /// The folder in which kubelet looks for drivers. kubelet makes it, so one that is missing means a wrong root.
    pub fn registry(&self) -> Result<PathBuf> {
        let roots = match self {
            Self::At(root) => vec![root.as_str()],
            Self::Usual | Self::None => USUAL_ROOTS.to_vec(),
        };
        let found = roots.iter().map(|root| Path::new(root).join(REGISTRY)).find(|folder| folder.is_dir());
        found.ok_or_else(|| {
            Kind::Retry.error(format!(
                "there is no {REGISTRY} in {}: start kubelet, or set kubeletRoot to its --root-dir",
                roots.join(" or ")
            ))
        })
    }
}
