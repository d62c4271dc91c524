//! What the server of an iSCSI volume tells the node that it has attached. It is stored in the VolumeAttachment.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::source::FsType;
use super::text::comma_list;

#[derive(Clone, Debug, PartialEq)]
pub struct TargetAccess {
    pub portal: SocketAddr,
    pub iqn: String,
    /// The name to log in with. It is good for this one attachment.
    pub initiator: String,
    pub filesystem: Option<FsType>,
    pub is_read_only: bool,
    /// The grant's `initiators`, of which the node's own must be one.
    pub allowed_nodes: Option<Vec<String>>,
}

pub fn is_plain_iqn(name: &str) -> bool {
    name.starts_with("iqn.") && name.chars().all(|c| c.is_ascii_alphanumeric() || ".:-".contains(c))
}

impl TargetAccess {
    pub fn to_map(&self) -> BTreeMap<String, String> {
        let entries = [
            ("version", Some("1".into())),
            ("portal", Some(self.portal.to_string())),
            ("iqn", Some(self.iqn.clone())),
            ("initiator", Some(self.initiator.clone())),
            ("fsType", self.filesystem.map(|kind| kind.name().into())),
            ("readOnly", Some(self.is_read_only.to_string())),
            ("nodeInitiators", self.allowed_nodes.as_ref().map(|names| names.join(","))),
        ];
        entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }

    /// `None` unless a host of this version wrote it. The names go into paths and files.
    pub fn from_map(map: &BTreeMap<String, String>) -> Option<Self> {
        let name = |key: &str| map.get(key).filter(|name| is_plain_iqn(name));
        if map.get("version")? != "1" {
            return None;
        }
        Some(Self {
            portal: map.get("portal")?.parse().ok()?,
            iqn: name("iqn")?.clone(),
            initiator: name("initiator")?.clone(),
            filesystem: map.get("fsType").map(|name| FsType::parse(name)).transpose().ok()?,
            is_read_only: map.get("readOnly")?.parse().ok()?,
            allowed_nodes: map.get("nodeInitiators").map(|names| comma_list(names).map(String::from).collect()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_reads_back_and_no_name_can_hold_a_line() {
        let stored = include_str!("../../../../tests/fixtures/attachment-v1.json");
        let stored: BTreeMap<String, String> = serde_json::from_str(stored).unwrap();
        assert_eq!(TargetAccess::from_map(&stored).unwrap().to_map(), stored);
        for (key, value) in [("version", "2"), ("initiator", "iqn.a\nnode.startup = automatic"), ("iqn", "iqn./../a")] {
            let mut changed = stored.clone();
            changed.insert(key.into(), value.into());
            assert_eq!(TargetAccess::from_map(&changed), None);
        }
    }
}
