//! The `csi` grant.

use crate::config::field::Field;
use crate::config::problem::Problem;
use crate::model::text::is_dns_name;

#[derive(Clone, Debug, PartialEq)]
pub struct CsiGrant {
    pub socket: String,
    pub name_prefix: String,
    /// How many digits of the claim's UID go into a volume's name. `None` is all of it, with its dashes.
    pub uid_length: Option<usize>,
    pub strict_topology: bool,
    pub immediate_topology: bool,
}

impl CsiGrant {
    pub const EXAMPLE: &str = "{ socket: /csi/csi.sock }";

    pub(super) fn read(field: &Field) -> Result<Self, Problem> {
        let keys = ["socket", "volumeNamePrefix", "volumeNameUIDLength", "strictTopology", "immediateTopology"];
        let section = field.section(&keys)?;
        let socket = section.require("socket", "/csi/csi.sock")?;
        let socket = match socket.text()?.trim().strip_prefix("unix://") {
            Some(path) if path.starts_with('/') => path.into(),
            _ => socket.absolute_path()?,
        };
        let prefix = section.optional("volumeNamePrefix", |prefix| {
            // CSI allows a name 128 bytes.
            prefix.matching(|text| is_dns_name(text) && text.len() <= 90, "up to 90 lower-case letters, digits and `-`")
        })?;
        Ok(Self {
            socket,
            name_prefix: prefix.unwrap_or("pvc".into()),
            uid_length: section.optional("volumeNameUIDLength", |length| length.count(8..=32))?,
            strict_topology: section.optional("strictTopology", Field::flag)?.unwrap_or(false),
            immediate_topology: section.optional("immediateTopology", Field::flag)?.unwrap_or(true),
        })
    }

    /// Of the volume and of its PV.
    pub fn volume_name(&self, claim_uid: &str) -> String {
        match self.uid_length {
            Some(length) => format!("{}-{:.length$}", self.name_prefix, claim_uid.replace('-', "")),
            None => format!("{}-{claim_uid}", self.name_prefix),
        }
    }
}
