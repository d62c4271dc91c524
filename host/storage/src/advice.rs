//! What a node should have, though a backend serves without it. Changes nothing.

use crate::config::grants::Grants;
use crate::health::Finding;
use crate::shutdown;
use crate::system::command;

/// `backends` are the grants of each backend that runs on it.
pub fn for_node(backends: &[&Grants]) -> Vec<Finding> {
    let has_servers = backends.iter().any(|grants| shutdown::is_needed(grants));
    let has_devices = backends.iter().any(|grants| grants.has_devices());
    let may_be_scanned = has_devices && command::find("lvm").is_some();
    [has_servers.then(shutdown::advice), may_be_scanned.then(lvm_scanning)].into_iter().flatten().collect()
}

/// The node's own udev rules would activate a volume group that a tenant wrote into a Block volume.
fn lvm_scanning() -> Finding {
    // With a devices file, lvm ignores its filters.
    if command::run(&["lvm", "lvmdevices"], None).is_ok() {
        return Finding::new("lvm reads only the disks in its devices file", Ok(()));
    }
    Finding::unless(
        "lvm's global_filter accepts only the disks that it names",
        command::run(&["lvm", "config", "devices/global_filter"], None).is_ok_and(|rules| rejects_the_rest(&rules)),
        "this node may activate a volume group that a tenant writes into a Block volume: in lvm.conf, set \
         global_filter to accept only the node's own disks and to end with \"r|.*|\", or use a devices file",
    )
}

/// Of a line such as `global_filter=["a|^/dev/sda|","r|.*|"]`.
fn rejects_the_rest(setting: &str) -> bool {
    let last_rule = setting.rsplit('"').nth(1).unwrap_or_default();
    let pattern = last_rule.strip_prefix('r').and_then(|rest| rest.get(1..rest.len().checked_sub(1)?));
    pattern.is_some_and(|pattern| [".*", "/dev/.*"].contains(&pattern.trim_matches(['^', '$'])))
}

#[cfg(test)]
mod tests {
    use super::rejects_the_rest;

    #[test]
    fn a_filter_counts_only_if_it_ends_by_rejecting_every_other_disk() {
        for rules in [r#"["a|^/dev/sda|","r|.*|"]"#, r#""r/.*/""#, r#"["a|sda|","r|^/dev/.*$|"]"#] {
            assert!(rejects_the_rest(&format!("global_filter={rules}\n")), "{rules}");
        }
        for rules in [r#"["r|/dev/zd.*|"]"#, r#"["r|sdb|","a|.*|"]"#, r#""r""#, "[]"] {
            assert!(!rejects_the_rest(&format!("global_filter={rules}\n")), "{rules}");
        }
    }
}
