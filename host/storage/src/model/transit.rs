//! What a mark says while its data goes from one node to another.

use serde::{Deserialize, Serialize};

use super::source::FsType;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transit {
    /// That of the move, or of the copy.
    pub id: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Role {
    /// It is `making`, and is filled from another node.
    Arriving {
        /// What comes with a device.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        filesystem: Option<FsType>,
    },
    /// It is `published`, and is not served.
    Leaving,
    /// It is `deleting` or `kept`: the old copy of a volume that has moved.
    Left { keeps_data: bool },
    /// It is `making`, and never gets a PV: one moment of its origin, for a clone on another node.
    Lent,
}
