//! What a node needs in order to mount volumes.

use crate::config::grants::Grants;
use crate::health::Finding;
use crate::mounted;

/// `backends` are the grants of those with `csiDriver`.
pub fn findings(backends: &[&Grants]) -> Vec<Finding> {
    let mut findings =
        vec![Finding::root_user(), Finding::tool("mount", "util-linux"), Finding::tool("umount", "util-linux")];
    if backends.iter().any(|grants| grants.serves_nfs()) {
        findings.push(Finding::tool("mount.nfs", "nfs-common or nfs-utils"));
    }
    if backends.iter().any(|grants| grants.serves_iscsi()) {
        findings.push(Finding::tool("iscsiadm", "open-iscsi or iscsi-initiator-utils"));
    }
    if backends.iter().any(|grants| grants.has_devices() || grants.serves_iscsi()) {
        findings.extend(mounted::tools_for_growth());
    }
    findings
}
